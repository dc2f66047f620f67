//! One increase: first it claims the nodes that are on their way already, then it buys the rest.

use super::{job::Context, launcher::MOST_NODES, messages::Step, sender::Plan};
use crate::{
    group::{
        limits,
        offer::Offers,
        plan::{self, Raise},
        state::GroupState,
    },
    model::{
        decision::{Decision, Subject},
        group::{InstanceId, Part},
        refusal::Refusal,
        write::{Action, Reason, Rpc, Write},
    },
};

#[derive(Debug)]
pub struct Increase {
    /// Those that are still to be claimed or bought.
    pub nodes: u32,
    pub part: Part,
    has_claimed: bool,
    /// The member that it is for, if it is a replacement.
    replaces: Option<InstanceId>,
    reason: Reason,
}

impl Increase {
    pub fn new(nodes: u32, part: Part) -> Self {
        Self { nodes, part, has_claimed: false, replaces: None, reason: Reason::MoreNodes }
    }

    /// It claims nothing: what is on its way stands in for other nodes.
    pub fn replacing(instance: InstanceId, part: Part) -> Self {
        Self { nodes: 0, part, has_claimed: true, replaces: Some(instance), reason: Reason::Replacement }
    }

    /// Nor does this.
    pub fn for_a_move(nodes: u32, part: Part) -> Self {
        Self { nodes, part, has_claimed: true, replaces: None, reason: Reason::Cheaper }
    }

    /// Its nodes, if it is a replacement that can share a resize with others.
    pub fn shareable_nodes(&self, state: &GroupState) -> Option<u32> {
        nodes_to_replace(self.replaces.as_ref().filter(|_| self.part.is_none())?, state).ok()
    }

    /// None if nothing is left to buy.
    pub fn plan(
        &mut self,
        state: &mut GroupState,
        offers: &mut Offers,
        context: Context,
        step: &mut Step,
    ) -> Result<Option<Plan>, Refusal> {
        if let Some(instance) = &self.replaces {
            self.nodes = nodes_to_replace(instance, state)?;
        }
        if let Some(zone) = &self.part {
            if !offers.is_offered(zone) || !state.group().has_zone(zone) {
                return Err(Refusal::CannotGrow("the group does not offer this zone now"));
            }
            if context.has_launched_lately && self.reason == Reason::MoreNodes {
                self.yield_to_other_zones(state, offers, step);
            }
        }
        // One that is refused claims nothing.
        let to_buy = self.nodes.saturating_sub(if self.has_claimed { 0 } else { offers.held(&self.part) });
        if to_buy > 0 {
            plan::check_room(state, to_buy + if self.part.is_some() { state.written_off() } else { 0 })?;
        }
        if to_buy < self.nodes {
            let nodes = offers.claim(&self.part, self.nodes);
            step.decide(Decision::Claimed { part: self.part.clone(), nodes });
        }
        self.has_claimed = true;
        self.nodes = to_buy;
        if to_buy == 0 {
            return Ok(None);
        }
        let (reason, rpc) =
            (self.reason, if self.reason == Reason::MoreNodes { Rpc::IncreaseSize } else { Rpc::Drain });
        if reason == Reason::Cheaper {
            offers.move_launches.expect(state);
        }
        if let Some(zone) = &self.part {
            let (from, to) = plan::launch(state, to_buy.min(MOST_NODES), step.now)?;
            return Ok(Some(Plan::of(Write { from, to, action: Action::Launch(zone.clone()), reason, rpc })));
        }
        let Raise { to, taking } = plan::increase(state, to_buy, step.now)?;
        if to.is_none() && !context.dry_run {
            state.reuse_write_off(to_buy, step.now);
            offers.expect(&None, if rpc == Rpc::IncreaseSize { to_buy } else { 0 });
            step.decide(Decision::Reused(to_buy));
        }
        Ok(to.map(|to| Plan { taking, ..Plan::of(Write::resize(state.ledger().desired(), to, reason, rpc)) }))
    }

    /// Each zone was shown all the room. An error would back this one off for minutes, for no fault of its own.
    fn yield_to_other_zones(&mut self, state: &GroupState, offers: &Offers, step: &mut Step) {
        let (size, held) = (limits::allowed(state), if self.has_claimed { 0 } else { offers.held(&self.part) });
        let too_many = self
            .nodes
            .saturating_sub(held)
            .saturating_sub((size.max - size.target).saturating_sub(state.written_off()));
        if too_many > 0 && state.group().growth_blocker().is_none() {
            self.nodes -= too_many;
            let about =
                Subject { rpc: Rpc::IncreaseSize, instances: Vec::new(), desired: Some(state.ledger().desired()) };
            step.decide(Decision::Refused { about, reason: Refusal::RoomTaken(too_many) });
        }
    }
}

fn nodes_to_replace(instance: &InstanceId, state: &GroupState) -> Result<u32, Refusal> {
    let staying = state.group().live_instance(instance).filter(|_| state.ledger().stage_of(instance).is_none());
    let member = staying.ok_or(Refusal::Terminating)?;
    Ok(state.sizing().nodes_for(state.weight(member)).min(MOST_NODES))
}
