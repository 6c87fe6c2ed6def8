// SPDX-License-Identifier: GPL-2.0

//! Reading perf events with system calls, through hotplug. It works on any kernel.

mod batch;
mod moves;

use super::group::{self, saturation, Group, Groups};
use super::header::now;
use super::sampled::NO_EVENTS;
use super::tasks::Tasks;
use crate::entry::measured::Measured;
use crate::entry::notice::Notice;
use crate::entry::task_reads::TaskReads;
use crate::entry::{Entry, Header, Sample, Source};
use crate::machine::topology::Topology;
use crate::plan::{Delivery, EventList, Plan, Selection};
use anyhow::{ensure, Result};
use batch::Batch;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;
use uncore_os::bpf;
use uncore_os::cpus::{CpuLists, Cpus, ONLINE};
use uncore_os::perf::reserve_descriptors;
use uncore_os::workers::{Mode, Workers};

/// No counter takes less than twice this to overflow.
const SAFE_UNREAD: Duration = Duration::from_secs(600);

/// The longest time between readings of the tasks, for a reader that asks when it wants them.
const READ_TASKS_UNASKED: u64 = 20_000_000_000;

/// The least time between looks for new domains, while the known ones are in place.
const LIST_CPUS_EVERY: u64 = 50_000_000;

/// The stream that marks the readings of a machine with no uncore counters. It has none itself.
const CLOCK: u32 = u32::MAX;

/// One group's running totals. Its stream stays open, and is blind, while its events are closed.
#[derive(Default)]
struct GroupTotals {
    enabled: u64,
    blind: u64,
    lost: u64,
    counts: Vec<u64>,
    /// Empty until a counter has had to wait.
    waited: Vec<u64>,
}

impl GroupTotals {
    fn add(&mut self, measured: &[Measured]) {
        let first = measured.first().copied().unwrap_or_default();
        self.enabled = self.enabled.wrapping_add(first.enabled);
        self.blind = self.blind.wrapping_add(first.gap);
        for (count, more) in self.counts.iter_mut().zip(measured) {
            *count = count.wrapping_add(more.count);
        }
        // A group's events wait together.
        if first.waited() > 0 {
            self.waited.resize(self.counts.len(), 0);
            for waited in &mut self.waited {
                *waited = waited.wrapping_add(first.waited());
            }
        }
    }
}

/// An entry that has not been given yet. Streams are numbered as their groups are.
enum Pending {
    Header,
    Opened(usize),
    Sample(usize),
    ClockOpened,
    ClockRead,
    Notice(Box<Notice>),
    Tasks(Box<TaskReads>),
    End,
}

/// Counters that are read when [`Poll::read`] is called. They are closed on drop.
pub struct Poll {
    topology: Topology,
    event_list: EventList,
    header: Header,
    workers: Workers,
    groups: Groups,
    /// The cheaper way to read them, where it can be had, and the layout that it was last tried for.
    batch: Option<Batch>,
    wants_batch: bool,
    batch_layout: Vec<(Option<u64>, usize)>,
    streams: Vec<GroupTotals>,
    has_clock: bool,
    tasks: Option<Tasks>,
    /// The time of the last reading with tasks, and that from which the next has them.
    tasks_read_at: u64,
    tasks_due: u64,
    is_on_demand: bool,
    online: Cpus,
    listed_at: u64,
    lists: CpuLists,
    /// The time of the last reading.
    read_at: u64,
    /// The time of the last reading or refresh, and the longest wait for one since that reading.
    refreshed_at: u64,
    longest_unread: u64,
    pending: VecDeque<Pending>,
    /// The latest entry.
    given: Pending,
}

impl Poll {
    /// Opens and starts the counters. `period` is only noted in the header.
    pub fn start(
        topology: Topology,
        selection: &Selection,
        period: Duration,
        mode: Mode,
    ) -> Result<Self> {
        Self::of_plan(&Plan::polled(topology, selection, period, mode)?)
    }

