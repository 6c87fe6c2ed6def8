// SPDX-License-Identifier: GPL-2.0

//! Deciding where an interval ends, and filling it.

use super::notes::Notes;
use super::steady;
use super::stream::BufferedStream;
use super::turns::Turns;
use crate::catalogue::counter::Counter;
use crate::catalogue::MEMORY;
use crate::entry::measured::Measured;
use crate::entry::notice::Notice;
use crate::entry::stream_map::StreamMap;
use crate::entry::{Entry, Header, Losses};
use crate::interval::Interval;
use std::collections::{BTreeMap, BTreeSet};
use uncore_ring::record::MOST_COUNTERS as MOST_IN_A_STREAM;

/// Far beyond any machine. They keep a hostile file from taking all memory.
const MOST_STREAMS: usize = 1024;
const MOST_COUNTERS: usize = 16 * 1024;
const MOST_SOCKETS: usize = 64;
const MOST_LABELS: usize = 8;
/// The words of samples that may wait for a silent stream before all but the last are dropped.
const MOST_WAITING: usize = 1 << 21;
/// That takes a sum over all streams, so it is checked only once in so many samples.
const CHECK_EVERY: u64 = 1024;

/// A node that comes online can count its memory on other counters than those `expected` of it, such
/// as the fabric's. The expected ones then lack nothing, and add nothing.
fn excuse_replaced(expected: &BTreeSet<usize>, counters: &[Counter], measured: &mut [Measured]) {
    if expected.is_empty() {
        return;
    }
    let (unopened, opened): (Vec<_>, Vec<_>) = (0..counters.len())
        .filter(|&place| counters[place].measures_any(MEMORY))
        .partition(|place| expected.contains(place));
    let opened: BTreeMap<_, _> = opened
        .into_iter()
        .map(|place| (counters[place].domain, measured[place]))
        .collect();
    for place in unopened {
        if let Some(&other) = opened.get(&counters[place].domain) {
            measured[place] = Measured {
                count: 0,
                running: other.enabled,
                ..other
            };
        }
    }
}

fn has_few_labels(counter: &Counter) -> bool {
    counter.scope.labels().len() <= MOST_LABELS
}

#[derive(Default)]
pub(crate) struct Builder {
    pub(crate) header: Header,
    pub(crate) is_live: bool,
    pub(crate) counters: Vec<Counter>,
    places: BTreeMap<Counter, usize>,
    /// The places of the counters that were offline at the start, and that no stream has had since.
    expected: BTreeSet<usize>,
    sockets: BTreeSet<u32>,
    pub(crate) streams: StreamMap<BufferedStream>,
    /// Whether each counter is in exactly one stream; unknown once streams have come or gone.
    is_partitioned: Option<bool>,
    streams_opened: u64,
    pub(crate) began: Option<u64>,
    /// The time of the latest sample.
    latest: u64,
    pub(crate) interval: Interval,
    /// The places of the counters whose streams were closed for some of `interval`.
    offline: BTreeSet<usize>,
    pub(crate) turns: Turns,
    /// Some sample has had an event that waited for a counter.
    has_waits: bool,
    pub(crate) notes: Notes,
    pub(crate) losses: Losses,
    /// The number of delivered samples at which their memory is next checked.
    check_at: u64,
    pub(crate) is_exhausted: bool,
    pub(crate) is_complete: bool,
}

impl Builder {
    pub(crate) fn new(header: Header, is_live: bool) -> Self {
        let mut builder = Self {
            began: header.began_ns,
            is_live,
            ..Self::default()
        };
        for counter in header.offline.iter().take(MOST_COUNTERS) {
            if has_few_labels(counter) && builder.sockets.len() < MOST_SOCKETS {
                let place = builder.place(counter);
                builder.expected.insert(place);
            }
        }
        Self { header, ..builder }
    }

    pub(crate) fn began(&self) -> u64 {
        self.began.unwrap_or(self.header.origin_ns)
    }

    #[inline]
    pub(crate) fn may_have_notices(&self) -> bool {
        let is_odd = |measured: &Measured| measured.running == 0 || measured.gap > 0;
        !self.notes.passed_notices.is_empty()
            || self.interval.tasks.is_some()
            || self.interval.measured.iter().any(is_odd)
    }

