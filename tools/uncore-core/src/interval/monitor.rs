// SPDX-License-Identifier: GPL-2.0

//! A live source, read as entries and as intervals.

mod assembler;
mod schedule;

use crate::entry::marks::Marks;
use crate::entry::notice::Notice;
use crate::entry::{Entry, Header, Losses, Source};
use crate::interval::Interval;
use crate::machine::topology::Topology;
use crate::plan::{Delivery, Plan, Request, Selection, SourceKind};
use crate::source::beside::Beside;
use crate::source::{now, Children, Counting, MarkFiles, Poll, Sampled, Tasks, Timer, Trace};
use anyhow::{bail, ensure, Result};
use assembler::Assembler;
use nix::poll::{ppoll, PollFd, PollFlags};
use schedule::{Schedule, CHECK_EVERY};
use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::Duration;
use uncore_hw::block::Block;
use uncore_os::workers::Mode;

const ENDED: &str = "the count has ended, so there is no further interval";

/// The longest that a batch waits in memory, and so the most that a kill can cost a recording.
const BATCH_EVERY: Duration = Duration::from_millis(100);

enum LiveSource {
    Sampled(Box<dyn Sampled + Send>),
    Polled(Box<Poll>, Schedule),
}

/// Stands in for an observer of the entries.
fn ignore(_: &Entry<'_>) -> Result<()> {
    Ok(())
}

/// Counts, and gives an [`Interval`] for each period.
///
/// Either call [`Monitor::wait`], or wait for [`Monitor::time_left`] and
/// [`Monitor::descriptor`] in a loop of your own and then call [`Monitor::advance`]. A reader that
/// wants the entries too calls [`Monitor::receive`] and [`Monitor::next_interval`] in its place.
pub struct Monitor {
    source: LiveSource,
    plan: Plan,
    beside: Beside,
    counting_of_tasks: Option<Counting>,
    assembler: Assembler,
    /// The kernel's samples have been ended, and polling is to take over.
    is_switching: bool,
    /// The current interval is the first since polling took over.
    has_switched: bool,
    /// The last samples have been asked for.
    is_ending: bool,
}

impl Monitor {
    /// Starts counting with the module's timers, which cost far less, or else by polling.
    pub fn start(topology: Topology, selection: &Selection, period: Duration) -> Result<Self> {
        selection.check(&topology)?;
        let mut plan = Plan::for_source(topology, selection, period, SourceKind::Poll)?;
        plan.source = plan.cheapest_source(&Request::new(period));
        Self::open(&plan)?.begun()
    }

    /// Starts counting by polling.
    pub fn polled(
        topology: Topology,
        selection: &Selection,
        period: Duration,
        mode: Mode,
    ) -> Result<Self> {
        Self::open(&Plan::polled(topology, selection, period, mode)?)?.begun()
    }

    fn begun(mut self) -> Result<Self> {
        self.begin(&mut ignore)?;
        Ok(self)
    }

    /// Opens the source of `plan`. [`Monitor::begin`] must follow.
    pub fn open(plan: &Plan) -> Result<Self> {
        match plan.source {
            SourceKind::Timer => return Ok(Self::over(plan, Timer::of_plan(plan, Vec::new())?)),
            SourceKind::Module => match Trace::of_plan(plan, Vec::new()) {
                Ok(trace) => return Ok(Self::over(plan, trace)),
                // Polling will say what is wrong, if it fails too.
                Err(_) if plan.delivery == Delivery::Intervals => {}
                Err(error) => return Err(error),
            },
            SourceKind::Poll => {}
        }
        let poll = Poll::of_plan(plan)?;
        let schedule = Schedule::new(plan.period, plan.delivery, poll.read_at(), now());
        Ok(Self::new(plan, LiveSource::Polled(poll.into(), schedule)))
    }

    /// Takes the samples of `plan` from a `source` of the caller's. [`Monitor::begin`] must follow.
    pub fn over(plan: &Plan, source: impl Sampled + Send + 'static) -> Self {
        Self::new(plan, LiveSource::Sampled(Box::new(source)))
    }

    fn new(plan: &Plan, source: LiveSource) -> Self {
        let is_polled = matches!(source, LiveSource::Polled(..));
        Self {
            source,
            plan: plan.clone(),
            beside: Beside::default(),
            counting_of_tasks: None,
            assembler: Assembler::new(is_polled || plan.delivery != Delivery::Batches),
            is_switching: false,
            has_switched: false,
            is_ending: false,
        }
    }