    pub(crate) fn of_plan(plan: &Plan) -> Result<Self> {
        let (topology, event_list) = (plan.topology.clone(), plan.events.clone());
        let mut poll = Self {
            online: topology.online()?,
            listed_at: 0,
            lists: CpuLists::default(),
            header: plan.header()?,
            topology,
            event_list,
            workers: Workers::new(plan.mode.unwrap_or_default()),
            groups: Vec::new(),
            batch: None,
            // Totals are read too seldom to repay loading the programs.
            wants_batch: plan.mode.is_none()
                && plan.delivery != Delivery::Totals
                && bpf::is_within_reach(),
            batch_layout: Vec::new(),
            streams: Vec::new(),
            has_clock: false,
            tasks: None,
            tasks_read_at: 0,
            tasks_due: 0,
            is_on_demand: plan.delivery == Delivery::OnDemand,
            read_at: 0,
            refreshed_at: now(),
            longest_unread: 0,
            pending: [Pending::Header].into(),
            given: Pending::Header,
        };
        poll.open(true)?;
        ensure!(
            !poll.groups.is_empty() || !poll.topology.has_counters(),
            NO_EVENTS
        );
        poll.header.source = "poll".into();
        poll.header.origin_ns = poll.read_at;
        poll.header.began_ns = Some(poll.read_at);
        poll.header.streams = poll.groups.len() as u32;
        poll.header.is_synchronous = true;
        if poll.groups.is_empty() {
            poll.header.streams = 1;
            poll.pending
                .extend([Pending::ClockOpened, Pending::ClockRead]);
            poll.has_clock = true;
        }
        Ok(poll)
    }

    /// Has each reading include what tasks have read from now on.
    pub fn add_tasks(&mut self, mut tasks: Tasks) -> Result<()> {
        tasks.read()?;
        self.tasks = Some(tasks);
        self.tasks_read_at = self.read_at;
        Ok(())
    }

    /// Has the next reading include the tasks. For [`Delivery::OnDemand`], not every one does.
    pub(crate) fn ask_for_tasks(&mut self) {
        self.tasks_due = 0;
    }

    /// Has a source that has given no entry yet carry on a count that `began` earlier and has
    /// `reached` this time. What lies between shows as a gap.
    pub(crate) fn continue_from(&mut self, began: u64, reached: u64) {
        self.header.origin_ns = reached;
        self.header.began_ns = Some(began);
        self.read_at = reached;
        self.groups.iter_mut().for_each(|group| group.late = true);
    }

    /// Returns the time of the last reading, which at first is the baseline.
    pub(crate) fn read_at(&self) -> u64 {
        self.read_at
    }

    /// Notes that so many readings were due and not taken.
    pub(crate) fn note_lost(&mut self, readings: u64) {
        for stream in &mut self.streams {
            stream.lost += readings;
        }
    }

    /// Returns how many entries have not been given yet.
    pub(crate) fn pending_entries(&self) -> usize {
        self.pending.len()
    }

    /// Returns the machine as it was last seen.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// How often the counters must be read or refreshed. An old kernel lets them overflow otherwise.
    pub const REFRESH_EVERY: Duration = Duration::from_secs(60);

    /// Returns the time by which [`Poll::read`] or [`Poll::refresh`] is due.
    pub fn refresh_due(&self) -> u64 {
        self.refreshed_at + Self::REFRESH_EVERY.as_nanos() as u64
    }

    /// Keeps the counters from overflowing, and ends no interval.
    pub fn refresh(&mut self) -> Result<()> {
        self.note_refresh(now());
        self.workers
            .for_each(&mut self.groups, |group| group.refresh())?;
        Ok(())
    }

