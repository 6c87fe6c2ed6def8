// SPDX-License-Identifier: GPL-2.0

//! Putting the samples of all domains together into intervals.
//!
//! Domains sample on one schedule but with timers of their own, and any can be late, back off or
//! lose samples. An interval ends at the first period by which each has sampled again. Nothing is
//! interpolated, so the intervals add up to the totals exactly.

mod queue;

use super::file::{Closing, Entry, Header, Reader};
use super::lane_map::LaneMap;
use crate::plan::Probe;
use crate::sample::{Measured, Sample};
use anyhow::{bail, ensure, Result};
use queue::Queue;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

/// Far beyond any machine. They keep a hostile file from taking all memory.
const MOST_LANES: usize = 1024;
const MOST_PROBES: usize = 16 * 1024;
const MOST_SOCKETS: usize = 64;
/// The words of samples that may wait for a silent domain before they are summed.
const MOST_WAITING: usize = 1 << 21;

/// What did not go to plan in the part of a recording that has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Losses {
    /// The samples in the file, over all domains.
    pub delivered: u64,
    /// Those that did not fit in the kernel's rings.
    pub lost: u64,
    /// Those taken, by the kernel's count; known only for lanes that are closed.
    pub produced: u64,
    /// Those taken while the sampler had backed off.
    pub slowed: u64,
    /// The lanes that ended before the recording did.
    pub interrupted_lanes: u64,
    /// The bytes of the closed lanes' rings, at first and at last.
    pub initial_rings: u64,
    pub final_rings: u64,
}

impl Losses {
    #[inline]
    pub fn note(&mut self, entry: &Entry) {
        let add = |total: &mut u64, more: u64| *total = total.saturating_add(more);
        match entry {
            Entry::Step(step) => {
                add(&mut self.delivered, 1);
                add(&mut self.lost, step.lost);
                add(&mut self.slowed, (step.doublings > 0).into());
            }
            Entry::Closed(closing) => {
                add(&mut self.produced, closing.produced);
                add(&mut self.interrupted_lanes, closing.early.into());
                add(&mut self.initial_rings, closing.initial_ring);
                add(&mut self.final_rings, closing.final_ring);
            }
            _ => {}
        }
    }
}

/// What each of [`Timeline::probes`] measured between two times on `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, Default)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
    pub measured: Vec<Measured>,
}

impl Interval {
    #[inline]
    pub fn span(&self) -> Duration {
        Duration::from_nanos(self.end.saturating_sub(self.start))
    }
}

#[derive(Default)]
struct Lane {
    /// Where its counters are in [`Timeline::probes`].
    probes: Vec<usize>,
    waiting: Queue,
    /// The times of its last sample read, and of its last that is in an interval.
    read_until: Option<u64>,
    used_until: u64,
    closing: Option<Closing>,
    /// It began after the recording did, and has not yet been in an interval.
    is_late: bool,
}

impl Lane {
    /// Moves its first step into `measured`, by means of `put`.
    #[inline(always)]
    fn take_step(&mut self, measured: &mut [Measured], put: impl Fn(&mut Measured, Measured)) {
        let (head, counts, waited) = self.waiting.pop();
        let enabled = head.nanoseconds.saturating_sub(head.blind);
        let measure = |count, waited| Measured {
            count,
            enabled,
            running: enabled.saturating_sub(waited),
            gap: head.blind,
        };
        let counters = self.probes.iter().zip(counts);
        if waited.is_empty() {
            counters.for_each(|(&place, &count)| put(&mut measured[place], measure(count, 0)));
        } else {
            let waited = waited.iter().copied().chain(std::iter::repeat(0));
            for ((&place, &count), waited) in counters.zip(waited) {
                put(&mut measured[place], measure(count, waited));
            }
        }
        self.used_until = head.time;
    }

    #[inline]
    fn last_waiting(&self) -> Option<u64> {
        self.waiting.heads().last().map(|head| head.time)
    }
}

/// A recording, read as intervals.
pub struct Timeline<R> {
    reader: Reader<R>,
    /// The latest entry, whose room the next one takes over.
    entry: Entry,
    header: Header,
    probes: Vec<Arc<Probe>>,
    places: BTreeMap<Arc<Probe>, usize>,
    sockets: BTreeSet<u32>,
    lanes: LaneMap<Lane>,
    /// Whether each probe is in exactly one lane; unknown once lanes have come or gone.
    is_partitioned: Option<bool>,
    lanes_opened: u64,
    /// The time of the first sample.
    began: Option<u64>,
    interval: Interval,
    losses: Losses,
    exhausted: bool,
    complete: bool,
}

