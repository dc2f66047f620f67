//! Gets a machine's reply to the call that waits for it.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::model::write::{CallId, ScaleError};

type Reply = Result<(), ScaleError>;

/// A machine replies to every request, also to one whose caller has left, so no entry stays.
#[derive(Default)]
pub struct Replies(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    calls: u64,
    senders: HashMap<CallId, oneshot::Sender<Reply>>,
}

impl Replies {
    pub fn expect(&self) -> (CallId, oneshot::Receiver<Reply>) {
        let (mut waiting, (sender, receiver)) = (self.0.lock(), oneshot::channel());
        waiting.calls += 1;
        let call = CallId(waiting.calls);
        waiting.senders.insert(call, sender);
        (call, receiver)
    }

    /// For a request of the machine's own, whose reply goes nowhere.
    pub fn unawaited(&self) -> CallId {
        self.expect().0
    }

    pub fn deliver(&self, call: CallId, reply: Reply) {
        if let Some(sender) = self.0.lock().senders.remove(&call) {
            let _ = sender.send(reply);
        }
    }
}
