// SPDX-License-Identifier: GPL-2.0

//! One group of perf events, which is reopened when its domain returns.

pub(crate) mod saturation;

use crate::catalogue::counter::Counter;
use crate::entry::measured::Measured;
use crate::entry::notice::Notice;
use crate::machine::topology::{Instance, Topology};
use anyhow::{bail, Context, Result};
use nix::errno::Errno;
use perf_event::ReadFormat;
use saturation::Level;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;
use uncore_hw::baseline::UNKNOWN;
use uncore_os::perf::{builder, open_error, read_words};
use uncore_os::workers::OnCpu;

/// A group's counts, and its leader's times.
#[derive(Clone, Default)]
pub(crate) struct Reading {
    pub(crate) counts: Vec<u64>,
    pub(crate) enabled: u64,
    pub(crate) running: u64,
}

impl Reading {
    pub(crate) fn new(events: usize) -> Self {
        Self {
            counts: vec![0; events],
            ..Self::default()
        }
    }
}

/// Each is boxed, because workers move them several times for each reading.
pub(crate) type Groups = Vec<Box<Group>>;

/// Events that run together on one instance.
pub(crate) struct Group {
    pub(crate) instance: Instance,
    pub(crate) counters: Vec<Counter>,
    /// What each counter measured in the last interval.
    pub(crate) measured: Vec<Measured>,
    /// The leader first; empty while closed.
    events: Vec<perf_event::Counter>,
    /// `None` until the events have been enabled and read once.
    last: Option<Reading>,
    /// See [`crate::machine::trust::Trust::jumps_on_restart`].
    pub(crate) jumps_on_restart: bool,
    /// Its driver may never rewind its counters.
    can_stick: bool,
    level: Level,
    is_pinned: bool,
    /// Room for what the kernel gives and for a reading, so that reading allocates nothing.
    buffer: Vec<u64>,
    spare: Reading,
    refused: bool,
    /// A BPF map has its events, and keeps them open for a while after we have closed them.
    is_shared: bool,
    /// Opened while an interval was under way, so the next reading lacks its start.
    pub(crate) late: bool,
}

impl OnCpu for Box<Group> {
    fn cpu(&self) -> usize {
        self.instance.cpu
    }
}

impl Group {
    pub(crate) fn new(
        topology: &Topology,
        instance: Instance,
        counters: Vec<Counter>,
    ) -> Box<Self> {
        Box::new(Self {
            jumps_on_restart: topology.trust.jumps_on_restart(&instance.pmu),
            can_stick: topology.trust.lets_counters_stick(&instance.pmu),
            level: Level::default(),
            is_pinned: topology.pins(instance.pmu.block),
            buffer: vec![0; 3 + 2 * counters.len()],
            spare: Reading::default(),
            instance,
            measured: vec![Measured::default(); counters.len()],
            counters,
            events: Vec::new(),
            last: None,
            refused: false,
            is_shared: false,
            late: false,
        })
    }

    /// If `instance` is this group's as the machine is now, takes its place and returns `true`.
    pub(crate) fn follow(&mut self, instance: &Instance) -> bool {
        // A driver can have a second PMU for the same channel, so the name does not tell.
        let is_ours = self.instance.pmu.block == instance.pmu.block
            && self.instance.domain == instance.domain
            && self.instance.scope == instance.scope;
        if is_ours {
            self.instance = instance.clone();
        }
        is_ours
    }

    /// Returns the events for a BPF map, the leader first.
    pub(crate) fn share(&mut self) -> Vec<RawFd> {
        self.is_shared = true;
        self.events.iter().map(AsRawFd::as_raw_fd).collect()
    }

    /// Returns perf's id for its leader, if it is open.
    pub(crate) fn id(&self) -> Option<u64> {
        self.events.first().map(perf_event::Counter::id)
    }

    /// Returns whether it waits for its domain.
    pub(crate) fn is_waiting(&self) -> bool {
        self.events.is_empty() && !self.refused
    }

    /// Returns whether this group, on another PMU, measures any of what `counters` would.
    pub(crate) fn overlaps(&self, counters: &[Counter]) -> bool {
        let is_twin = |old: &Counter, new: &Counter| {
            old.pmu != new.pmu && old.scope == new.scope && old.measures == new.measures
        };
        counters
            .iter()
            .any(|new| self.counters.iter().any(|old| is_twin(old, new)))
    }

