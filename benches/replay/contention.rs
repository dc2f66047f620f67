//! Whether background work delays lookups.

use std::time::Instant;

use crate::{
    Workload,
    compare::{latencies, micros},
    servers,
    soak::Churn,
};

pub async fn run(mut workload: Workload, loops: usize) {
    Churn::add_groups(&mut workload.fleet);
    let idle = servers::ours(&workload.fleet, &["--refresh-interval=1h", "--max-staleness=2h"]).await;
    let busy = servers::ours(&workload.fleet, &["--refresh-interval=1s"]).await;
    let mut runs = [(idle, latencies(), false), (busy, latencies(), true)];
    let mut writes = 0;
    for _ in 0..loops {
        for (subject, seen, has_writes) in &mut runs {
            let churn = has_writes.then(|| Churn::start(subject));
            for call in workload.calls.iter().filter(|call| matches!(call.method, "NodeGroupForNode" | "Refresh")) {
                let began = Instant::now();
                let answer = subject.client.call(&call.request).await.unwrap();
                seen.record(began.elapsed().as_nanos() as u64).unwrap();
                assert!(call.expected.is_met_by(&answer));
            }
            if let Some(churn) = churn {
                writes += churn.stop().await;
            }
        }
    }
    for (name, (_, seen, _)) in
        ["idle".to_owned(), format!("a refresh a second, and {writes} writes")].into_iter().zip(&runs)
    {
        println!(
            "lookups, {name}: p50 {:.0} µs, p99 {:.0} µs, p99.9 {:.0} µs",
            micros(seen, 0.5),
            micros(seen, 0.99),
            micros(seen, 0.999)
        );
    }
}
