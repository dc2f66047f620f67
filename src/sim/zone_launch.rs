//! The simulated LaunchInstances. What it launches shows in the group as late as any other launch.

use super::{
    conditions::Raise,
    group::{Attempt, Fact, SimGroup, Tick},
};
use crate::model::{
    cloud_error::ErrorKind,
    group::Instance,
    launch::{Failure, ZoneLaunch, ZoneLaunched},
};

const MOST_INSTANCES: usize = 100;
const KEPT_TOKENS: usize = 100;
const RAN_OUT: &str = "InsufficientInstanceCapacity: We currently do not have sufficient capacity in the zone.";

impl SimGroup {
    pub(super) fn launch_in_zone(
        &mut self,
        launch: &ZoneLaunch,
        tick: &mut Tick<'_>,
    ) -> Result<ZoneLaunched, (ErrorKind, String)> {
        let group = &self.now.group;
        match self.answered.iter().find(|(earlier, _)| earlier.token == launch.token) {
            Some((earlier, answer)) if earlier == launch => return Ok(answer.clone()),
            Some(_) => return Err((ErrorKind::Rejected, "IdempotentParameterMismatch".into())),
            None if group.has_warm_pool => return Err((ErrorKind::Denied, "UnsupportedOperation".into())),
            None if !group.has_zone(&launch.zone) => return Err((ErrorKind::Rejected, "no such zone".into())),
            // It does not check the maximum.
            None => {}
        }
        if let Some(takes) = self.zone_launch_takes.take_if(|_| self.slow_launches.is_empty()) {
            self.slow_launches.push((tick.at + takes, launch.clone()));
        }
        if self.slow_launches.iter().any(|(_, slow)| slow.token == launch.token) {
            return Ok(ZoneLaunched::default());
        }
        Ok(self.carry_out(launch, tick))
    }

    pub(super) fn finish_slow_launches(&mut self, tick: &mut Tick<'_>) {
        let due: Vec<_> = self.slow_launches.extract_if(.., |(at, _)| *at <= tick.at).collect();
        for (_, launch) in due {
            self.carry_out(&launch, tick);
        }
    }

    fn carry_out(&mut self, launch: &ZoneLaunch, tick: &mut Tick<'_>) -> ZoneLaunched {
        let answer = self.launch_what_there_is(launch, tick);
        let launched: u32 = answer.instances.iter().map(|instance| self.weight(instance)).sum();
        let raise = match tick.conditions.launch_raises {
            Raise::ByWhatWasAsked if launched > 0 => launch.units,
            Raise::ByWhatLaunched => launched,
            Raise::ByWhatWasAsked | Raise::NotAtAll => 0,
        };
        let desired = self.now.group.desired.saturating_add(raise).min(self.now.group.max);
        self.now.group.desired = desired;
        self.note(
            tick.at,
            Fact::LaunchedInZone { launch: launch.clone(), instances: answer.instances.clone(), desired },
        );
        self.show_launches(tick);
        self.answered.truncate(KEPT_TOKENS);
        self.answered.push_front((launch.clone(), answer.clone()));
        answer
    }

    fn launch_what_there_is(&mut self, launch: &ZoneLaunch, tick: &mut Tick<'_>) -> ZoneLaunched {
        let (mut answer, mut lacking) = (ZoneLaunched::default(), launch.units);
        while lacking > 0 && answer.instances.len() < MOST_INSTANCES {
            let ran_out = || (self.left_in_zones == Some(0)).then(|| RAN_OUT.into());
            if let Some(message) = self.failure_in(&launch.zone).or_else(ran_out) {
                answer.failures.push((None, Failure::from_message(message)));
                break;
            }
            self.left_in_zones = self.left_in_zones.map(|left| left - 1);
            let instance = Instance { zone: launch.zone.clone(), ..self.next_instance(tick) };
            lacking = lacking.saturating_sub(self.weight(&instance));
            answer.instances.push(instance.clone());
            self.attempts.push(Attempt::new(instance, None, tick));
        }
        answer
    }
}