    pub(crate) fn notices(&self) -> BTreeSet<Notice> {
        if !self.may_have_notices() {
            return BTreeSet::new();
        }
        let mut notices = self.notes.passed_notices.clone();
        for (place, (counter, measured)) in self.interval.events().enumerate() {
            let socket = counter.domain.socket();
            let has_missed = measured.running == 0 && measured.enabled > 0;
            let is_busy = self.turns.starved.contains(&place)
                || (has_missed && !self.turns.is_multiplexed(place));
            if self.offline.contains(&place) {
                notices.insert(Notice::Offline(socket));
            } else if is_busy {
                notices.insert(Notice::Busy(counter.pmu.clone()));
            } else if measured.gap > 0 && !self.header.is_synchronous {
                notices.insert(Notice::Paused(socket));
            }
        }
        notices.extend(self.interval.tasks.as_ref().and_then(Notice::of_tasks));
        notices
    }

    /// Returns the length of the periods by which streams are aligned.
    fn period(&self) -> u64 {
        if self.header.is_synchronous {
            1
        } else {
            self.header.period_ns.max(1)
        }
    }

    fn period_of(&self, time: u64) -> u64 {
        time.saturating_sub(self.header.origin_ns) / self.period()
    }

    /// Returns the time at which the period after `period` starts.
    fn end_of(&self, period: u64) -> u64 {
        let offset = period.saturating_add(1).saturating_mul(self.period());
        self.header.origin_ns.saturating_add(offset)
    }

    /// Returns the period with which the next interval ends, if enough has been read to know.
    pub(crate) fn boundary(&self) -> Option<u64> {
        // In a recording with no uncore counters, the spans of tasks are the intervals.
        if self.streams_opened == 0 && self.header.streams == 0 {
            let first = self.notes.tasks.front()?;
            let is_whole = self.is_exhausted || self.notes.tasks.len() > 1;
            return is_whole.then(|| self.period_of(first.time));
        }
        if !self.is_exhausted && self.streams_opened < self.header.streams.into() {
            return None;
        }
        // A reader that is waiting wants each period at once, on the schedule.
        let due = self
            .is_live
            .then(|| self.end_of(self.period_of(self.interval.end)));
        // The time that the interval must reach, and the time up to which all streams are read.
        let mut needed = None;
        let mut known = u64::MAX;
        let mut has_closed = false;
        // A sliver of a period would make a false peak, so it joins what follows.
        let least_span = self.period() / 2;
        for stream in self.streams.values() {
            has_closed |= stream.closing.is_some();
            let is_open = stream.closing.is_none() && !self.is_exhausted;
            let [used, waiting @ ..] = stream.samples.since_used() else {
                if is_open {
                    return None;
                }
                continue;
            };
            let from = due.unwrap_or(used.time.saturating_add(least_span));
            let latest = waiting.last().unwrap_or(used).time;
            match waiting {
                [first, ..] if first.time >= from => needed = needed.max(Some(first.time)),
                [_, ..] if latest >= from => needed = needed.max(stream.first_from(from)),
                _ if is_open && due.is_none_or(|due| latest < due) => return None,
                [_, ..] if !self.is_live || self.is_exhausted => needed = needed.max(Some(latest)),
                _ => {}
            }
            if is_open {
                known = known.min(latest);
            }
        }
        let mut period = self.period_of(needed?);
        // The streams take their last samples one after another. What is left of the others once
        // one has ended joins its last interval, rather than show it as missing.
        let ends = |stream: &BufferedStream| {
            let last = || stream.last_waiting().map_or(0, |time| self.period_of(time));
            stream.has_ended() && last() <= period
        };
        if has_closed && self.streams.values().any(ends) {
            period = u64::MAX;
        }
        let is_whole = if known == u64::MAX {
            true
        } else if self.is_live {
            self.period_of(known) >= period
        } else {
            // In a file, a stream can have a further sample in the same period.
            self.period_of(known) > period
        };
        is_whole.then_some(period)
    }

    /// Returns whether a file must be read on before [`Builder::boundary`] can find one. It is quicker
    /// to tell, since a period is whole only once each stream has a later sample too.
    #[inline]
    pub(crate) fn lacks_samples(&self) -> bool {
        let is_short = |stream: &BufferedStream| {
            stream.closing.is_none() && stream.samples.since_used().len() < 3
        };
        !self.is_live && !self.is_exhausted && self.streams.values().any(is_short)
    }

