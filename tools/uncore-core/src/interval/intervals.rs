// SPDX-License-Identifier: GPL-2.0

//! Putting the samples of all streams together into intervals.
//!
//! Streams sample on one schedule but with timers of their own, and any can be late, back off or
//! lose samples. An interval ends with the first period by which each has sampled again. Nothing is
//! interpolated, so the intervals add up to the totals exactly.

mod builder;
mod notes;
mod queue;
mod steady;
mod stream;
#[cfg(test)]
mod tests;
mod turns;
mod window;

pub(crate) use steady::Parts;
pub use window::Window;

use crate::catalogue::counter::Counter;
use crate::entry::marks::Marks;
use crate::entry::notice::Notice;
use crate::entry::{Entry, Header, Losses, Source};
use crate::interval::Interval;
use anyhow::{bail, Context, Result};
use builder::Builder;
use std::collections::BTreeSet;
use std::time::Duration;
use window::{Joined, Place};

/// How many samples are read at once where steady intervals are joined. A run of those can be no
/// longer than what has been read.
const READ_AHEAD: usize = 512;

/// A [`Source`], read as intervals.
pub struct Intervals<S> {
    source: S,
    builder: Builder,
    joined: Option<Box<Joined>>,
    steady: Option<SteadyJoins>,
}

/// The state of [`Intervals::join_steady`].
struct SteadyJoins {
    /// The least length of a stretch, and the start of the current one.
    stretch: u64,
    stretch_start: Option<u64>,
    /// How many intervals the current one stands for, if they are steady.
    count: usize,
}

/// For a caller that has the entries in hand.
impl Intervals<()> {
    /// Starts with the header.
    pub fn pushed(header: &Header) -> Self {
        Self::with((), header.clone(), false)
    }

    /// Does the same for a reader that wants each interval as soon as it is over.
    pub(crate) fn pushed_live(header: &Header) -> Self {
        Self::with((), header.clone(), true)
    }

    /// Takes in the next entry. It fails if that contradicts those before it.
    #[inline]
    pub fn push(&mut self, entry: Entry<'_>) -> Result<()> {
        self.builder
            .accept(entry)
            .context("the samples contradict each other")
    }

    /// Moves to the next interval, and returns whether the entries so far complete one.
    pub fn pull(&mut self) -> bool {
        let period = self.builder.boundary();
        match period {
            Some(period) => self.builder.take(period),
            None => self.builder.limit_memory(),
        }
        period.is_some()
    }
}

impl<S: Source> Intervals<S> {
    /// Reads the header, which the source must have ready.
    pub fn new(mut source: S) -> Result<Self> {
        let header = match source.next_entry()? {
            Some(Entry::Header(header)) if header.period_ns > 0 => header.clone(),
            _ => bail!(source.damaged()),
        };
        let is_live = source.is_live();
        Ok(Self::with(source, header, is_live))
    }

    /// Has only the intervals in `window` be given from now on. It is not for a live source.
    pub fn set_window(&mut self, window: Window) {
        let joined = || Box::new(Joined::new(window));
        self.joined = (window != Window::default()).then(joined);
        self.steady = None;
    }

    /// Moves to the next interval, and returns whether there was one. A live source may have
    /// another later.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        let Some(mut joined) = self.joined.take() else {
            return self.advance_one();
        };
        let outcome = self.fill(&mut joined);
        self.joined = Some(joined);
        outcome
    }

    fn fill(&mut self, joined: &mut Joined) -> Result<bool> {
        joined.clear();
        while !joined.has_ended && self.advance_one()? {
            match joined.place(&self.builder) {
                Place::Before => joined.earlier = self.builder.losses,
                Place::After => joined.has_ended = true,
                Place::Within => joined.add(&mut self.builder),
                Place::Last => {
                    joined.add(&mut self.builder);
                    break;
                }
            }
        }
        Ok(!joined.is_empty)
    }

    fn advance_one(&mut self) -> Result<bool> {
        if self.builder.is_live {
            self.receive()?;
        }
        loop {
            if !self.builder.lacks_samples() {
                if let Some(period) = self.builder.boundary() {
                    self.take(period);
                    return Ok(true);
                }
            }
            if self.builder.is_exhausted || self.builder.is_live {
                return Ok(false);
            }
            self.builder.limit_memory();
            self.read_batch()?;
        }
    }

    /// Reads an entry and some of the samples after it, since looking for a boundary visits every
    /// stream. Further samples move no boundary, but a stream that opened early would.
    #[inline(always)]
    fn read_batch(&mut self) -> Result<()> {
        let least = self.steady.as_ref().map_or(1, |_| READ_AHEAD);
        for _ in 0..self.builder.streams.len().max(least) {
            if !self.read()? {
                self.builder.is_exhausted = true;
                break;
            } else if !self.source.has_sample_next() {
                break;
            }
        }
        Ok(())
    }

    /// Moves to the interval that ends with `period`, or to the steady ones that begin with it.
    #[inline]
    fn take(&mut self, period: u64) {
        let Some(steady) = &mut self.steady else {
            return self.builder.take(period);
        };
        let limit = steady.stretch_start.unwrap_or(0);
        let limit = limit.saturating_add(steady.stretch);
        steady.count = self.builder.steady_intervals(period, limit);
        self.builder
            .take(period + steady.count.saturating_sub(1) as u64);
        let interval = &self.builder.interval;
        let start = steady.stretch_start.get_or_insert(interval.start);
        if interval.end.saturating_sub(*start) >= steady.stretch {
            *start = interval.end;
        }
    }

    /// Has steady intervals be given as one, with their [`Intervals::parts`], unless there is a window.
    /// A joiner of at least `stretch` that starts now gives the same joins as without that.
    pub(crate) fn join_steady(&mut self, stretch: Duration) {
        if self.joined.is_none() && !self.builder.is_live {
            self.steady = Some(SteadyJoins {
                stretch: stretch.as_nanos() as u64,
                stretch_start: None,
                count: 0,
            });
        }
    }

    /// Returns the intervals that the current one stands for, if it stands for several.
    pub(crate) fn parts(&self) -> Option<Parts<'_>> {
        let count = self.steady.as_ref()?.count;
        (count > 1).then_some(Parts {
            streams: &self.builder.streams,
            start: self.builder.interval.start,
            count,
        })
    }

    /// Takes in all that a live source has for now.
    pub fn receive(&mut self) -> Result<()> {
        while self.read()? {}
        Ok(())
    }

    #[inline(always)]
    fn read(&mut self) -> Result<bool> {
        if self.builder.is_exhausted {
            return Ok(false);
        }
        let Some(entry) = self.source.next_entry()? else {
            return Ok(false);
        };
        match self.builder.accept(entry) {
            Some(()) => Ok(true),
            None => bail!(self.source.damaged()),
        }
    }
}

