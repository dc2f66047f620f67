//! The real autoscaler's recorded calls, and their multiplication to a fleet of any size.

use std::collections::BTreeMap;

use asg_provider::testkit::{
    grpc::wire,
    model::{
        group::{Group, Instance, LaunchSource},
        provider_id::{self, ProviderId},
    },
    sim::fixture::{Fixture, LaunchEntry},
};
use base64::Engine;
use prost::Message;
use serde::Deserialize;

use super::{raw_client::RawRequest, repo_path};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    version: u32,
    messages: Vec<String>,
    /// Each loop's calls: the method, then the request's and the answer's place in `messages`.
    loops: Vec<Vec<(String, usize, usize)>>,
    /// A loop in which nothing was scaled.
    quiet_loop: usize,
}

pub struct Exchange {
    pub method: String,
    pub request: Vec<u8>,
    pub answer: Vec<u8>,
}

impl Recording {
    pub fn load(autoscaler: &str) -> Self {
        let path = repo_path(&format!("fixtures/autoscaler-{autoscaler}.json"));
        let recording: Self = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(recording.version, 1);
        recording
    }

    pub fn exchanges(&self) -> impl Iterator<Item = Exchange> {
        (0..self.loops.len()).flat_map(|number| self.exchanges_of(number))
    }

    fn exchanges_of(&self, number: usize) -> impl Iterator<Item = Exchange> {
        let message = |place: usize| base64::engine::general_purpose::STANDARD.decode(&self.messages[place]).unwrap();
        let calls = self.loops[number].iter();
        calls.map(move |(method, request, answer)| Exchange {
            method: method.clone(),
            request: message(*request),
            answer: message(*answer),
        })
    }
}

/// The fleet that the autoscaler was recorded on.
pub fn recorded_fleet() -> Fixture {
    Fixture::load(&repo_path("fixtures/localstack")).unwrap()
}

#[derive(Clone, Copy)]
pub struct Scale {
    pub groups: usize,
    pub managed: usize,
    pub unmanaged: usize,
}

pub struct Call {
    pub method: &'static str,
    pub request: RawRequest,
    pub expected: Expected,
}

#[derive(Debug)]
pub enum Expected {
    Group(String),
    Groups(usize),
    Target(usize),
    Instances(usize),
    Template,
    Anything,
}

impl Expected {
    pub fn is_met_by(&self, answer: &[u8]) -> bool {
        match self {
            Self::Group(name) => {
                wire::NodeGroupForNodeResponse::decode(answer).unwrap().node_group.unwrap_or_default().id == *name
            }
            Self::Groups(count) => wire::NodeGroupsResponse::decode(answer).unwrap().node_groups.len() >= *count,
            Self::Target(size) => {
                wire::NodeGroupTargetSizeResponse::decode(answer).unwrap().target_size == *size as i32
            }
            Self::Instances(count) => wire::NodeGroupNodesResponse::decode(answer).unwrap().instances.len() == *count,
            Self::Template => {
                let node = wire::NodeGroupTemplateNodeInfoResponse::decode(answer).unwrap().node_bytes;
                wire::kubernetes::Node::decode(node).unwrap().status.unwrap_or_default().allocatable.contains_key("cpu")
            }
            Self::Anything => true,
        }
    }
}

/// Copies the recorded groups round robin. Each copy has a launch template of its own, as in real clusters.
pub fn multiply_fleet(scale: Scale) -> Fixture {
    let original = recorded_fleet();
    let mut fleet = Fixture { groups: Vec::new(), launch_specs: Vec::new(), ..original.clone() };
    for (number, model) in original.groups.iter().cycle().take(scale.groups).enumerate() {
        let source = match model.launch.clone().unwrap() {
            LaunchSource::Template { version, .. } => {
                LaunchSource::Template { template: format!("lt-{number:017x}"), version }
            }
            LaunchSource::Configuration(name) => LaunchSource::Configuration(format!("{name}-{number}")),
        };
        let spec = original
            .launch_specs
            .iter()
            .find(|entry| Some(&entry.source) == model.launch.as_ref())
            .unwrap()
            .spec
            .clone();
        fleet.launch_specs.push(LaunchEntry { source: source.clone(), spec });
        let name = format!("{}-{number}", model.name).into();
        fleet.groups.push(Group {
            name,
            launch: Some(source),
            desired: 0,
            max: 1_000,
            instances: Vec::new(),
            ..model.clone()
        });
    }
    let models = original.groups.iter().cycle().take(scale.groups).enumerate();
    let populated: Vec<(usize, &Instance)> =
        models.filter_map(|(place, model)| Some((place, model.instances.first()?))).collect();
    for (number, (place, model)) in populated.into_iter().cycle().take(scale.managed).enumerate() {
        fleet.groups[place].instances.push(Instance { id: format!("i-0a{number:015x}").into(), ..model.clone() });
        fleet.groups[place].desired += 1;
    }
    fleet
}