    /// Returns how many [steady] intervals come next and end before `limit`. The first interval
    /// ends with `period`.
    pub(crate) fn steady_intervals(&mut self, period: u64, limit: u64) -> usize {
        let is_usual = !self.has_waits && !self.notes.has_marks && !self.header.is_synchronous;
        if !is_usual || period == 0 || self.interval.end == 0 || !self.is_partitioned() {
            return 0;
        }
        // Below this, no sum of times overflows.
        let limit = limit.min(u64::MAX / 2);
        let limit = self.notes.first_times().fold(limit, u64::min);
        let start = self.end_of(period - 1);
        // The sample after a run shows that the run's last period has no other.
        let mut samples =
            (limit.saturating_sub(start) / self.period()).min(steady::MOST) as usize + 1;
        for stream in self.streams.values() {
            if stream.closing.is_some() || stream.is_late || stream.adjacent.is_none() {
                return 0;
            }
            samples = samples.min(stream.samples.heads().len());
        }
        for stream in self.streams.values() {
            let heads = stream.samples.since_used().get(..=samples);
            samples = steady::count(heads.unwrap_or_default(), start, self.period());
        }
        samples.saturating_sub(1)
    }

    /// Makes `self.interval` the one that ends with `period`.
    pub(crate) fn take(&mut self, period: u64) {
        let limit = self.end_of(period);
        let is_due = |time| time < limit || limit == u64::MAX;
        let mut start = self.interval.end.max(self.began());
        if self.header.is_synchronous {
            // A source that continues a count began before its origin, which is where it took over.
            start = start.max(self.header.origin_ns);
        }
        // Usually each stream has a sample, whose figures overwrite those of the last interval.
        let has_sample = |stream: &BufferedStream| match stream.samples.since_used() {
            [used, first, ..] => is_due(first.time) && first.time > used.time,
            _ => false,
        };
        let is_covered = self.is_partitioned() && self.streams.values().all(has_sample);
        if self.interval.counters.len() < self.counters.len() {
            self.interval.counters = self.counters.as_slice().into();
        }
        let measured = &mut self.interval.measured;
        if !is_covered {
            measured.clear();
        }
        measured.resize(self.counters.len(), Measured::default());
        if !self.offline.is_empty() {
            self.offline.clear();
        }

        let mut end = start;
        let mut has_closed = false;
        for stream in self.streams.values_mut() {
            has_closed |= stream.closing.is_some();
            let due = stream.samples.leading(is_due);
            if due == 0 {
                continue;
            }
            let last = if is_covered {
                stream.take(due, measured, |place, new| *place = new)
            } else {
                stream.take(due, measured, |place, new| *place += new)
            };
            end = end.max(last);
            let has_left = stream.has_gone_offline() && stream.last_waiting().is_none();
            if std::mem::take(&mut stream.is_late) || has_left {
                self.offline.extend(&stream.places);
            }
        }

        if self.streams_opened == 0 {
            let times = self.notes.tasks.iter().map(|tasks| tasks.time);
            end = times.filter(|&time| is_due(time)).fold(end, u64::max);
        }
        if !is_covered {
            excuse_replaced(&self.expected, &self.counters, measured);
            let absent =
                (0..measured.len()).filter(|&place| measured[place] == Measured::default());
            self.offline.extend(absent);
        }
        for &place in &self.offline {
            measured[place].gap = (end - start).saturating_sub(measured[place].enabled);
        }
        if self.has_waits {
            let capacity = |pmu: &str| self.header.capacity_of(pmu);
            self.turns.add(&self.counters, measured, capacity);
        }
        self.interval.began = self.began();
        self.interval.start = start;
        self.interval.end = end;
        let until = if period == u64::MAX { period } else { end };
        self.notes.pass(until, &mut self.interval);
        if has_closed {
            self.drop_spent_streams();
        }
    }

    /// A silent stream is still counting, and the interval lasts until its next sample.
    pub(crate) fn limit_memory(&mut self) {
        if self.losses.delivered < self.check_at {
            return;
        }
        self.check_at = self.losses.delivered.saturating_add(CHECK_EVERY);
        let weights = self.streams.values().map(|stream| stream.samples.weight());
        if weights.sum::<usize>() > MOST_WAITING {
            for stream in self.streams.values_mut() {
                stream.samples.keep_last();
            }
        }
    }

