//! Takes off what we have put on Nodes and groups, for someone who goes back to the built-in provider.

mod groups;
mod nodes;
mod objects;

use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;

use crate::{
    app::Aws,
    cluster::{Kubernetes, stored::Stored},
    inventory::Inventory,
    model::{
        footprint::Footprint,
        group::{GroupName, InstanceId},
    },
};

pub struct Cleanup {
    pub aws: Aws,
    /// It has read the groups.
    pub inventory: Inventory,
    pub kubernetes: Option<Arc<dyn Kubernetes>>,
    /// With none, every Lease of ours in the namespace is meant.
    pub lease: Option<String>,
    /// The lifecycle hooks that were ours.
    pub hooks: Vec<String>,
    pub startup_taint: String,
}

#[derive(Default)]
pub struct Plan {
    /// In the order in which they are carried out.
    pub steps: Vec<Step>,
    pub leftovers: Vec<Leftover>,
    /// The name of a Node that has the marks of a drain.
    draining: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    CleanNode { name: String, marks: Vec<String> },
    EndWriteOff { group: GroupName, nodes: u32 },
    Unprotect { group: GroupName, instances: Vec<InstanceId> },
    DeleteLease(String),
    DeleteLearned,
    DeleteVerdicts,
    DeleteFootprint,
}

/// What only the user can undo, or decide on.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Leftover {
    pub object: String,
    pub what: String,
    pub fix: String,
}

impl Cleanup {
    /// Only reads.
    pub async fn plan(&self) -> anyhow::Result<Plan> {
        let mut plan = Plan::default();
        let Some(api) = self.kubernetes.as_deref() else {
            groups::plan(self, &Footprint::default(), &mut plan).await;
            let what = "none was looked at, so nothing is known of Nodes, or of whose a protection or a gap is";
            plan.leave("the cluster", what, "give --kubeconfig and --namespace");
            return Ok(plan);
        };
        nodes::plan(self, api, &mut plan).await.context("the Nodes cannot be listed")?;
        let stored = Stored::<Footprint>::read(api).await.context("our record of changes in AWS cannot be read")?;
        groups::plan(self, &stored.contents, &mut plan).await;
        objects::plan(self, api, &stored, &mut plan).await.context("our Leases and ConfigMaps cannot be read")?;
        Ok(plan)
    }

    /// Gives the cause of each step that has failed. The others go ahead all the same.
    pub async fn carry_out(&self, plan: &Plan) -> anyhow::Result<Vec<Result<(), String>>> {
        let api =
            self.kubernetes.as_deref().context("nothing can be taken off without --kubeconfig and --namespace")?;
        objects::check_the_namespace(self, api, plan)?;
        objects::check_that_nobody_drains(api, &plan.steps).await?;
        // While the protection is still on.
        let mut lowerings = groups::end_write_offs(self, &plan.steps).await;
        let (mut outcomes, mut unfinished) = (Vec::<Result<(), String>>::new(), Vec::new());
        for step in &plan.steps {
            let outcome = match step {
                Step::CleanNode { name, .. } => nodes::clean(api, name).await.map_err(|error| error.to_string()),
                Step::EndWriteOff { group, .. } => lowerings.remove(group).unwrap_or(Ok(())),
                Step::Unprotect { group, .. } if unfinished.contains(group) => Err("its size is not settled".into()),
                Step::Unprotect { group, instances } => groups::unprotect(self, group, instances).await,
                Step::DeleteLease(_) if outcomes.iter().any(Result::is_err) => Err("it stays for the next try".into()),
                Step::DeleteLease(name) => objects::delete_lease(api, name).await,
                Step::DeleteLearned => objects::delete_learned(api).await,
                Step::DeleteVerdicts => objects::forget_verdicts(self, api).await,
                Step::DeleteFootprint => objects::forget_groups(self, api, &unfinished).await,
            };
            if let (Step::EndWriteOff { group, .. } | Step::Unprotect { group, .. }, Err(_)) = (step, &outcome) {
                unfinished.push(group.clone());
            }
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }
}

impl Plan {
    fn leave(&mut self, object: impl Into<String>, what: impl Into<String>, fix: impl Into<String>) {
        self.leftovers.push(Leftover { object: object.into(), what: what.into(), fix: fix.into() });
    }
}