    /// Opens the events, unless they are open. [`Group::enable`] must follow.
    pub(crate) fn open(&mut self) -> Result<Option<Notice>> {
        if !self.is_waiting() {
            return Ok(None);
        }
        self.open_as(self.is_pinned)
    }

    fn open_as(&mut self, is_pinned: bool) -> Result<Option<Notice>> {
        let Err(error) = self.open_events(is_pinned) else {
            return Ok(None);
        };
        self.close();
        match error.raw_os_error().map(Errno::from_raw) {
            // ENOENT is a PMU that has gone, with its driver, while none of our events held it.
            Some(Errno::ENODEV | Errno::ENOENT) => {}
            Some(Errno::EINVAL) => self.refused = true,
            _ => bail!(open_error(error, &self.instance.pmu.name)),
        }
        Ok(Some(self.why_closed()))
    }

    fn open_events(&mut self, is_pinned: bool) -> io::Result<()> {
        let times = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
        let is_alone = self.counters.len() == 1;
        for counter in &self.counters {
            let mut builder = builder(self.instance.pmu.id, counter.config, self.instance.cpu);
            builder.read_format(times | ReadFormat::GROUP | ReadFormat::ID);
            let event = match self.events.first_mut() {
                Some(leader) => builder.enabled(true).build_with_group(leader)?,
                None => builder.pinned(is_pinned).enabled(is_alone).build()?,
            };
            self.events.push(event);
        }
        Ok(())
    }

    /// Starts events that have not been read yet.
    pub(crate) fn enable(&mut self) -> Result<Option<Notice>> {
        if self.last.is_some() {
            return Ok(None);
        }
        self.enable_leader()?;
        // perf gives up on pinned events that find no counter, but flexible ones wait for one.
        if self.is_pinned && self.reading()?.is_none() {
            self.close();
            self.open_as(false)?;
            self.enable_leader()?;
        }
        Ok(None)
    }

    /// An event whose CPU has left since it was opened can be enabled, but then seems to wait for a
    /// counter for ever. A group shows that by being broken up, and is closed. A single event would
    /// not, so it is opened enabled.
    fn enable_leader(&mut self) -> Result<()> {
        let [leader, _, ..] = &mut self.events[..] else {
            return Ok(());
        };
        leader.enable().context("cannot enable an event")?;
        let words = read_words(leader, &mut self.buffer).context("cannot read an event")?;
        if words.first() == Some(&1) {
            self.close();
        }
        Ok(())
    }

    /// Takes the first reading as zero, since it can include whatever the register held before.
    /// Enabling one group restarts the others, so all must be enabled first.
    pub(crate) fn take_baseline(&mut self) -> Result<Option<Notice>> {
        if self.last.is_none() && !self.events.is_empty() {
            match self.reading()? {
                Some(baseline) => self.note(&baseline),
                None => self.close(),
            }
        }
        Ok(None)
    }

    /// Returns whether perf has restarted the events in the last interval, as far as that shows.
    fn has_restarted(&self) -> bool {
        self.measured
            .iter()
            .any(|measured| measured.running < measured.enabled || (measured.count as i64) < 0)
    }

    /// Has the next reading be the baseline.
    pub(crate) fn forget_baseline(&mut self) {
        self.last = None;
    }

    /// Notes what was counted between the last reading and `now`.
    pub(crate) fn note(&mut self, now: &Reading) {
        let last = self.last.get_or_insert_with(|| now.clone());
        let enabled = now.enabled.saturating_sub(last.enabled);
        let running = now.running.saturating_sub(last.running);
        last.enabled = now.enabled;
        last.running = now.running;
        let counts = last.counts.iter_mut().zip(&now.counts);
        for (measured, (last, &now)) in self.measured.iter_mut().zip(counts) {
            *measured = Measured {
                count: now.wrapping_sub(std::mem::replace(last, now)),
                enabled,
                running,
                gap: 0,
            };
        }
        // The module's word for a saturated counter. The C driver's jumps are withheld elsewhere.
        if !self.jumps_on_restart && self.measured.iter().any(|step| step.count >= UNKNOWN) {
            self.measured
                .fill(Measured::nothing(Duration::from_nanos(enabled)));
        }
        if self.can_stick {
            self.level = self.level.after(&now.counts);
            if saturation::is_stuck(&now.counts) {
                self.measured
                    .fill(Measured::nothing(Duration::from_nanos(enabled)));
            }
        }
    }

    /// Has the kernel bring its totals up to date, so that no register overflows unseen.
    pub(crate) fn refresh(&mut self) -> Result<Option<Notice>> {
        self.reading().map(|_| None)
    }

