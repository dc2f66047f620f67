//! The calls that see an instance off: the interruption queue's, and the lifecycle hooks'.

use async_trait::async_trait;
use aws_sdk_sqs::types::DeleteMessageBatchRequestEntry;

use super::{Aws, activities::AwsClock};
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        operation::Operation,
    },
    ports::{
        cloud::{CloudResult, Urgency},
        interruptions::{Dated, Departures, HookAction, Message},
    },
};

/// Inside the deadline that every call has.
const WAIT_SECONDS: i32 = 8;
/// Longer than we wait for a notice to be stored, and short enough that a second try is still of use.
const HIDDEN_SECONDS: i32 = 15;
const MOST_MESSAGES: i32 = 10;

/// The queue's calls pass the rate limit by: SQS has none, and a notice must not wait behind a throttled service.
#[async_trait]
impl Departures for Aws {
    async fn receive(&self, queue: &str) -> CloudResult<Dated<Message>> {
        let clock = AwsClock::default();
        let request = self
            .sqs
            .receive_message()
            .queue_url(queue)
            .max_number_of_messages(MOST_MESSAGES)
            .wait_time_seconds(WAIT_SECONDS)
            .visibility_timeout(HIDDEN_SECONDS)
            .customize()
            .interceptor(clock.clone());
        let messages =
            self.caller.write(Operation::ReceiveMessages, request.send()).await?.messages.unwrap_or_default();
        let items = messages
            .into_iter()
            .filter_map(|from| Some(Message { receipt: from.receipt_handle?, body: from.body.unwrap_or_default() }));
        Ok(Dated { answered: clock.read(), items: items.collect() })
    }

    async fn delete_messages(&self, queue: &str, receipts: &[String]) -> CloudResult<()> {
        let entries = receipts.iter().enumerate().filter_map(|(number, receipt)| {
            DeleteMessageBatchRequestEntry::builder().id(number.to_string()).receipt_handle(receipt).build().ok()
        });
        let request = self.sqs.delete_message_batch().queue_url(queue).set_entries(Some(entries.collect()));
        match self.caller.write(Operation::DeleteMessages, request.send()).await?.failed().first() {
            Some(failed) => Err(CloudError::new(ErrorKind::Unknown, Operation::DeleteMessages, failed.code())),
            None => Ok(()),
        }
    }

    async fn heartbeat(&self, HookAction { group, hook, instance }: HookAction<'_>) -> CloudResult<()> {
        let request = self
            .autoscaling
            .record_lifecycle_action_heartbeat()
            .auto_scaling_group_name(group)
            .lifecycle_hook_name(hook)
            .instance_id(instance);
        self.caller.read(Operation::Heartbeat, Urgency::Listing, || request.clone().send()).await.map(drop)
    }

    async fn complete(&self, HookAction { group, hook, instance }: HookAction<'_>) -> CloudResult<()> {
        let request = self
            .autoscaling
            .complete_lifecycle_action()
            .auto_scaling_group_name(group)
            .lifecycle_hook_name(hook)
            .instance_id(instance)
            .lifecycle_action_result("CONTINUE");
        self.caller.read(Operation::CompleteHook, Urgency::Poll, || request.clone().send()).await.map(drop)
    }
}
