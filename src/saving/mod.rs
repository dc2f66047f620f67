//! Finds the nodes whose pods could run on cheaper ones, and sees each move through. All of it is pure.
//!
//! ```text
//! groups, prices, pods ──> Fleet ──> survey ──> proposals ──> Move: launch, wait for it, drain ──> Ledger
//!                            ^                                  │ │
//!                            └───────────── Memory <────────────┘ └──> cues for `disruption`, which evicts and terminates
//! ```
//!
//! We drain by ourselves, since the autoscaler proves the fit only once, evicts all pods together, waits ten minutes
//! after any scale-up, and cannot open the node again if a pod finds no room.
//!
//! # Invariants
//!
//! 1. Nothing is launched before the first source has its record, and so a place in its group's budget.
//! 2. A pod is evicted only while all that have yet to leave are shown to fit, on Nodes that take pods now.
//! 3. A source is terminated only once its pods' successors have Nodes.
//! 4. Each move lowers the price, and none goes from spot to spot at the same size. So they come to an end.
//! 5. A move lives in this process alone. Without its cue a source is opened again, so a restart undoes it.

pub mod back_offs;
pub mod blockers;
mod draining;
pub mod facts;
mod fleet;
mod launching;
mod ledger;
mod load;
mod memory;
mod moves;
mod obstacle;
mod offers;
mod order;
mod patience;
mod price;
pub mod priorities;
pub mod report;
mod room;
mod search;
mod staying;
mod successors;
mod supply;
mod survey;
mod together;
mod totals;
mod turns;
mod unrest;

use std::collections::{BTreeSet, HashMap};

use self::{
    back_offs::BackOffs,
    facts::Facts,
    fleet::Fleet,
    launching::unwanted_launches,
    ledger::Ledger,
    memory::Memory,
    moves::{Ending, Move, Stage},
    obstacle::Obstacle,
    report::Report,
    survey::Survey,
    together::Together,
    turns::Turns,
};
pub use self::{launching::Request, supply::planned_hosts};
use crate::{
    model::{
        drain_step::{Progress, Step},
        group::{GroupName, InstanceId},
    },
    rolling::due::Cue,
    scheduling::{cluster::Cluster, simulation::Simulation},
};

/// A patch for each costs more than it spares beyond this.
const MOST_AVOIDED: usize = 500;

#[derive(Default)]
pub struct Saver {
    moves: Vec<Move>,
    released: BTreeSet<InstanceId>,
    memory: Memory,
    ledger: Ledger,
    /// The nodes that are idle or about to go to spot, as of the last survey.
    next_to_go: Vec<InstanceId>,
    surveys: usize,
}

/// What the rest of the service is to do for the moves under way.
#[derive(Debug, Default)]
pub struct Guidance {
    pub cues: HashMap<InstanceId, Cue>,
    /// The scheduler is to prefer other Nodes to these, so that a pod moves once.
    pub avoided: BTreeSet<InstanceId>,
    /// The autoscaler must not scale these down.
    pub receivers: BTreeSet<InstanceId>,
}

#[derive(Default)]
pub struct Round {
    pub guidance: Guidance,
    pub requests: Vec<Request>,
    /// For the journal.
    pub steps: Vec<(GroupName, Progress)>,
    /// None if no survey was made.
    pub report: Option<Report>,
}

impl Saver {
    pub fn has_moves(&self) -> bool {
        !self.moves.is_empty()
    }

    /// In dollars, since this process began.
    pub fn saved(&self) -> f64 {
        self.ledger.total()
    }

    pub fn back_offs(&mut self) -> &mut BackOffs {
        &mut self.memory.back_offs
    }

