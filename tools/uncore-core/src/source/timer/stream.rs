// SPDX-License-Identifier: GPL-2.0

//! The counters of one domain, and their running totals through throttling and hotplug.

use super::sampler::Sampler;
use super::totals::Totals;
use crate::entry::clock::now;
use crate::entry::measured::Measured;
use crate::entry::Closing;
use crate::source::group::{self, saturation, Groups, Reading};
use anyhow::{ensure, Result};
use nix::sys::epoll::Epoll;
use std::time::Duration;

/// The longest period while the first or the last sample is awaited.
const HURRIED: u64 = 1_000_000;
/// How much later than due a record must be before its timer is examined.
const LATE: u64 = 200_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// It has no sampler, and its events are closed.
    Stopped,
    /// The next record is a baseline.
    Starting,
    Running,
    /// The next new record is the last.
    Ending,
    Ended,
}

/// One domain's counters, and the timer whose samples of them make a stream.
pub(crate) struct SampledDomain {
    pub(crate) groups: Groups,
    pub(crate) phase: Phase,
    pub(crate) totals: Totals,
    sampler: Option<Sampler>,
    readings: Vec<Reading>,
    period: u64,
    /// Records before this time are passed over.
    wanted_from: u64,
    /// When the timer last gave a sign of life.
    heard_at: u64,
    /// The time of the last record in which the clocks of all its events had moved on.
    clocks_ran_at: u64,
    asked_to_end: u64,
    ring: u64,
}

impl SampledDomain {
    pub(crate) fn new(number: u32, groups: Groups, period: u64) -> Self {
        let sizes = || groups.iter().map(|group| group.counters.len());
        Self {
            totals: Totals::new(number, sizes().sum()),
            readings: sizes().map(Reading::new).collect(),
            groups,
            phase: Phase::Stopped,
            sampler: None,
            period,
            wanted_from: 0,
            heard_at: 0,
            clocks_ran_at: 0,
            asked_to_end: 0,
            ring: 0,
        }
    }

    pub(crate) fn cpu(&self) -> usize {
        self.groups[0].instance.cpu
    }

    /// Opens and enables the events, and makes their sampler. It stays stopped if its CPU has gone.
    pub(crate) fn open(&mut self, wake: &Epoll) -> Result<()> {
        saturation::clear_where_high(&mut self.groups);
        for group in &mut self.groups {
            if let Some(notice) = group.open()? {
                ensure!(group.is_waiting(), notice);
                self.stop();
                return Ok(());
            }
            group.enable()?;
            if group.is_waiting() {
                self.stop();
                return Ok(());
            }
        }
        let events = Vec::from_iter(self.groups.iter_mut().map(|group| group.share()));
        self.sampler = Sampler::new(self.cpu(), &events, self.period, wake)?;
        match &self.sampler {
            Some(sampler) => self.ring = sampler.ring,
            None => self.stop(),
        }
        Ok(())
    }

    /// Starts the timer of a stream that has just been opened.
    pub(crate) fn start(&mut self) -> Result<()> {
        if self.phase != Phase::Stopped {
            return Ok(());
        }
        if let Some(sampler) = &mut self.sampler {
            sampler.set_period(self.period.min(HURRIED))?;
            sampler.start()?;
            self.phase = Phase::Starting;
            self.heard_at = now();
        }
        Ok(())
    }

    /// Has the baseline wait until `time`, if it has not been taken. Opening an event can restart
    /// the others on its CPU.
    pub(crate) fn settle(&mut self, time: u64) {
        if self.phase == Phase::Starting {
            self.wanted_from = time;
        }
    }

