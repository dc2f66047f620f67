//! The estimate of memory against real Nodes that it was not fitted to.

use crate::{model::static_types, template::memory};

const NODES: &str = include_str!("../../../fixtures/real-nodes.csv");

#[test]
fn memory_is_never_above_a_real_nodes_and_within_3_percent_of_it() {
    let shortfall = |row: &'static str| {
        let [name, _, kib, ..] = row.split(',').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let ours = memory::capacity_mib(&static_types::find(name).unwrap()) << 10;
        (100.0 * (1.0 - ours as f64 / kib.parse::<f64>().unwrap()), name)
    };
    let mut all: Vec<(f64, &str)> = NODES.lines().skip(1).map(shortfall).collect();
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    println!("{} nodes, median {:.2}%: {all:.2?}", all.len(), all[all.len() / 2].0);
    assert!(all[0].0 >= 0.0);
    // Two real nodes of this type differ by 6%.
    let beyond: Vec<&str> = all.iter().filter(|(percent, _)| *percent > 3.0).map(|(_, name)| *name).collect();
    assert_eq!(beyond, ["t3a.nano"]);
}