    /// Returns whether one group on each kind of PMU shows a wait since the last reading.
    pub(crate) fn has_waited(&mut self) -> Result<bool> {
        let mut seen = Vec::new();
        // perf takes a counter from the group that it scheduled last.
        for group in self.groups.iter_mut().rev() {
            if !seen.contains(&group.instance.pmu.block) {
                seen.push(group.instance.pmu.block);
                if group.has_waited_since()? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn note_refresh(&mut self, time: u64) {
        let unread = time.saturating_sub(std::mem::replace(&mut self.refreshed_at, time));
        self.longest_unread = self.longest_unread.max(unread);
    }

    /// Reads every counter, and picks up domains that have come online. The entries of the last
    /// reading must all have been taken.
    pub fn read(&mut self) -> Result<()> {
        let time = now().max(self.read_at + 1);
        let span = Duration::from_nanos(time - std::mem::replace(&mut self.read_at, time));
        let mut notices = BTreeSet::new();
        let are_in_place = self.read_groups(span, &mut notices)?;
        self.read_tasks(time)?;
        let have_cpus_changed = self.have_cpus_changed(time, are_in_place)?;
        let has_moved = (!are_in_place || have_cpus_changed)
            && moves::note(
                &mut self.groups,
                &self.topology,
                &mut self.lists,
                span,
                &mut notices,
            );
        group::withhold_restarted(&mut self.groups);
        self.note_refresh(time);
        let unread = Duration::from_nanos(std::mem::take(&mut self.longest_unread));
        if unread > SAFE_UNREAD && self.topology.trust.lets_counters_overflow() {
            notices.insert(Notice::Unread);
            for group in &mut self.groups {
                group.measured.fill(Measured::nothing(span));
            }
        }
        let cleared = saturation::clear_where_high(&mut self.groups);
        notices.extend(cleared.into_iter().map(Notice::Reopened));
        for (index, group) in self.groups.iter().enumerate() {
            self.streams[index].add(&group.measured);
            self.pending.push_back(Pending::Sample(index));
        }
        self.pending
            .extend(self.has_clock.then_some(Pending::ClockRead));
        for notice in notices {
            self.pending.push_back(Pending::Notice(notice.into()));
        }

        if has_moved || have_cpus_changed || self.groups.iter().any(|group| group.is_waiting()) {
            self.ask_for_tasks();
            self.topology.rescan()?;
            self.open(false)?;
        }
        Ok(())
    }

    /// Returns whether CPUs have come or gone since the last look.
    fn have_cpus_changed(&mut self, time: u64, are_groups_in_place: bool) -> Result<bool> {
        if are_groups_in_place && time < self.listed_at + LIST_CPUS_EVERY {
            return Ok(false);
        }
        self.listed_at = time;
        let online = self.lists.read(&self.topology.sysfs, ONLINE)?;
        let have_changed = *online != self.online;
        if have_changed {
            self.online.clone_from(online);
        }
        Ok(have_changed)
    }

    /// Reads every group, and returns whether that has shown each to be still on its CPU.
    fn read_groups(&mut self, span: Duration, notices: &mut BTreeSet<Notice>) -> Result<bool> {
        let Some(batch) = &mut self.batch else {
            let read = move |group: &mut Box<Group>| group.read(span);
            notices.extend(self.workers.for_each(&mut self.groups, read)?);
            return Ok(false);
        };
        let mut are_in_place = true;
        for (group, fetched) in self.groups.iter_mut().zip(batch.fetch()?) {
            if let Some(notice) = group.read_or_take(span, fetched)? {
                notices.insert(notice);
            }
            are_in_place &= fetched.is_some() && !group.is_waiting();
        }
        Ok(are_in_place)
    }

    /// Reads the tasks for the reading at `time`, if they are due. That interrupts every CPU.
    fn read_tasks(&mut self, time: u64) -> Result<()> {
        let Some(tasks) = &mut self.tasks else {
            return Ok(());
        };
        if time < self.tasks_due {
            tasks.keep_up();
            return Ok(());
        }
        if self.is_on_demand && tasks.can_wait() {
            self.tasks_due = time + READ_TASKS_UNASKED;
        }
        // They are read a moment after the counters, and stand for the same span.
        let span = time - std::mem::replace(&mut self.tasks_read_at, time);
        let mut reads = tasks.read()?;
        let covered = u128::from(span) * u128::from(reads.covered) / u128::from(reads.span.max(1));
        reads.covered = covered as u64;
        reads.time = time;
        reads.span = span;
        self.pending.push_back(Pending::Tasks(reads.into()));
        Ok(())
    }

    fn renew_batch(&mut self) {
        let layout = batch::layout(&self.groups);
        if self.wants_batch && layout != self.batch_layout {
            self.batch_layout = layout;
            self.batch = None;
            // Without it, the counts are the same.
            self.batch = Batch::new(&mut self.groups).ok();
        }
    }

    /// Reads every counter for the last time.
    pub fn end(&mut self) -> Result<()> {
        self.ask_for_tasks();
        self.read()?;
        self.pending.push_back(Pending::End);
        Ok(())
    }

    /// Brings the groups into line with the machine, and starts those that are closed.
    fn open(&mut self, is_first: bool) -> Result<()> {
        for instance in &self.topology.instances {
            let mut is_known = false;
            for group in &mut self.groups {
                is_known |= group.follow(instance);
            }
            if is_known {
                continue;
            }
            for counters in self.event_list.groups(&self.topology, instance) {
                // A late node's controllers appear after its fabric, which already counts for them.
                if self.groups.iter().any(|group| group.overlaps(&counters)) {
                    continue;
                }
                let index = self.groups.len();
                self.pending
                    .extend([Pending::Opened(index), Pending::Sample(index)]);
                self.streams.push(GroupTotals {
                    counts: vec![0; counters.len()],
                    ..GroupTotals::default()
                });
                let group = Group::new(&self.topology, instance.clone(), counters);
                self.groups.push(group);
            }
        }

        let mut events = 0;
        for group in self.groups.iter_mut().filter(|group| group.is_waiting()) {
            group.late = !is_first;
            events += group.counters.len();
        }
        reserve_descriptors(events)?;
        self.workers
            .for_each(&mut self.groups, |group| group.open())?;
        self.workers
            .for_each(&mut self.groups, |group| group.enable())?;
        self.renew_batch();
        if is_first {
            // Spans end as a reading begins, so the first starts as the baseline's does.
            self.read_at = now();
        }
        self.workers
            .for_each(&mut self.groups, |group| group.take_baseline())?;
        // A register can be nearly full from an earlier user.
        if saturation::clear_where_high(&mut self.groups).is_empty() {
            return Ok(());
        } else if is_first {
            self.groups
                .iter_mut()
                .for_each(|group| group.forget_baseline());
        }
        self.open(is_first)
    }
}

impl Source for Poll {
    #[inline]
    fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        let Some(next) = self.pending.pop_front() else {
            return Ok(None);
        };
        self.given = next;
        Ok(Some(match self.given {
            Pending::Header => Entry::Header(&self.header),
            Pending::Opened(index) => Entry::Opened(index as u32, &self.groups[index].counters),
            Pending::Sample(index) => {
                let stream = &self.streams[index];
                Entry::Sample(Sample {
                    enabled: stream.enabled,
                    blind: stream.blind,
                    lost: stream.lost,
                    waited: &stream.waited,
                    ..Sample::new(index as u32, self.read_at, &stream.counts)
                })
            }
            Pending::ClockOpened => Entry::Opened(CLOCK, &[]),
            Pending::ClockRead => Entry::Sample(Sample::new(CLOCK, self.read_at, &[])),
            Pending::Notice(ref notice) => Entry::Notice(notice),
            Pending::Tasks(ref reads) => Entry::Tasks(reads),
            Pending::End => Entry::End,
        }))
    }

    fn is_live(&self) -> bool {
        true
    }
}

impl Drop for Poll {
    fn drop(&mut self) {
        // If this fails, dropping the groups still closes them.
        let _ = self.workers.for_each(&mut self.groups, |group| {
            group.close();
            Ok(None::<()>)
        });
    }
}