impl<R: Read> Timeline<R> {
    pub fn new(input: R) -> Result<Self> {
        let mut reader = Reader::new(input)?;
        let header = match reader.entry()? {
            Some(Entry::Header(header)) if header.period_ns > 0 => *header,
            None => bail!("it was cut short before its first record; record again"),
            Some(_) => bail!(reader.damaged()),
        };
        Ok(Self {
            reader,
            entry: Entry::End,
            header,
            probes: Vec::new(),
            places: BTreeMap::new(),
            sockets: BTreeSet::new(),
            lanes: LaneMap::default(),
            is_partitioned: None,
            lanes_opened: 0,
            began: None,
            interval: Interval::default(),
            losses: Losses::default(),
            exhausted: false,
            complete: false,
        })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Returns the events met so far. The list only grows.
    pub fn probes(&self) -> &[Arc<Probe>] {
        &self.probes
    }

    /// Returns the interval that [`Timeline::advance`] last reached.
    pub fn interval(&self) -> &Interval {
        &self.interval
    }

    /// Returns the time of the first sample, from which reports count.
    pub fn began(&self) -> u64 {
        self.began.unwrap_or(self.header.origin_ns)
    }

    pub fn losses(&self) -> Losses {
        self.losses
    }

    /// Returns whether the end record has been read; if not at the end, the file was cut short.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Returns the current interval in the form that metrics are worked out from.
    pub fn sample(&self) -> Sample {
        let measured = self.interval.measured.iter().copied();
        Sample {
            time: Duration::from_nanos(self.interval.end.saturating_sub(self.began())),
            span: self.interval.span(),
            events: self.probes.iter().cloned().zip(measured).collect(),
        }
    }

    /// Moves to the next interval, and returns whether there was one.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some(period) = self.boundary() {
                self.take(period);
                return Ok(true);
            }
            if self.exhausted {
                return Ok(false);
            }
            // A silent lane is still counting, and the interval lasts until its next sample.
            let weights = self.lanes.values().map(|lane| lane.waiting.weight());
            if weights.sum::<usize>() > MOST_WAITING {
                self.lanes.values_mut().for_each(|lane| lane.waiting.sum());
            }
            // Looking for a boundary visits every lane, so do it only once for that many entries.
            for _ in 0..self.lanes.len().max(1) {
                if !self.exhausted {
                    self.read()?;
                }
            }
        }
    }

    fn period_of(&self, time: u64) -> u64 {
        time.saturating_sub(self.header.origin_ns) / self.header.period_ns
    }

    /// Returns the period with which the next interval ends, if enough has been read to know.
    fn boundary(&self) -> Option<u64> {
        if !self.exhausted && self.lanes_opened < self.header.lanes.into() {
            return None;
        }
        let (mut needed, mut known) = (None, u64::MAX);
        for lane in self.lanes.values() {
            // A sliver of a period would make a false peak, so it joins what follows.
            let enough = lane.used_until.saturating_add(self.header.period_ns / 2);
            let last = lane.last_waiting();
            let slivers = lane.waiting.leading(|time| time < enough);
            let first = lane.waiting.heads().get(slivers).map(|head| head.time);
            needed = needed.max(first.or(last));
            if lane.closing.is_none() && !self.exhausted {
                known = known.min(first.and(last)?);
            }
        }
        let mut period = self.period_of(needed?);
        // The lanes take their last samples one after another. What is left of the others once
        // one has ended joins its last interval, rather than show it as missing.
        let ends = |lane: &Lane| {
            let last = || lane.last_waiting().map_or(0, |time| self.period_of(time));
            lane.closing.is_some_and(|closing| !closing.early) && last() <= period
        };
        if self.lanes.values().any(ends) {
            period = u64::MAX;
        }
        (known == u64::MAX || self.period_of(known) > period).then_some(period)
    }

    fn take(&mut self, period: u64) {
        let offset = period
            .saturating_add(1)
            .saturating_mul(self.header.period_ns);
        let last = self.header.origin_ns.saturating_add(offset - 1);
        let start = self.interval.end.max(self.began());
        let is_partitioned = self.is_partitioned();
        let Interval { measured, .. } = &mut self.interval;
        // Usually each lane has a step, which overwrites the last interval's figures.
        let is_due = |time| time <= last || offset == u64::MAX;
        let has_step = |lane: &Lane| {
            let first = lane.waiting.heads().first();
            first.is_some_and(|head| is_due(head.time) && head.nanoseconds > 0)
        };
        let is_covered = is_partitioned && self.lanes.values().all(has_step);
        if !is_covered {
            measured.clear();
        }
        measured.resize(self.probes.len(), Measured::default());

        let (mut end, mut partial, mut has_closed) = (start, Vec::new(), false);
        for lane in self.lanes.values_mut() {
            let due = lane.waiting.leading(is_due);
            if is_covered {
                lane.take_step(measured, |place, step| *place = step);
            }
            for _ in usize::from(is_covered)..due {
                lane.take_step(measured, |place, step| *place += step);
            }
            has_closed |= lane.closing.is_some();
            if due > 0 {
                end = end.max(lane.used_until);
                let left_early =
                    lane.closing.is_some_and(|c| c.early) && lane.last_waiting().is_none();
                if std::mem::take(&mut lane.is_late) || left_early {
                    partial.extend_from_slice(&lane.probes);
                }
            }
        }

        let span = end - start;
        for place in partial {
            measured[place].gap = span.saturating_sub(measured[place].enabled);
        }
        if !is_covered {
            for absent in measured.iter_mut().filter(|m| **m == Measured::default()) {
                absent.gap = span;
            }
        }
        (self.interval.start, self.interval.end) = (start, end);
        if has_closed {
            self.drop_spent_lanes();
        }
    }

    fn is_partitioned(&mut self) -> bool {
        *self.is_partitioned.get_or_insert_with(|| {
            let mut owners = vec![0u32; self.probes.len()];
            let places = self.lanes.values().flat_map(|lane| &lane.probes);
            places.for_each(|&place| owners[place] += 1);
            owners.iter().all(|&count| count == 1)
        })
    }

    fn drop_spent_lanes(&mut self) {
        self.is_partitioned = None;
        self.lanes
            .retain(|_, lane| lane.closing.is_none() || lane.last_waiting().is_some());
    }

    fn read(&mut self) -> Result<()> {
        if !self.reader.read_into(&mut self.entry)? {
            self.exhausted = true;
            return Ok(());
        }
        self.losses.note(&self.entry);
        ensure!(self.accept().is_some(), self.reader.damaged());
        Ok(())
    }

    /// Returns `None` if the latest entry contradicts those before it.
    fn accept(&mut self) -> Option<()> {
        match self.entry {
            Entry::Header(_) => return None,
            Entry::Opened(number, ref mut probes) => {
                let probes = std::mem::take(probes);
                let lane = Lane {
                    probes: probes.into_iter().map(|probe| self.place(probe)).collect(),
                    is_late: number >= self.header.lanes,
                    ..Lane::default()
                };
                self.lanes_opened += 1;
                self.is_partitioned = None;
                let fits = self.lanes.len() < MOST_LANES
                    && self.probes.len() <= MOST_PROBES
                    && self.sockets.len() <= MOST_SOCKETS
                    && lane.probes.len() <= uncore_ring::record::MOST_COUNTERS;
                (fits && self.lanes.insert(number, lane).is_none()).then_some(())?;
            }
            Entry::Step(ref step) => {
                let lane = self.lanes.get_mut(step.lane)?;
                let counters = lane.probes.len();
                let fits = step.counts.len() == counters && step.waited.len() <= counters;
                (fits && lane.closing.is_none()).then_some(())?;
                let time = lane.read_until.unwrap_or(0).checked_add(step.nanoseconds)?;
                if lane.read_until.replace(time).is_some() {
                    lane.waiting.push(time, step);
                } else {
                    lane.used_until = time;
                    if self.interval.end == 0 {
                        self.began = Some(self.began.map_or(time, |began| began.min(time)));
                    }
                }
            }
            Entry::Closed(closing) => {
                self.lanes.get_mut(closing.lane)?.closing = Some(closing);
                self.drop_spent_lanes();
            }
            Entry::End => (self.exhausted, self.complete) = (true, true),
        }
        Some(())
    }

    /// A domain that returns has a new lane, but the same events.
    fn place(&mut self, probe: Probe) -> usize {
        self.sockets.insert(probe.domain.socket());
        *self
            .places
            .entry(Arc::new(probe))
            .or_insert_with_key(|probe| {
                self.probes.push(probe.clone());
                self.probes.len() - 1
            })
    }
}
