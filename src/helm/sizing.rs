//! Sizes both containers for the cluster, and keeps the pod's QoS class. `docs/performance.md` has the figures.

use serde_json::{Value, json};

use super::{
    draft::Draft,
    tree::{self, as_text, at_mut},
};
use crate::template::quantity::Quantity;

/// The autoscaler's mean use for each 1,000 Nodes.
const AUTOSCALER_MILLICORES: u64 = 60;
const SIDECAR_MILLICORES: u64 = 30;
/// A loop comes in a burst, which a limit at the mean would stretch over the whole scan interval.
const LIMIT_OVER_MEAN: u64 = 2;
const LEAST_SIDECAR_MILLICORES: u64 = 50;
/// The least, and what each 1,000 Nodes add.
const SIDECAR_MIB: (u64, u64) = (64, 16);
const SIDECAR_LIMIT_MIB: (u64, u64) = (256, 32);

#[derive(PartialEq)]
enum QosClass {
    BestEffort,
    Burstable,
    Guaranteed,
}

/// One resource of a container. Kubernetes takes a missing request to be the limit.
#[derive(Clone, Copy)]
struct Amounts {
    request: Option<u64>,
    limit: Option<u64>,
}

impl Draft<'_> {
    pub(super) fn set_resources(&mut self) -> Result<(), String> {
        let [cpu, memory] = ["cpu", "memory"].map(|name| Amounts::of(self.release.get("/resources"), name));
        let (cpu, nodes) = (cpu?, u64::from(self.choices.cluster_size.unwrap_or(0)));
        let class = match QosClass::of([cpu, memory?]) {
            QosClass::BestEffort if self.choices.had_resources => QosClass::Burstable,
            class => class,
        };
        let for_size = |per_thousand: u64| (per_thousand * nodes).div_ceil(1000);
        let (autoscaler, sidecar) =
            (for_size(AUTOSCALER_MILLICORES), for_size(SIDECAR_MILLICORES).max(LEAST_SIDECAR_MILLICORES));
        let [request, limit] =
            [SIDECAR_MIB, SIDECAR_LIMIT_MIB].map(|(least, more)| format!("{}Mi", least + for_size(more)));
        match class {
            QosClass::BestEffort => drop(tree::remove(&mut self.sidecar, &["resources"])),
            QosClass::Burstable => {
                self.sidecar["resources"] =
                    json!({"requests": {"cpu": format!("{sidecar}m"), "memory": request}, "limits": {"memory": limit}});
            }
            QosClass::Guaranteed => {
                let amounts = json!({"cpu": format!("{}m", sidecar * LIMIT_OVER_MEAN), "memory": limit});
                self.sidecar["resources"] = json!({"requests": amounts, "limits": amounts});
            }
        }
        if class == QosClass::BestEffort && nodes > 0 {
            self.remarks.push(format!(
                "your values set no resources, so the pod stays BestEffort. With {nodes} Nodes the autoscaler uses about \
                    {autoscaler}m of CPU, and the sidecar {sidecar}m and {request}; set resources to have both sized"
            ));
        }
        if let Some(limit) = cpu.limit.filter(|_| nodes == 0) {
            let most = limit * 1000 / (AUTOSCALER_MILLICORES * LIMIT_OVER_MEAN);
            self.remarks.push(format!(
                "the autoscaler needs more CPU behind externalgrpc, and its limit of {limit}m is enough for about {most} \
                    Nodes; give --cluster-size to have it sized"
            ));
        }
        let least_limit = autoscaler * LIMIT_OVER_MEAN;
        self.raise_cpu("limits", cpu.limit, least_limit);
        self.raise_cpu("requests", cpu.request, if class == QosClass::Guaranteed { least_limit } else { autoscaler });
        Ok(())
    }

    /// Only what the release has set, and never downwards.
    fn raise_cpu(&mut self, field: &str, given: Option<u64>, least: u64) {
        if let Some(given) = given.filter(|given| *given < least) {
            *at_mut(&mut self.overrides, &["resources", field, "cpu"]) = format!("{least}m").into();
            self.remarks.push(format!("the autoscaler's resources.{field}.cpu is raised from {given}m to {least}m"));
        }
    }
}

impl Amounts {
    fn of(resources: &Value, name: &str) -> Result<Self, String> {
        let [request, limit] = ["requests", "limits"].map(|field| {
            let amount = as_text(&resources[field][name]).map(|text| text.parse::<Quantity>()).transpose();
            let amount = amount.map_err(|cause| format!("resources.{field}.{name}: {cause}"))?;
            Ok::<_, String>(amount.map(|amount| amount.as_millis().min(u64::MAX / 1000)).filter(|millis| *millis > 0))
        });
        Ok(Self { request: request?, limit: limit? })
    }
}

impl QosClass {
    fn of(all: [Amounts; 2]) -> Self {
        if all.iter().all(|each| each.request.or(each.limit).is_none()) {
            Self::BestEffort
        } else if all.iter().all(|each| each.limit.is_some() && each.request.or(each.limit) == each.limit) {
            Self::Guaranteed
        } else {
            Self::Burstable
        }
    }
}