    /// Asks for a last sample.
    pub(crate) fn end(&mut self) -> Result<()> {
        let is_running = self.phase == Phase::Running;
        self.phase = Phase::Ending;
        self.asked_to_end = now();
        match &mut self.sampler {
            Some(sampler) if is_running => sampler.set_period(self.period.min(HURRIED))?,
            _ => self.stop(),
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.sampler = None;
        for group in &mut self.groups {
            group.close();
        }
        self.phase = match self.phase {
            Phase::Ending | Phase::Ended => Phase::Ended,
            _ => Phase::Stopped,
        };
    }

    /// Gives `emit` the totals at each record that has arrived, and keeps the timer going.
    pub(crate) fn collect(
        &mut self,
        is_online: bool,
        emit: &mut impl FnMut(&Totals),
    ) -> Result<()> {
        let asked = now();
        let mut rest = 0;
        let mut has_moved = !is_online;
        while let Some(record) = self.sampler.as_mut().and_then(Sampler::next_record) {
            let time = record.time();
            self.heard_at = time;
            rest = record.rest();
            has_moved |= record.has_failed();
            if record.has_failed() || time < self.wanted_from {
                continue;
            }
            record.decode(&mut self.readings);
            self.take(time, rest, emit)?;
            // However fast records come, the other streams get their turn.
            if time > asked && is_online {
                break;
            }
        }

        let Some(sampler) = &mut self.sampler else {
            return Ok(());
        };
        sampler.unthrottle()?;
        if asked > self.heard_at + sampler.period().max(rest) + LATE {
            has_moved |= sampler.is_dead()?;
            sampler.restart()?;
            self.heard_at = asked;
        }
        if has_moved {
            self.read_what_is_left(emit)?;
            self.stop();
        }
        Ok(())
    }

    /// Takes in `self.readings`.
    fn take(&mut self, time: u64, rest: u64, emit: &mut impl FnMut(&Totals)) -> Result<()> {
        for (group, reading) in self.groups.iter_mut().zip(&self.readings) {
            group.note(reading);
        }
        let is_still = |first: Measured| first.enabled == 0 && first.gap == 0;
        let is_any_still = self.groups.iter().any(|group| is_still(group.measured[0]));
        if self.phase == Phase::Starting || !is_any_still {
            self.clocks_ran_at = time;
        }
        // Their CPU has left and returned between their opening and the timer's.
        let are_dead = time > self.clocks_ran_at + LATE;
        let is_high = saturation::is_high(&self.groups);
        match (self.phase, &mut self.sampler) {
            (Phase::Starting, _) if is_high => {}
            (Phase::Starting, Some(sampler)) => {
                if sampler.period() != self.period {
                    sampler.set_period(self.period)?;
                    self.wanted_from = now();
                }
                self.phase = Phase::Running;
                self.totals.resume_at(time);
                emit(&self.totals);
            }
            _ => {
                group::withhold_restarted(&mut self.groups);
                self.totals.count_turns(time, self.period, rest);
                // Events that are on their way to another CPU have their clocks stopped.
                let is_frozen = self
                    .groups
                    .iter()
                    .any(|group| group.measured[0].enabled == 0);
                let blind = if is_frozen { u64::MAX } else { 0 };
                self.totals.add(time, blind, &self.groups);
                emit(&self.totals);
            }
        }
        let is_last = self.phase == Phase::Ending && time >= self.asked_to_end;
        if is_high || is_last || are_dead {
            self.stop();
        }
        Ok(())
    }

    /// Adds what the events have counted since the last record, wherever they are now.
    fn read_what_is_left(&mut self, emit: &mut impl FnMut(&Totals)) -> Result<()> {
        // The C driver's counts can jump when it moves its events, so those are left as a gap.
        let can_jump = self.groups.iter().any(|group| group.jumps_on_restart);
        if self.phase == Phase::Starting || can_jump {
            return Ok(());
        }
        let time = now();
        let span = time.saturating_sub(self.totals.time);
        for group in &mut self.groups {
            group.read(Duration::from_nanos(span))?;
        }
        let enabled = self
            .groups
            .iter()
            .map(|group| group.measured[0].enabled)
            .min();
        let blind = span.saturating_sub(enabled.unwrap_or(0));
        self.totals.add(time, blind, &self.groups);
        emit(&self.totals);
        Ok(())
    }

    /// Returns whether it has ended, but its last sample is from before it was asked to.
    pub(crate) fn ends_in_a_gap(&self) -> bool {
        self.totals.delivered > 0 && self.totals.time < self.asked_to_end
    }

    pub(crate) fn closing(&self, early: bool) -> Closing {
        Closing {
            stream: self.totals.stream,
            early,
            produced: self.totals.delivered + self.totals.lost,
            lost: self.totals.lost,
            initial_ring: self.ring,
            final_ring: self.ring,
        }
    }
}

impl Drop for SampledDomain {
    fn drop(&mut self) {
        self.stop();
    }
}
