//! The metrics of our calls to AWS.

use std::{sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::model::operation::{Operation, Service};

/// The built-in provider's, so that its dashboards keep working.
const BUCKETS: [f64; 17] = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0];

type Label<T> = (&'static str, T);

/// Clones share their series.
#[derive(Clone)]
pub struct CallMetrics {
    durations: Family<[Label<String>; 2], Histogram, fn() -> Histogram>,
    rates: Family<[Label<&'static str>; 1], Gauge<f64, AtomicU64>>,
}

impl Default for CallMetrics {
    fn default() -> Self {
        Self { durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)), rates: Family::default() }
    }
}

impl CallMetrics {
    pub fn observe(&self, operation: Operation, status: &str, took: Duration, rate: f64) {
        let endpoint = match operation {
            Operation::DescribeGroups => "DescribeAutoScalingGroupsPages",
            other => other.action().rsplit(':').next().unwrap_or_default(),
        };
        let labels = |status: &str| [("endpoint", endpoint.to_owned()), ("status", status.to_owned())];
        self.durations.get_or_create(&labels(status)).observe(took.as_secs_f64());
        // So that the first throttles count. AWS's other error codes are too many to begin at zero.
        let throttle = match operation.service() {
            Service::AutoScaling => Some("Throttling"),
            Service::Ec2 => Some("RequestLimitExceeded"),
            _ => None,
        };
        drop(throttle.map(|status| self.durations.get_or_create(&labels(status))));
        self.rates.get_or_create(&[("service", operation.service().name())]).set(rate);
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "cluster_autoscaler_aws_request_duration_seconds",
            "Calls to AWS, by `endpoint` and `status`",
            self.durations.clone(),
        );
        registry.register(
            "asg_provider_aws_rate_limit",
            "Calls a second that we allowed ourselves at the last call, by `service`. It falls when AWS throttles",
            self.rates.clone(),
        );
    }
}