    /// Has the intervals say what tasks have read. That takes polling, or samples in batches.
    pub fn add_tasks(&mut self, tasks: Tasks) -> Result<()> {
        let counting = Counting::among_tasks(tasks.follower());
        match &mut self.source {
            LiveSource::Polled(poll, _) => poll.add_tasks(tasks)?,
            _ if self.plan.delivery == Delivery::Batches => {
                self.beside.add_tasks(tasks, self.plan.period);
            }
            _ => bail!("tasks are read with the other counters; use Monitor::polled"),
        }
        self.assembler.has_tasks = true;
        self.counting_of_tasks = Some(counting);
        Ok(())
    }

    /// Returns the way to count one program among its tasks, if it has them. That takes no counter.
    pub fn counting_of_tasks(&self) -> Option<Counting> {
        self.counting_of_tasks.clone()
    }

    /// Has the entries and the intervals include the marks of regions.
    pub fn add_marks(&mut self, marks: MarkFiles) {
        self.beside.marks = Some(marks);
    }

    /// Has the entries say what a command reads. It must be started next, by this thread.
    pub fn add_command(&mut self, children: Children) {
        self.beside.add_command(children, self.plan.period);
    }

    /// Closes the counters of a command that is to run again, and shows `observe` their last reading.
    pub fn end_command(
        &mut self,
        observe: &mut impl FnMut(&Entry<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.beside.end_command() {
            Some(counts) => self.assembler.take(Entry::Command(&counts), observe),
            None => Ok(()),
        }
    }

    /// Spares a reader of the entries alone the cost of intervals, where nothing else needs them.
    pub fn skip_intervals(&mut self) {
        self.assembler.is_idle = !self.assembler.is_live;
    }

    /// Has a polled monitor notice within a moment that other users have arrived. Otherwise the
    /// time for which they take the counters in their first period is a gap.
    pub fn watch_for_others(&mut self) {
        if let LiveSource::Polled(_, schedule) = &mut self.source {
            schedule.is_watchful = true;
        }
    }

    /// Waits until every domain has its baseline, and shows `observe` the entries up to there.
    pub fn begin(&mut self, observe: &mut impl FnMut(&Entry<'_>) -> Result<()>) -> Result<()> {
        loop {
            let count = self.count_entries()?;
            self.take_entries(count, observe)?;
            match &mut self.source {
                LiveSource::Sampled(source) if !source.has_begun() => source.wait()?,
                _ => return self.beside.begin(),
            }
        }
    }

    /// Returns how long it is until [`Monitor::advance`] is due, unless [`Monitor::descriptor`] will tell.
    pub fn time_left(&self) -> Option<Duration> {
        let for_source = match &self.source {
            LiveSource::Sampled(_) => self.is_switching.then_some(Duration::ZERO),
            LiveSource::Polled(poll, schedule) => {
                let due = schedule.due().min(poll.refresh_due());
                Some(Duration::from_nanos(due.saturating_sub(now())))
            }
        };
        let for_batch = (self.plan.delivery == Delivery::Batches).then_some(BATCH_EVERY);
        for_source.into_iter().chain(for_batch).min()
    }

    /// Returns what becomes readable when an interval may be ready.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.source {
            LiveSource::Sampled(source) => Some(source.as_fd()),
            LiveSource::Polled(..) => None,
        }
    }

    /// Returns how soon a caller of [`Monitor::read_now`] must read again, if events are taking
    /// turns. Our own turns would hide the waits for a newcomer.
    pub fn time_while_crowded(&self) -> Option<Duration> {
        let is_polled = matches!(self.source, LiveSource::Polled(..));
        (is_polled && self.assembler.intervals.takes_turns()).then_some(CHECK_EVERY)
    }

    /// Waits for the next interval.
    pub fn wait(&mut self) -> Result<&Interval> {
        while !self.advance()? {
            ensure!(!self.has_ended(), ENDED);
            let descriptors = self.descriptor().into_iter();
            let mut polled: Vec<_> = descriptors
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
                .collect();
            // A signal only makes us look early.
            let _ = ppoll(&mut polled, self.time_left().map(Into::into), None);
        }
        Ok(self.interval())
    }

