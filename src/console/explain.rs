//! Whose a node is, and what became of it.

use std::{sync::OnceLock, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Console,
    history::{Event, Filter, History},
};
use crate::{
    cluster::Node,
    group::member::Phase,
    model::{
        drain_record::Stage,
        group::InstanceId,
        provider_id::{self, ProviderId},
    },
};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// As it was given, if that is not a name that we know.
    pub provider_id: String,
    pub managed: bool,
    pub group: Option<String>,
    pub reason: String,
    /// `managed`, `skipped`, `leaving`, `gone`, or `unknown` for a name that we cannot match.
    pub verdict: String,
    pub node: Option<String>,
    /// Only from a running service.
    pub history: History,
}

/// Whether it can be a Node's name, and so is no providerID. A bare instance id is both.
pub fn is_a_name(text: &str) -> bool {
    !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        && !provider_id::is_instance_id(text)
}

/// For what can never be in an Auto Scaling group.
pub fn foreign(provider_id: &str) -> Answer {
    let reason = provider_id::describe_foreign(provider_id).to_owned();
    Answer { provider_id: provider_id.to_owned(), reason, verdict: "skipped".into(), ..Answer::default() }
}

pub fn unknown_name(name: &str, why: &str) -> Answer {
    Answer { provider_id: name.to_owned(), reason: why.to_owned(), verdict: "unknown".into(), ..Answer::default() }
}

/// EC2 can name a host by its instance's id.
pub fn instance_in_name(name: &str) -> Option<&str> {
    name.split('.').next().filter(|first| provider_id::is_instance_id(first))
}

impl Console {
    /// `node` is a name, an instance id or a providerID. With no `patience`, the history is left out.
    pub async fn explain(&self, node: &str, patience: Option<Duration>) -> Result<Answer, String> {
        let Some(provider_id) = self.provider_id_of(node).await? else {
            return Ok(unknown_name(node, "no Node with this name is known; give its instance id or providerID"));
        };
        let (groups, parsed) = (&self.inventory.groups, ProviderId::parse(&provider_id));
        if parsed == ProviderId::Foreign {
            return Ok(foreign(&provider_id));
        }
        let view = groups.node_group_for_node(&provider_id).map_err(|cause| cause.to_string())?;
        let mut answer = Answer {
            managed: view.is_some(),
            verdict: if view.is_some() { "managed" } else { "skipped" }.into(),
            group: view.map(|view| view.id.to_string()),
            reason: "it is a placeholder for capacity that a group asked for".into(),
            provider_id: provider_id.clone(),
            ..Answer::default()
        };
        if let ProviderId::Instance(id) = parsed {
            answer.reason = self.standing_of(id);
            answer.node = groups.node_names.name_of(id).map(|name| name.to_string());
            if let Some(patience) = patience {
                answer.history =
                    self.history(&Filter { instance: Some(id.into()), ..Filter::default() }, patience).await;
            }
            match self.way_out_of(id).filter(|_| !answer.managed) {
                Some(reason) => (answer.verdict, answer.reason) = ("leaving".into(), reason),
                None => answer.conclude_from_history(),
            }
        }
        Ok(answer)
    }

    /// None for a name that is not known, or for a node that is not an instance.
    pub async fn instance_of(&self, node: &str) -> Result<Option<InstanceId>, String> {
        let provider_id = self.provider_id_of(node).await?.unwrap_or_default();
        Ok(if let ProviderId::Instance(id) = ProviderId::parse(&provider_id) { Some(id.into()) } else { None })
    }

    /// The cluster knows who has a name now, and we know who had it.
    async fn provider_id_of(&self, node: &str) -> Result<Option<String>, String> {
        if !is_a_name(node) {
            return Ok(Some(node.to_owned()));
        }
        let remembered = self.inventory.groups.node_names.instance_named(node);
        let known = instance_in_name(node).or(remembered.as_deref()).map(str::to_owned);
        let Some(cluster) = self.nodes.as_ref().filter(|_| instance_in_name(node).is_none()) else { return Ok(known) };
        let found = OnceLock::new();
        let take =
            |node: &Node| drop(found.set(node.hinted_instance_id().unwrap_or(&node.spec.provider_id).to_owned()));
        match cluster.list_nodes(Some(node), &take).await {
            Ok(()) => Ok(found.get().cloned().or(known)),
            Err(failure) => known.map(Some).ok_or_else(|| format!("the Node cannot be looked up: {failure}")),
        }
    }

    /// For an instance that still runs, and whose Node the autoscaler is no longer told of.
    fn way_out_of(&self, id: &str) -> Option<String> {
        let view = self.inventory.groups.group_of_instance(id)?;
        let (member, group) = (view.members.get(id)?, view.name());
        let drain =
            member.node.as_ref().and_then(|node| node.marks.record.as_deref()).map(|record| match record.stage {
                Stage::Drained => format!("we have drained its Node ({})", record.cause.name()),
                _ => format!(
                    "we are draining its Node ({}), until {:.0} at the latest",
                    record.cause.name(),
                    record.deadline
                ),
            });
        if member.waits_to_leave() {
            let drain = drain.map(|drain| format!("; {drain}")).unwrap_or_default();
            return Some(format!("{id} still runs, and waits in a termination hook of group {group}{drain}"));
        }
        drain
            .filter(|_| member.phase() == Phase::Draining)
            .map(|drain| format!("{id} still runs in group {group}; {drain}"))
    }

    fn standing_of(&self, id: &str) -> String {
        let groups = self.inventory.groups.present();
        match groups.iter().find_map(|view| Some((view, view.group.instance(id)?))) {
            None => format!(
                "none of the {} managed groups has instance {id}; it is another group's, Karpenter's or gone",
                groups.len()
            ),
            Some((view, _)) if !view.is_listed() => {
                format!("its group {} has no template, and is left out", view.name())
            }
            Some((view, _)) if self.inventory.groups.is_shielded(id) => {
                format!("its Node has no providerID, so it is shielded in group {}", view.name())
            }
            Some((view, instance)) if view.listed_instances().all(|member| member != instance) => {
                format!("it is on standby, detaching or in the warm pool of group {}", view.name())
            }
            Some((_, instance)) => {
                format!("{id} is a {:?} {} in {}", instance.state, instance.instance_type, instance.zone).to_lowercase()
            }
        }
    }
}

impl Answer {
    /// Our own terminate says why. For any other end, AWS's cause says more than what we saw.
    fn conclude_from_history(&mut self) {
        let find = |source: &str, kind: &str| {
            self.history.events.iter().rev().find(|event| event.source == source && event.kind == kind)
        };
        let end: Option<&Event> =
            find("provider", "termination").or_else(|| find("aws", "termination")).or_else(|| find("provider", "left"));
        if let Some(end) = end
            && !self.managed
        {
            let group = end.group.as_deref().unwrap_or_default();
            self.reason = format!("it left group {group} at {:.0}: {}", end.time, end.message);
            self.verdict = "gone".into();
        }
    }
}
