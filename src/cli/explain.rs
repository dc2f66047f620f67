//! `asg-provider explain`

use serde::Serialize;

use super::fleet_args::QueryArgs;
use crate::{
    fleet::provider_id::{self, ProviderId},
    inventory::Inventory,
    telemetry::logs::printable,
};

#[derive(clap::Args)]
pub struct Args {
    /// A Node's spec.providerID, or an instance id
    provider_id: String,

    #[command(flatten)]
    query: QueryArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    provider_id: String,
    managed: bool,
    group: Option<String>,
    reason: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let provider_id = args.provider_id.trim();
    let (group, reason) = match ProviderId::parse(provider_id) {
        ProviderId::Foreign => (None, provider_id::describe_foreign(provider_id).to_owned()),
        ours => {
            let inventory = args.query.load().await?;
            (
                inventory.groups.node_group_for_node(provider_id)?.map(|view| view.id.to_string()),
                reason(&inventory, ours),
            )
        }
    };
    let answer = Answer { provider_id: provider_id.to_owned(), managed: group.is_some(), group, reason };
    args.query.output.print(&answer, || {
        printable(&match &answer.group {
            Some(group) => format!("managed by group {group}: {}", answer.reason),
            None => format!("skipped: {}", answer.reason),
        })
    })
}

fn reason(inventory: &Inventory, id: ProviderId<'_>) -> String {
    let ProviderId::Instance(id) = id else {
        return "it is a placeholder for capacity that a group asked for".to_owned();
    };
    let groups = inventory.groups.present();
    match groups.iter().find_map(|view| Some((view, view.group.instance(id)?))) {
        None => format!(
            "none of the {} managed groups has instance {id}; it is another group's, Karpenter's or gone",
            groups.len()
        ),
        Some((view, _)) if !view.is_listed() => format!("its group {} has no template, and is left out", view.name()),
        Some((view, instance)) if view.members().all(|member| member != instance) => {
            format!("it is on standby, detaching or in the warm pool of group {}", view.name())
        }
        Some((_, instance)) => {
            format!("{id} is a {:?} {} in {}", instance.state, instance.instance_type, instance.zone).to_lowercase()
        }
    }
}
