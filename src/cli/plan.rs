//! `asg-provider plan`

use anyhow::Context;

use super::{
    fleet_args::QueryArgs,
    output::{Progress, Text, table, warn},
    server::ServerArgs,
};
use crate::{
    cluster::{Kubernetes, Store, priorities, stored::Stored, workloads::Workloads},
    console::{Console, plan::Row},
    inventory::Inventory,
    model::flags::Flags,
    rolling::{due::Obstacle, verdict::Verdicts},
    saving::Saver,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: ServerArgs,

    #[command(flatten)]
    query: QueryArgs,
}

pub async fn run(Args { remote, query }: Args) -> anyhow::Result<()> {
    let rows: Vec<Row> = match remote.server {
        Some(server) => server.get("plan", &[]).await?,
        None => read_from_aws(&query).await?,
    };
    query.output.print(&rows, || as_text(&rows))
}

pub fn as_text(rows: &[Row]) -> Text {
    let (moves, due): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(|row| row.is_a_move());
    let due = if due.is_empty() { Text::line("no node is due to be replaced") } else { table_of_the_due(&due) };
    let cells = |row: &&Row| {
        let node = row.node.clone().unwrap_or_default();
        [row.group.clone(), node, row.destination(), row.saving(), row.stage.clone(), row.waits_for.clone()]
    };
    let header = ["GROUP", "NODE", "COULD MOVE TO", "SAVES $/MONTH", "STAGE", "BECAUSE"];
    Text::sections([due].into_iter().chain((!moves.is_empty()).then(|| table(header, moves.iter().map(cells)))))
}

fn table_of_the_due(rows: &[&Row]) -> Text {
    let cells = |row: &&Row| {
        let differences = if row.differences.is_empty() { "-".to_owned() } else { row.differences.join("; ") };
        let node = row.node.clone().unwrap_or_else(|| "-".to_owned());
        [
            row.group.clone(),
            node,
            row.instance.clone(),
            row.reason.clone(),
            differences,
            row.stage.clone(),
            row.waits_for.clone(),
        ]
    };
    table(["GROUP", "NODE", "INSTANCE", "REASON", "DIFFERS IN", "STAGE", "BECAUSE"], rows.iter().map(cells))
}

async fn read_from_aws(query: &QueryArgs) -> anyhow::Result<Vec<Row>> {
    let inventory = query.load().await?;
    if let Some(connection) = query.connect_to_the_cluster().await? {
        add_the_cluster(&connection, &inventory).await?;
    }
    let mut rows = Console::of(inventory).plan();
    // To this process every target is new, and it looks at no pod.
    let unknown = [Obstacle::Settling, Obstacle::Unwatched].map(|obstacle| obstacle.to_string());
    for row in rows.iter_mut().filter(|row| unknown.contains(&row.waits_for)) {
        "only the service knows: ask it with --server".clone_into(&mut row.waits_for);
    }
    Ok(rows)
}

async fn add_the_cluster(api: &dyn Kubernetes, inventory: &Inventory) -> anyhow::Result<()> {
    let store = Store::default();
    api.list_nodes(None, &|node| drop(store.apply(node))).await.context("the Nodes cannot be listed")?;
    let nodes = store.instances().into_iter().filter_map(|id| Some((id.clone(), store.state_of(&id)?)));
    inventory.groups.set_nodes(&nodes.collect(), true);
    inventory.rolls.set_verdicts(Stored::<Verdicts>::read(api).await.ok().map(|stored| stored.contents));
    if let Err(cause) = add_the_savings(api, inventory).await {
        warn(&format!("savings are left out: {cause}"));
    }
    Ok(())
}

async fn add_the_savings(api: &dyn Kubernetes, inventory: &Inventory) -> Result<(), String> {
    let _progress = Progress::start("reading pods and prices");
    let (workloads, (), ()) =
        tokio::join!(Workloads::read_once(api), inventory.prices.load(), inventory.lister.read_launches_once());
    let snapshot = workloads.map_err(|error| error.to_string())?.snapshot()?;
    let priorities = priorities::read(api, &Flags::default()).await.map_err(|error| error.to_string()).flatten();
    inventory
        .savings
        .set_report(Saver::default().round(&inventory.facts_for_saving(snapshot, priorities), true).report);
    Ok(())
}