impl<S> Intervals<S> {
    fn with(source: S, header: Header, is_live: bool) -> Self {
        let builder = Builder::new(header, is_live);
        Self {
            source,
            builder,
            joined: None,
            steady: None,
        }
    }

    /// Returns the source.
    pub fn source(&self) -> &S {
        &self.source
    }

    /// Returns the source, to make it read or end.
    pub fn source_mut(&mut self) -> &mut S {
        &mut self.source
    }

    /// Returns what is being measured.
    pub fn header(&self) -> &Header {
        &self.builder.header
    }

    /// Returns the same, to say what the source did not know, such as the peak.
    pub fn header_mut(&mut self) -> &mut Header {
        &mut self.builder.header
    }

    /// Returns the interval that [`Intervals::advance`] last reached. Its list of counters only grows.
    pub fn interval(&self) -> &Interval {
        (self.joined.as_ref()).map_or(&self.builder.interval, |joined| joined.totals.sum())
    }

    /// Returns the counters that have been met so far, which can be more than that interval has.
    pub fn counters(&self) -> &[Counter] {
        &self.builder.counters
    }

    /// Returns when measuring began: the time of the first sample, unless the header says.
    pub fn began(&self) -> u64 {
        self.builder.began()
    }

    /// Returns the times and names of the markers that were passed with that interval.
    pub fn markers(&self) -> &[(u64, String)] {
        (self.joined.as_ref()).map_or(&self.builder.notes.passed_markers, |joined| &joined.markers)
    }

    /// Returns the marks of regions that were passed with that interval.
    pub fn marks(&self) -> &Marks {
        (self.joined.as_ref()).map_or(&self.builder.notes.passed_marks, |joined| &joined.marks)
    }

    /// Returns why parts of that interval were not measured.
    pub fn notices(&self) -> BTreeSet<Notice> {
        (self.joined.as_ref())
            .map_or_else(|| self.builder.notices(), |joined| joined.notices.clone())
    }

    /// Returns whether our events take turns, with one another or in the last interval with other users'.
    pub(crate) fn takes_turns(&self) -> bool {
        self.builder.turns.is_crowded || self.builder.turns.has_multiplexed()
    }

    /// Returns whether other users made one wait for too long to estimate what it missed.
    pub(crate) fn is_starved(&self) -> bool {
        !self.builder.turns.starved.is_empty()
    }

    /// Returns what has not gone to plan so far. Samples are read ahead in batches, so at the edges
    /// of a window this can be off by one of those.
    pub fn losses(&self) -> Losses {
        let (all, earlier) = (
            self.builder.losses,
            self.joined
                .as_ref()
                .map(|joined| joined.earlier)
                .unwrap_or_default(),
        );
        Losses {
            delivered: all.delivered - earlier.delivered,
            lost: all.lost - earlier.lost,
            slowed: all.slowed - earlier.slowed,
            interrupted_streams: all.interrupted_streams - earlier.interrupted_streams,
            ..all
        }
    }

    /// Returns whether the end entry, or that of the window, has been read. A file that lacks one
    /// was cut short.
    pub fn is_complete(&self) -> bool {
        self.builder.is_complete || self.joined.as_ref().is_some_and(|joined| joined.has_ended)
    }
}