#[derive(Clone, PartialEq, Message)]
struct FullLookup {
    #[prost(message, optional, tag = "1")]
    node: Option<wire::ExternalGrpcNode>,
}

/// The recorded quiet loop, with each call about a node or group repeated for every copy of it.
pub fn multiply_loop(recording: &Recording, fleet: &Fixture, unmanaged: usize) -> Vec<Call> {
    let exchanges: Vec<Exchange> = recording.exchanges_of(recording.quiet_loop).collect();
    let copies = copy_nodes(&exchanges, fleet, unmanaged);
    let mut calls = Vec::new();
    for Exchange { method, request, .. } in exchanges {
        let method: &'static str = method.leak();
        let mut add = |request, expected| calls.push(Call { method, request, expected });
        match method {
            "NodeGroupForNode" => {
                for (request, group) in &copies[&node_in(&request).name] {
                    add(request.clone(), Expected::Group(group.clone()));
                }
            }
            "NodeGroups" => add(RawRequest::new(method, &request), Expected::Groups(fleet.groups.len())),
            _ if method.starts_with("NodeGroup") => {
                // The other requests about a group are this one without its defaults.
                let recorded = wire::NodeGroupAutoscalingOptionsRequest::decode(&request[..]).unwrap();
                for group in fleet.groups.iter().filter(|group| group.name.rsplit_once('-').unwrap().0 == recorded.id) {
                    let expected = match method {
                        "NodeGroupTargetSize" => Expected::Target(group.instances.len()),
                        "NodeGroupNodes" => Expected::Instances(group.instances.len()),
                        "NodeGroupTemplateNodeInfo" => Expected::Template,
                        _ => Expected::Anything,
                    };
                    let copy =
                        wire::NodeGroupAutoscalingOptionsRequest { id: group.name.to_string(), ..recorded.clone() };
                    // Options are asked for once a node, and the copy has more nodes than its model.
                    let times = if method == "NodeGroupGetOptions" { times_as_large(group, &recorded.id) } else { 1 };
                    let request = RawRequest::new(method, &copy.encode_to_vec());
                    (1..times).for_each(|_| add(request.clone(), Expected::Anything));
                    add(request, expected);
                }
            }
            _ => add(RawRequest::new(method, &request), Expected::Anything),
        }
    }
    calls
}

fn times_as_large(copy: &Group, model: &str) -> usize {
    static FLEET: std::sync::LazyLock<Fixture> = std::sync::LazyLock::new(recorded_fleet);
    copy.instances.len() / FLEET.groups.iter().find(|group| &*group.name == model).unwrap().instances.len().max(1)
}

fn node_in(request: &[u8]) -> wire::ExternalGrpcNode {
    FullLookup::decode(request).unwrap().node.unwrap()
}

/// By recorded node: the lookups for its copies, each with the group that is the right answer.
fn copy_nodes(
    exchanges: &[Exchange],
    fleet: &Fixture,
    unmanaged: usize,
) -> BTreeMap<String, Vec<(RawRequest, String)>> {
    let (mut ours, mut foreign) = (BTreeMap::new(), BTreeMap::new());
    for exchange in exchanges.iter().filter(|exchange| exchange.method == "NodeGroupForNode") {
        let node = node_in(&exchange.request);
        let kind = if Expected::Group(String::new()).is_met_by(&exchange.answer) { &mut foreign } else { &mut ours };
        kind.insert(node.name.clone(), node);
    }
    let members = fleet.groups.iter().flat_map(|group| group.instances.iter().map(move |instance| (group, instance)));
    let ours = members.zip(ours.values().cycle()).map(|((group, instance), model)| {
        (model, provider_id::canonical(&instance.zone, &instance.id), group.name.to_string())
    });
    let foreign = foreign.values().cycle().take(unmanaged).enumerate().map(|(number, model)| {
        let provider_id = match ProviderId::parse(&model.provider_id) {
            ProviderId::Instance(id) => model.provider_id.replace(id, &format!("i-0b{number:015x}")),
            _ => model.provider_id.clone(),
        };
        (model, provider_id, String::new())
    });
    let mut copies: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for (number, (model, provider_id, group)) in ours.chain(foreign).enumerate() {
        let node =
            Some(wire::ExternalGrpcNode { name: format!("{}-{number}", model.name), provider_id, ..model.clone() });
        let request = RawRequest::new("NodeGroupForNode", &FullLookup { node }.encode_to_vec());
        copies.entry(model.name.clone()).or_default().push((request, group));
    }
    copies
}
