//! Whether reading user data delays an increase or `/healthz`.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use asg_provider::testkit::grpc::wire::{self, cloud_provider_client::CloudProviderClient};
use futures::FutureExt;
use tokio::time::sleep;
use tonic::transport::Channel;

use crate::{
    compare::{latencies, micros},
    servers,
    support::{
        eventually,
        fleet::{DISCOVER, group, with_own_templates},
        process::Served,
        user_data::{branching_script, encoded, with_ids},
    },
};

/// Launch templates are renewed once in 20 refreshes.
const REFRESH: &str = "--refresh-interval=1s";
const ONE_RENEWAL: Duration = Duration::from_secs(22);
/// Slow enough that no call waits for the limit on the rate of AWS calls.
const INCREASE_EVERY: Duration = Duration::from_millis(500);
const PROBE_EVERY: Duration = Duration::from_millis(5);

pub async fn run(groups: usize) {
    let names: Vec<String> = (0..groups).map(|number| format!("g{number}")).collect();
    println!("{groups} launch templates, each with a text of its own");
    measure("no user data", &names, |_| String::new()).await;
    let size = branching_script("g0").len() / 1000;
    measure(&format!("{size} KB of branching shell"), &names, branching_script).await;
}

async fn measure(title: &str, names: &[String], script: fn(&str) -> String) {
    // An empty group is listed only once its own text has been read. One with a member can grow from the start.
    let fleet = with_own_templates(names.iter().map(|name| group(name, 1, 1)), "$Latest");
    let aws = servers::mock(&with_ids(fleet)).await;
    let set_texts = |version: &str| {
        let text = |name: &String| (name.clone(), encoded(&script(&format!("{version}-{name}"))));
        aws.knobs().user_data = Arc::new(names.iter().map(text).collect());
    };
    set_texts("first");
    println!("{title}");

    let began = Instant::now();
    let served = Served::start(&aws.url, &[DISCOVER, REFRESH]).await;
    let mut autoscaler = Autoscaler { client: served.client().await, groups: names.iter().cycle() };
    let has_taints = !script("any").is_empty();
    let start = async {
        while autoscaler.client.refresh(wire::RefreshRequest {}).await.is_err() {}
        let ready = began.elapsed();
        autoscaler.increase().await;
        // Most of that is the wait of any new process for its predecessor's writes.
        println!("  first load: ready after {ready:.0?}, the first increase answered after {:.2?}", began.elapsed());
        if has_taints {
            until_all_have(&served, names, "first-").await;
        }
    };
    probing(&served, "first load", start).await;

    let calls = || aws.requests("DescribeLaunchTemplateVersions");
    // With new texts, the measurement goes on while they are read.
    for (phase, version, length) in [
        ("a renewal of the same texts", "first", ONE_RENEWAL),
        ("a renewal with every text new", "second", ONE_RENEWAL * 3 / 2),
    ] {
        set_texts(version);
        let calls_before = calls();
        probing(&served, phase, autoscaler.keep_increasing(phase, length)).await;
        assert!(calls() > calls_before, "no renewal fell in the measurement");
    }
    if has_taints {
        until_all_have(&served, names, "second-").await;
    }
    let subject = servers::running(&served.address, served.child.id()).await;
    println!(
        "  in all: {:.1?} of CPU, at most {:.0} MiB",
        subject.cpu().unwrap(),
        subject.memory_mib("VmHWM").unwrap()
    );
}

struct Autoscaler<'a> {
    client: CloudProviderClient<Channel>,
    groups: std::iter::Cycle<std::slice::Iter<'a, String>>,
}

impl Autoscaler<'_> {
    async fn increase(&mut self) {
        let request = wire::NodeGroupIncreaseSizeRequest { id: self.groups.next().unwrap().clone(), delta: 1 };
        self.client.node_group_increase_size(request).await.unwrap();
    }

    async fn keep_increasing(&mut self, phase: &str, length: Duration) {
        let (until, mut seen) = (Instant::now() + length, latencies());
        while Instant::now() < until {
            // It keeps the service from standing by.
            self.client.refresh(wire::RefreshRequest {}).await.unwrap();
            let began = Instant::now();
            self.increase().await;
            seen.record(began.elapsed().as_nanos() as u64).unwrap();
            sleep(INCREASE_EVERY).await;
        }
        report(phase, "an increase", &seen);
    }
}

/// Times `/healthz` for as long as `work` takes.
async fn probing(served: &Served, phase: &str, work: impl Future<Output = ()>) {
    let (is_over, mut seen) = (Cell::new(false), latencies());
    let probe = async {
        while !is_over.get() {
            let began = Instant::now();
            assert_eq!(served.get("/healthz").await.0, 200);
            seen.record(began.elapsed().as_nanos() as u64).unwrap();
            sleep(PROBE_EVERY).await;
        }
    };
    tokio::join!(probe, work.map(|()| is_over.set(true)));
    report(phase, "/healthz", &seen);
}

fn report(phase: &str, call: &str, seen: &hdrhistogram::Histogram<u64>) {
    let [median, p99, most] = [0.5, 0.99, 1.0].map(|quantile| micros(seen, quantile) / 1000.0);
    println!("  {phase}, {call}: p50 {median:.1} ms, p99 {p99:.1} ms, at most {most:.1} ms, of {}", seen.len());
}

/// Shows that the texts were really read.
async fn until_all_have(served: &Served, names: &[String], taint: &str) {
    for name in names {
        let path = format!("/api/template?group={name}");
        eventually("the template has its taint", async || served.get(&path).await.1.contains(taint)).await;
    }
}