    fn is_partitioned(&mut self) -> bool {
        *self.is_partitioned.get_or_insert_with(|| {
            let mut owners = vec![0u32; self.counters.len()];
            for &place in self.streams.values().flat_map(|stream| &stream.places) {
                owners[place] += 1;
            }
            owners.iter().all(|&count| count == 1)
        })
    }

    fn drop_spent_streams(&mut self) {
        self.is_partitioned = None;
        // One that has ended for good stays while it has to show that the end has come.
        let is_live = self.is_live;
        self.streams.retain(|stream| {
            stream.closing.is_none()
                || stream.last_waiting().is_some()
                || (is_live && stream.has_ended())
        });
    }

    /// Returns `None` if `entry` contradicts those before it.
    #[inline(always)]
    pub(crate) fn accept(&mut self, entry: Entry<'_>) -> Option<()> {
        let Entry::Sample(sample) = entry else {
            return self.accept_other(entry);
        };
        let stream = self.streams.get_mut(sample.stream)?;
        let counters = stream.places.len();
        let latest = stream.samples.read_until();
        let fits = sample.counts.len() == counters && sample.waited.len() <= counters;
        if !fits || stream.closing.is_some() || latest > Some(sample.time) {
            return None;
        }
        let lost = sample.lost.wrapping_sub(stream.lost);
        stream.lost = sample.lost;
        stream.samples.push(&sample);
        self.has_waits = self.has_waits || sample.waited.iter().any(|&waited| waited > 0);
        self.losses.note_sample(lost, sample.doublings);
        self.latest = sample.time;
        if latest.is_none() && self.interval.end == 0 && self.header.began_ns.is_none() {
            let began = self.began.unwrap_or(sample.time);
            self.began = Some(began.min(sample.time));
        }
        Some(())
    }

    fn accept_other(&mut self, entry: Entry<'_>) -> Option<()> {
        match entry {
            Entry::Header(_) | Entry::Sample(_) => return None,
            Entry::Opened(number, counters) => self.open_stream(number, counters)?,
            Entry::Closed(closing) => {
                self.losses.note_closing(&closing);
                self.streams.get_mut(closing.stream)?.closing = Some(closing);
                self.drop_spent_streams();
            }
            Entry::Marker(time, name) => self.notes.queue_marker(time, name),
            Entry::Notice(notice) => self.notes.queue_notice(self.latest, notice),
            Entry::Tasks(reads) => self.notes.queue_tasks(reads),
            Entry::Command(counts) => self.notes.queue_command(counts),
            Entry::Marks(marks) => self.notes.queue_marks(marks),
            Entry::End => {
                self.is_exhausted = true;
                self.is_complete = true;
            }
        }
        Some(())
    }

    /// Returns `None` if the stream is open already, or is beyond the limits.
    fn open_stream(&mut self, number: u32, counters: &[Counter]) -> Option<()> {
        if counters.len() > MOST_IN_A_STREAM || !counters.iter().all(has_few_labels) {
            return None;
        }
        // A file that is cut from a longer run can start with streams of any number.
        let is_late = self.streams_opened.min(number.into()) >= self.header.streams.into();
        let places = counters.iter().map(|counter| self.place(counter)).collect();
        let stream = BufferedStream::new(places, is_late && !self.header.is_synchronous);
        self.expected.retain(|place| !stream.places.contains(place));
        self.streams_opened += 1;
        self.is_partitioned = None;
        let fits = self.streams.len() < MOST_STREAMS
            && self.counters.len() <= MOST_COUNTERS
            && self.sockets.len() <= MOST_SOCKETS;
        if !fits && !self.is_live {
            return None;
        }
        let replaced = self.streams.insert(number, stream);
        replaced.is_none().then_some(())
    }

    /// A domain that returns has a new stream, but the same counters.
    fn place(&mut self, counter: &Counter) -> usize {
        self.sockets.insert(counter.domain.socket());
        *self.places.entry(counter.clone()).or_insert_with(|| {
            self.counters.push(counter.clone());
            self.counters.len() - 1
        })
    }
}