    /// Moves to the next interval, and returns whether one was ready.
    pub fn advance(&mut self) -> Result<bool> {
        if self.next_interval()? {
            return Ok(true);
        }
        loop {
            self.receive(&mut ignore)?;
            let is_ready = self.next_interval()?;
            if is_ready || !self.is_ending || self.has_ended() {
                return Ok(is_ready);
            }
        }
    }

    /// Takes in what the source has for now, and shows `observe` each entry. Once the last samples
    /// have been asked for, it waits for some of them.
    pub fn receive(&mut self, observe: &mut impl FnMut(&Entry<'_>) -> Result<()>) -> Result<()> {
        match &mut self.source {
            LiveSource::Sampled(source) if self.is_ending && !source.has_ended() => {
                source.wait()?
            }
            LiveSource::Polled(..) if !self.is_ending => return self.poll(observe),
            _ => {}
        }
        // Counted first, so that the tasks and the marks precede every sample that is later.
        let count = self.count_entries()?;
        if !self.is_ending {
            self.beside
                .read(|entry| self.assembler.take(entry, observe))?;
        }
        self.take_entries(count, observe)
    }

    fn count_entries(&mut self) -> Result<usize> {
        match &mut self.source {
            LiveSource::Sampled(source) => source.receive(),
            LiveSource::Polled(poll, _) => Ok(poll.pending_entries()),
        }
    }

    fn take_entries(
        &mut self,
        count: usize,
        observe: &mut impl FnMut(&Entry<'_>) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..count {
            let entry = match &mut self.source {
                LiveSource::Sampled(source) => source.next_entry()?,
                LiveSource::Polled(poll, _) => poll.next_entry()?,
            };
            if let Some(entry) = entry {
                self.assembler.take(entry, observe)?;
            }
        }
        Ok(())
    }

    /// Does whatever is due for polled counters.
    fn poll(&mut self, observe: &mut impl FnMut(&Entry<'_>) -> Result<()>) -> Result<()> {
        let LiveSource::Polled(poll, schedule) = &mut self.source else {
            return Ok(());
        };
        let time = now();
        let ends_interval = schedule.is_reading_due(time);
        let is_check_due = !ends_interval && schedule.is_check_due(time);
        let is_within_interval =
            is_check_due && (self.assembler.intervals.takes_turns() || poll.has_waited()?);
        if ends_interval || is_within_interval {
            poll.read()?;
        } else if time >= poll.refresh_due() {
            poll.refresh()?;
        }
        if ends_interval {
            poll.note_lost(schedule.note_reading(now()));
            self.has_switched = std::mem::take(&mut self.is_switching);
        }

        let count = poll.pending_entries();
        self.beside
            .read(|entry| self.assembler.take(entry, observe))?;
        self.take_entries(count, observe)?;
        if is_within_interval {
            self.assembler.keep_reading();
        }
        if is_check_due {
            self.plan_check();
        }
        Ok(())
    }

    fn plan_check(&mut self) {
        if let LiveSource::Polled(_, schedule) = &mut self.source {
            schedule.plan_check(self.assembler.intervals.takes_turns(), now());
        }
    }

    /// Moves to the next interval that the entries so far complete, and returns whether there is one.
    #[inline]
    pub fn next_interval(&mut self) -> Result<bool> {
        let is_ready = self.assembler.advance();
        match self.source {
            LiveSource::Polled(..) if is_ready => self.plan_check(),
            LiveSource::Sampled(_) if self.plan.delivery == Delivery::Intervals => {
                if is_ready && !self.assembler.intervals.is_complete() && self.is_crowded() {
                    self.stop_sampling()?;
                } else if !is_ready && self.is_switching && !self.is_ending {
                    self.switch_to_polling()?;
                }
            }
            _ => {}
        }
        Ok(is_ready)
    }

    /// Returns whether other users have made a counter wait for long, or the two counters of a ratio
    /// take turns apart. Only polling keeps those together. The fabric has no ratios.
    fn is_crowded(&self) -> bool {
        let fabrics = [Block::Fabric, Block::Northbridge].map(Block::pmu_name);
        self.assembler.intervals.is_starved()
            || self.interval().events().any(|(counter, measured)| {
                measured.running < measured.enabled && !fabrics.contains(&counter.pmu.as_str())
            })
    }

    /// Ends the kernel's samples at once, so that a notice does not list our counters among others'.
    #[cold]
    fn stop_sampling(&mut self) -> Result<()> {
        self.is_switching = true;
        if let LiveSource::Sampled(source) = &mut self.source {
            source.end()?;
        }
        loop {
            match &mut self.source {
                LiveSource::Sampled(source) if !source.has_ended() => source.wait()?,
                _ => return Ok(()),
            }
            let count = self.count_entries()?;
            self.take_entries(count, &mut ignore)?;
        }
    }

    #[cold]
    fn switch_to_polling(&mut self) -> Result<()> {
        let (began, reached) = (self.interval().began, self.interval().end);
        self.plan.topology.rescan()?;
        let mut poll = Poll::of_plan(&self.plan)?;
        poll.continue_from(began, reached);
        let schedule = Schedule::new(self.plan.period, self.plan.delivery, reached, now());
        self.source = LiveSource::Polled(poll.into(), schedule);
        self.begin(&mut ignore)
    }

    /// Has the next [`Monitor::receive`] end the current interval, and returns whether it can. The
    /// kernel's timers cannot be hurried.
    pub fn hurry(&mut self) -> bool {
        let LiveSource::Polled(poll, schedule) = &mut self.source else {
            return false;
        };
        poll.ask_for_tasks();
        schedule.is_hurried = true;
        true
    }

    /// Ends the current interval at once, and moves to it. Only a polled monitor can.
    pub fn read_now(&mut self) -> Result<&Interval> {
        ensure!(!self.is_ending, ENDED);
        ensure!(
            self.hurry(),
            "the kernel's timers cannot be hurried; use Monitor::polled"
        );
        self.receive(&mut ignore)?;
        self.next_interval()?;
        Ok(self.interval())
    }

    /// Takes the last samples, after which [`Monitor::advance`] also gives the unfinished interval.
    pub fn end(&mut self) -> Result<()> {
        self.end_observed(&mut ignore)
    }

    /// Does the same, and shows `observe` the last tasks and marks.
    pub fn end_observed(
        &mut self,
        observe: &mut impl FnMut(&Entry<'_>) -> Result<()>,
    ) -> Result<()> {
        if std::mem::replace(&mut self.is_ending, true) {
            return Ok(());
        }
        self.beside.hurry();
        self.beside
            .read(|entry| self.assembler.take(entry, observe))?;
        match &mut self.source {
            LiveSource::Sampled(source) if source.has_ended() => Ok(()),
            LiveSource::Sampled(source) => source.end(),
            LiveSource::Polled(poll, schedule) => {
                std::thread::sleep(schedule.wait_for_last(poll.read_at(), now()));
                self.has_switched = std::mem::take(&mut self.is_switching);
                poll.end()
            }
        }
    }

    /// Returns whether the last entry has been taken in.
    pub fn has_ended(&self) -> bool {
        match &self.source {
            LiveSource::Sampled(source) => {
                source.has_ended() && (self.is_ending || !self.is_switching)
            }
            LiveSource::Polled(poll, _) => self.is_ending && poll.pending_entries() == 0,
        }
    }

    /// Returns the machine.
    pub fn topology(&self) -> &Topology {
        match &self.source {
            LiveSource::Sampled(_) => &self.plan.topology,
            LiveSource::Polled(poll, _) => poll.topology(),
        }
    }

    /// Returns what is being measured, and where.
    pub fn header(&self) -> &Header {
        self.assembler.intervals.header()
    }

    /// Returns when measuring began, on `CLOCK_MONOTONIC`.
    pub fn began(&self) -> u64 {
        self.assembler.intervals.began()
    }

    /// Returns the interval that was last reached.
    #[inline]
    pub fn interval(&self) -> &Interval {
        self.assembler.interval()
    }

    /// Returns why parts of that interval were not measured.
    pub fn notices(&self) -> BTreeSet<Notice> {
        let mut notices = self.assembler.notices();
        notices.extend(self.has_switched.then_some(Notice::Crowded));
        notices
    }

    /// Returns the marks of regions that were passed with that interval.
    pub fn marks(&self) -> &Marks {
        self.assembler.marks()
    }

    /// Returns what has not gone to plan so far.
    pub fn losses(&self) -> Losses {
        self.assembler.intervals.losses()
    }
}