    /// Takes each move a step further. Then it looks for new ones, if `surveys` or if one has ended.
    pub fn round(&mut self, facts: &Facts, surveys: bool) -> Round {
        let planned = supply::Planned::of(facts);
        let mut cluster = Cluster::new(&facts.snapshot, &planned.hosts);
        let (mut memory, mut round) = (std::mem::take(&mut self.memory), Round::default());
        memory.observe(facts, &cluster, &self.moves);
        let claims = room::settle_claims(&mut cluster, facts, &self.moves);

        let ended = self.advance(&Fleet::new(facts, &cluster, &planned, &claims, &memory, &self.moves), &mut round);
        for (each, ending) in &ended {
            memory.note_ending(each, ending, facts);
        }
        round.requests.extend(unwanted_launches(facts, &self.moves).filter(|_| facts.may_act));
        if surveys || !ended.is_empty() {
            self.survey(&Fleet::new(facts, &cluster, &planned, &claims, &memory, &self.moves), &mut round);
        }
        self.memory = memory;
        self.guide(facts, &mut round.guidance);
        round
    }

    /// For when the pods are not known, or another replica may be acting.
    pub fn give_up(&mut self, why: &str) -> Vec<(GroupName, Progress)> {
        self.moves.drain(..).flat_map(|each| each.steps(&Step::MoveUndone(why.to_owned()))).collect()
    }

    /// AWS has refused an [`Request::Launch`], or its answer is lost.
    pub fn note_refusal(&mut self, node_group: &str, why: &str) {
        self.moves.iter_mut().for_each(|each| each.launches.note_refusal(node_group, why));
    }

    /// Returns those that have ended.
    fn advance(&mut self, fleet: &Fleet<'_, '_>, round: &mut Round) -> Vec<(Move, Ending)> {
        self.ledger.accrue(fleet, &self.moves);
        let sources = self.moves.iter().flat_map(Move::sources_left).map(|source| source.instance.clone());
        let released = sources.filter(|source| self.released.contains(source)).collect();
        let (mut together, mut ended) =
            (Together { simulation: Simulation::new(fleet.cluster, Vec::new()), released }, Vec::new());
        for mut each in std::mem::take(&mut self.moves) {
            let Some(ending) = each.advance(fleet, &mut together, round) else {
                self.moves.push(each);
                continue;
            };
            round.steps.extend(ending.step().iter().flat_map(|step| each.steps(step)));
            match ending {
                Ending::NeverJoined(_) => round.requests.extend(each.launches.never_joined(fleet.facts)),
                Ending::PodsUnready(_) => self.moves.push(each.reversed(fleet)),
                _ => {}
            }
            self.ledger.close(&each);
            ended.push((each, ending));
        }
        self.released = together.released;
        ended
    }

    fn survey(&mut self, fleet: &Fleet<'_, '_>, round: &mut Round) {
        self.surveys += 1;
        let Survey { mut proposals, pinned, next_to_go } = Survey::of(fleet, self.surveys);
        let (mut report, mut turns) = (Report::of(fleet, &self.moves), Turns::new(fleet, &self.moves));
        for proposal in &mut proposals {
            if proposal.wait.is_none() {
                proposal.wait = turns.against(proposal).map(Obstacle::passing);
            }
            if proposal.wait.is_none() && fleet.facts.may_act {
                let begun = Move::of(proposal, fleet);
                turns.begin(&begun);
                round.guidance.cues.extend(begun.first_cue());
                report.add_move(fleet, &begun);
                self.moves.push(begun);
            } else {
                report.add_proposal(fleet, proposal);
            }
        }
        for each in &pinned {
            report.add_pinned(fleet, each);
        }
        self.next_to_go = next_to_go.into_iter().take(MOST_AVOIDED).collect();
        round.report = Some(report);
    }

    fn guide(&mut self, facts: &Facts, guidance: &mut Guidance) {
        // A launch that only finds spot still out must not have Nodes tainted.
        for each in self.moves.iter().filter(|each| each.stage >= Stage::Joining) {
            guidance.avoided.extend(each.sources_left().map(|source| source.instance.clone()));
            self.memory.note_moving(facts.instant);
        }
        if facts.may_act && self.memory.has_moved_lately(facts.instant) {
            guidance.avoided.extend(self.next_to_go.iter().cloned());
        }
        guidance.receivers = self.moves.iter().flat_map(Move::receivers).cloned().collect();
        guidance.avoided.retain(|instance| !guidance.receivers.contains(instance));
    }
}
