//! Works out one group's description from the caches, with no call to AWS.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    catalog::{Catalog, Choice, Walk},
    memo::Loaded,
};
use crate::{
    group::{shortage::Supply, sizing::KnownTypes},
    model::{
        cloud_error::{CloudError, ErrorKind},
        finding::{Code, Finding},
        group::{CapacityUnit, Group},
        hardware::{InstanceType, Market, Nodegroup},
        operation::Operation,
    },
    template::{
        Settings, Variant,
        build::{Built, Facts, build},
        declared,
        learned::Learned,
        price::Purchase,
    },
    view::{Description, GroupView},
};

/// What every group's description is made from.
pub struct Sources<'a> {
    pub catalog: &'a Catalog,
    pub settings: &'a Settings,
    pub learned: &'a Learned,
}

pub struct Outcome {
    /// None while too little is known to offer the group.
    pub found: Option<Found>,
    pub findings: Vec<Finding>,
    /// The failures that concern every group alike.
    pub general_errors: Vec<CloudError>,
}

pub struct Found {
    pub description: Description,
    pub types: KnownTypes,
    pub are_labels_current: bool,
    /// Whether we know all of the group's labels that we are going to.
    pub has_all_labels: bool,
}

impl Sources<'_> {
    /// `last` is what the group launched when it was last described.
    pub async fn describe(&self, view: &GroupView, last: &[Variant], cluster: Option<&str>) -> Outcome {
        let (group, mut walk) = (&*view.group, self.catalog.cached());
        let launchable = launchable_variants(&mut walk, group).await;
        let reason = walk.errors.last().map(ToString::to_string);
        let members = if launchable.is_empty() || group.unit != CapacityUnit::Units {
            member_types(&mut walk, group).await
        } else {
            Vec::new()
        };
        let eks = walk.nodegroup(group).await;
        let is_early = walk.is_early;
        let zone_ids = walk.zone_ids(group).await;
        let shifts = if view.is_split() { walk.zonal_shifts().await } else { Arc::default() };
        let is_shifted =
            |id: &String| shifts.iter().any(|shift| shift.zone_id == *id && shift.concerns(group, cluster));
        let shifted_zones = zone_ids.iter().filter(|(_, id)| is_shifted(id)).map(|(name, _)| name.clone()).collect();
        let (about_group, general_errors): (Vec<CloudError>, _) = walk
            .errors
            .into_iter()
            // A self-managed group can carry EKS's tags.
            .filter(|error| !(error.operation == Operation::DescribeNodegroup && error.kind == ErrorKind::NotFound))
            .partition(|error| error.is_about_the_request() && error.operation != Operation::ListZonalShifts);
        // Half a template could wake the group for pods that do not fit it. One with members must be listed.
        if is_early && last.is_empty() && group.live().next().is_none() {
            return Outcome { found: None, findings: Vec::new(), general_errors };
        }

        let (variants, fallback) = match (launchable.is_empty(), last.is_empty(), members.is_empty()) {
            (_, false, _) if is_early => (last.to_vec(), None),
            (false, ..) => (launchable, None),
            (true, false, _) => (last.to_vec(), Some("its last good template is served")),
            (true, true, false) => {
                (members.iter().map(bare_variant).collect(), Some("its template is made from a running member"))
            }
            (true, true, true) => (Vec::new(), Some("it is left out")),
        };
        let mut built = self.build(group, &variants).await;
        let mut findings = std::mem::take(&mut built.findings);
        findings.extend(broken_group(fallback, reason, about_group.first()).filter(|_| !is_early));

        let (are_labels_current, has_all_labels) = judge_label_sources(group, eks.as_deref());
        let candidates = variants.iter().map(|variant| Arc::clone(&variant.instance_type)).collect();
        let purchase = Purchase::of(group, &variants, built.windows);
        let description = Description {
            supply: supply(group, &purchase, &variants),
            purchase,
            built,
            variants,
            zone_ids,
            shifted_zones,
            is_partial: is_early && last.is_empty(),
        };
        let found =
            Found { description, types: KnownTypes { candidates, members }, are_labels_current, has_all_labels };
        Outcome { found: Some(found), findings, general_errors }
    }

    pub async fn build(&self, group: &Group, variants: &[Variant]) -> Built {
        let mut walk = self.catalog.cached();
        let nodegroup = walk.nodegroup(group).await.and_then(|loaded| loaded.get());
        let zone_ids = walk.zone_ids(group).await;
        let facts = Facts {
            group,
            variants,
            nodegroup: nodegroup.as_deref(),
            region: self.catalog.region(),
            zone_id: group.zones.first().and_then(|first| zone_ids.get(first)).map(String::as_str),
            learned: self.learned,
        };
        build(facts, self.settings)
    }
}

