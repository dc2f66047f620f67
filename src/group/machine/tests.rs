//! The machine alone, as tables: a group and a request in, the writes and the reply out.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Machine, Settings,
    messages::{Effect, Event, Purpose},
};
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        examples::{group, id},
        group::{Group, Lifecycle, Part},
        launch::Launches,
        operation::Operation,
        write::{Action, Ask, CallId, Reason, Request, Rpc, Write},
    },
    ports::cloud::Receipt,
};

const SETTINGS: Settings = Settings {
    bounds: None,
    dry_run: false,
    protect_instances: false,
    split_zones: false,
    claim_launches: false,
    drains: true,
};

/// What AWS does with the first write.
#[derive(Clone, Copy)]
enum First {
    Accepted,
    Denied,
    AnswerLost,
}

fn request(ask: Ask, now: Instant) -> Event {
    let (send_by, took_over) = (now + Duration::from_secs(25), now - Duration::from_mins(1));
    Event::Asked(Request { call: CallId(1), rpc: Rpc::Drain, ask, send_by, took_over })
}

fn apply(write: &Write, aws: &mut Group) -> String {
    aws.desired = write.to;
    for instance in aws.instances.iter_mut().filter(|instance| Some(&instance.id) == write.instance()) {
        instance.state = Lifecycle::Terminating;
    }
    let verb = match write.action {
        Action::Resize => "resize",
        Action::Launch(_) => "launch",
        Action::Terminate(_) => "terminate",
        Action::Retire(_) => "retire",
    };
    format!("{verb} {}>{}", write.from, write.to)
}

/// Answers each effect at once, for 30 s. Returns the writes and the reply, in their order.
fn play(settings: Settings, mut aws: Group, ask: Ask, mut first: First) -> String {
    let start = Instant::now() + Duration::from_hours(1);
    let mut machine = Machine::new(aws.clone(), settings, 0, start - Duration::from_mins(5));
    let (mut events, mut told, mut alarms) = (VecDeque::from([request(ask, start)]), Vec::new(), Vec::new());
    for tenths in 0..300 {
        let now = start + Duration::from_millis(100 * tenths);
        events.extend(alarms.extract_if(.., |at| *at <= now).map(|_| Event::Woke));
        for event in std::mem::take(&mut events) {
            for effect in machine.step(event, now).effects {
                match effect {
                    Effect::ReadGroup(purpose) => {
                        events.push_back(Event::GroupRead { purpose, answer: Ok(Some(aws.clone())), began: now });
                    }
                    Effect::ReadLaunches(purpose) => {
                        let answered = Timestamp::UNIX_EPOCH + (now - start);
                        let answer = Ok(Launches { answered, list: Vec::new(), terminations: Vec::new() });
                        events.push_back(Event::LaunchesRead { purpose, answer, began: now });
                    }
                    Effect::AskForTurn => events.push_back(Event::Turn),
                    Effect::Send(order) => {
                        let error = |kind| Err(CloudError::new(kind, Operation::Terminate, "no"));
                        let fate = std::mem::replace(&mut first, First::Accepted);
                        let (answer, mut scratch) = match fate {
                            First::Accepted => (Ok(Receipt { request_id: None }), None),
                            First::AnswerLost => (error(ErrorKind::Unknown), None),
                            First::Denied => (error(ErrorKind::Denied), Some(aws.clone())),
                        };
                        told.push(apply(&order.write, scratch.as_mut().unwrap_or(&mut aws)));
                        events.push_back(Event::Answered { order, answer });
                    }
                    Effect::WakeAt(at) => alarms.push(at),
                    Effect::Reply(_, reply) => told.push(reply.map_or_else(|why| why.to_string(), |()| "ok".into())),
                    other => panic!("{other:?}"),
                }
            }
        }
    }
    told.join(", ")
}

fn more(nodes: u32) -> Ask {
    Ask::Increase { nodes, part: Part::default() }
}

fn delete(numbers: &[usize]) -> Ask {
    Ask::Delete { instances: numbers.iter().copied().map(id).collect(), placeholders: [].into() }
}

fn end(reason: Reason) -> Ask {
    Ask::Terminate { instance: id(0), reason }
}

#[test]
fn each_request_leads_to_its_writes() {
    let at_its_minimum = || Group { min: 3, ..group(3, 3) };
    for (name, aws, ask, expected) in [
        ("an increase", group(3, 3), more(2), "resize 3>5, ok"),
        ("past the maximum", group(3, 3), more(8), "adding 8 to the target of 3 would pass the maximum of 10"),
        ("a replacement", group(3, 3), Ask::Replace { instance: id(0), part: Part::default() }, "resize 3>4, ok"),
        ("a delete", group(3, 3), delete(&[0]), "terminate 3>2, ok"),
        ("of a stranger", group(3, 3), delete(&[7]), "ok"),
        ("with a surplus", group(3, 4), delete(&[0]), "retire 3>3, ok"),
        (
            "at the minimum",
            at_its_minimum(),
            delete(&[0]),
            "terminating 1 of its instances would take the group below its minimum of 3",
        ),
        ("a node that is replaced", group(3, 3), end(Reason::Replaced), "terminate 3>2, ok"),
        ("a node that its group is to replace", at_its_minimum(), end(Reason::Retired), "retire 3>3, ok"),
        ("giving back, with no member", group(2, 0), Ask::Decrease(2), "resize 2>0, ok"),
        ("giving back, beside members", group(5, 3), Ask::Decrease(2), "ok"),
    ] {
        assert_eq!(play(SETTINGS, aws, ask, First::Accepted), expected, "{name}");
    }
}

#[test]
fn a_write_is_never_sent_again_for_an_answer_that_is_lost_or_final() {
    let denied = "autoscaling:TerminateInstanceInAutoScalingGroup: no";
    for (ask, first, expected) in [
        (more(1), First::AnswerLost, "resize 3>4, ok".to_owned()),
        (delete(&[0]), First::AnswerLost, "terminate 3>2, ok".to_owned()),
        (more(1), First::Denied, format!("resize 3>4, {denied}")),
        (delete(&[0]), First::Denied, format!("terminate 3>2, {} was not terminated: {denied}", id(0))),
    ] {
        assert_eq!(play(SETTINGS, group(3, 3), ask, first), expected);
    }
}

#[test]
fn a_dry_run_sends_nothing() {
    for ask in [more(1), delete(&[0]), end(Reason::Retired)] {
        assert_eq!(play(Settings { dry_run: true, ..SETTINGS }, group(3, 3), ask, First::Accepted), "ok");
    }
}

#[test]
fn nothing_is_sent_for_a_caller_that_has_left() {
    let now = Instant::now() + Duration::from_hours(1);
    for has_left in [false, true] {
        let mut machine = Machine::new(group(3, 3), SETTINGS, 0, now - Duration::from_mins(5));
        let launches = Launches { answered: Timestamp::UNIX_EPOCH, list: Vec::new(), terminations: Vec::new() };
        let events = [
            request(more(1), now),
            Event::GroupRead { purpose: Purpose::Request, answer: Ok(Some(group(3, 3))), began: now },
            Event::LaunchesRead { purpose: Purpose::Request, answer: Ok(launches), began: now },
            if has_left { Event::CallerLeft(CallId(1)) } else { Event::Woke },
            Event::Turn,
        ];
        let effects: Vec<Effect> = events.into_iter().flat_map(|event| machine.step(event, now).effects).collect();
        assert_eq!(effects.iter().any(|effect| matches!(effect, Effect::Send(_))), !has_left, "{effects:?}");
    }
}