    /// Returns whether the events have waited for a counter since the last reading.
    pub(crate) fn has_waited_since(&mut self) -> Result<bool> {
        let waited = |reading: &Reading| reading.enabled.saturating_sub(reading.running);
        let Some(before) = self.last.as_ref().map(waited) else {
            return Ok(false);
        };
        Ok(self.reading()?.is_none_or(|now| waited(&now) > before))
    }

    /// Notes what was counted since the last call, which was `span` ago.
    pub(crate) fn read(&mut self, span: Duration) -> Result<Option<Notice>> {
        self.read_or_take(span, None)
    }

    /// Does the same, but takes a reading that has just been `fetched` in place of its own.
    pub(crate) fn read_or_take(
        &mut self,
        span: Duration,
        fetched: Option<&Reading>,
    ) -> Result<Option<Notice>> {
        let Some(before) = self.last.as_ref().map(|last| last.enabled) else {
            self.measured.fill(Measured::nothing(span));
            return Ok(Some(self.why_closed()));
        };
        if let Some(now) = fetched {
            self.note(now);
        } else if let Some(now) = self.reading()? {
            self.note(&now);
            self.spare = now;
        } else {
            self.measured.fill(Measured::nothing(span));
            self.close();
            let pmu = self.instance.pmu.block.pmu_name();
            return Ok(Some(Notice::Busy(pmu.into())));
        }
        let clock = self.last.as_ref().map_or(before, |last| last.enabled);
        let enabled = clock.saturating_sub(before);
        let shortfall = (span.as_nanos() as u64).saturating_sub(enabled);
        // The clock stops for good when the domain's last CPU leaves. A small shortfall is jitter.
        let has_stopped = shortfall > enabled / 100
            && self.reading()?.is_some_and(|again| again.enabled == clock);
        if std::mem::take(&mut self.late) || has_stopped {
            for measured in &mut self.measured {
                measured.gap += shortfall;
            }
        }
        if has_stopped {
            // The events may have moved from CPU to CPU before the last one left.
            if self.jumps_on_restart {
                self.measured.fill(Measured::nothing(span));
            }
            self.close();
            return Ok(Some(self.why_closed()));
        }
        Ok(None)
    }

    /// Returns `None` if the events are pinned, and older pinned ones have taken their counters.
    ///
    /// perf breaks up a group whose CPU leaves; the members then have to be read one by one.
    fn reading(&mut self) -> Result<Option<Reading>> {
        let mut reading = std::mem::take(&mut self.spare);
        reading.counts.clear();
        while let Some(event) = self.events.get(reading.counts.len()) {
            let name = &self.instance.pmu.name;
            let words = read_words(event, &mut self.buffer);
            let (enabled, running, counts) =
                match words.with_context(|| format!("cannot read {name}"))? {
                    [] => return Ok(None),
                    [_, enabled, running, counts @ ..] => (*enabled, *running, counts),
                    _ => bail!("{name} gave a short reading"),
                };
            if reading.counts.is_empty() {
                reading.enabled = enabled;
                reading.running = running;
            }
            reading.counts.extend(counts.iter().step_by(2));
        }
        Ok(Some(reading))
    }

    /// Closes the events, and frees their counters at once.
    pub(crate) fn close(&mut self) {
        let is_shared = std::mem::take(&mut self.is_shared);
        if let Some(leader) = self.events.first_mut().filter(|_| is_shared) {
            // If this fails, the counters are freed a little later.
            let _ = leader.disable_group();
        }
        self.events.clear();
        self.last = None;
    }

    fn why_closed(&self) -> Notice {
        if self.refused {
            Notice::Refused(self.instance.pmu.block.pmu_name().into())
        } else {
            Notice::Offline(self.instance.domain.socket())
        }
    }
}

/// Withholds the last counts of each memory controller on which the C driver has restarted events.
pub(crate) fn withhold_restarted(groups: &mut [Box<Group>]) {
    let is_exposed = |group: &Group| group.jumps_on_restart && !group.is_waiting();
    let restarted = groups
        .iter()
        .filter(|group| is_exposed(group) && group.has_restarted());
    let restarted = BTreeSet::from_iter(restarted.map(|group| group.instance.pmu.id));
    if restarted.is_empty() {
        return;
    }
    for group in groups.iter_mut().filter(|group| is_exposed(group)) {
        if restarted.contains(&group.instance.pmu.id) {
            for measured in &mut group.measured {
                measured.count = 0;
                measured.running = 0;
            }
        }
    }
}