fn supply(group: &Group, purchase: &Purchase, variants: &[Variant]) -> Supply {
    let markets = if variants.iter().any(|variant| variant.spec.market == Market::CapacityBlock) {
        vec![Market::CapacityBlock]
    } else {
        let bought = [(Market::OnDemand, purchase.on_demand.is_some()), (Market::Spot, !purchase.spot.is_empty())];
        bought.into_iter().filter_map(|(market, is_bought)| is_bought.then_some(market)).collect()
    };
    Supply {
        markets,
        types: variants.iter().map(|variant| Arc::clone(&variant.instance_type)).collect(),
        is_placed: group.placement_group.is_some() || variants.iter().any(|variant| variant.spec.is_placed),
        uses_reservations: group.uses_reservations || variants.iter().any(|variant| variant.spec.uses_reservations),
        caps_spot_price: group.caps_spot_price || variants.iter().any(|variant| variant.spec.caps_spot_price),
    }
}

/// Whether the last read of each source of the group's labels worked, and whether we know all of them that we are going to.
fn judge_label_sources(group: &Group, eks: Option<&Loaded<Nodegroup>>) -> (bool, bool) {
    match eks.map(|loaded| (loaded.value.as_ref(), loaded.error.as_ref())) {
        None if declared::nodegroup_of(&group.tags).is_none() => (true, true),
        Some((Some(_), error)) => (error.is_none(), true),
        Some((None, Some(error))) => (false, error.kind == ErrorKind::Denied || error.is_about_the_request()),
        _ => (false, false),
    }
}

async fn launchable_variants(walk: &mut Walk<'_>, group: &Group) -> Vec<Variant> {
    let mut variants = Vec::new();
    for choice in walk.choices(group).await {
        if let Some(instance_type) = walk.instance_type(&choice.instance_type).await {
            let Choice { spec, user_data_limit, image_id, image, .. } = choice;
            variants.push(Variant { instance_type, spec, user_data_limit, image_id, image });
        }
    }
    variants
}

pub fn member_type_names(group: &Group) -> BTreeSet<&str> {
    group.live().map(|instance| &*instance.instance_type).filter(|name| !name.is_empty()).collect()
}

async fn member_types(walk: &mut Walk<'_>, group: &Group) -> Vec<Arc<InstanceType>> {
    let mut types = Vec::new();
    for name in member_type_names(group) {
        types.extend(walk.instance_type(name).await);
    }
    types
}

fn bare_variant(instance_type: &Arc<InstanceType>) -> Variant {
    Variant {
        instance_type: Arc::clone(instance_type),
        spec: Arc::default(),
        user_data_limit: None,
        image_id: None,
        image: None,
    }
}

/// One finding a group, however many things are wrong with it.
fn broken_group(fallback: Option<&str>, reason: Option<String>, error: Option<&CloudError>) -> Option<Finding> {
    let cause = match fallback {
        Some(fallback) => {
            format!("{}; {fallback}", reason.unwrap_or_else(|| "no instance type is known for the group".into()))
        }
        None => format!("{}; its template is made without it, or from the last good answer", error?),
    };
    Some(Finding::error(
        Code::BrokenGroup,
        cause,
        "correct the group's launch template, instance types or EKS node group",
    ))
}
