// SPDX-License-Identifier: GPL-2.0

//! The last seconds of a source, in memory, from which recordings can be cut.

use super::writer::{Prologue, Writer};
use crate::entry::{Entry, Header};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

/// A stretch of frames, with all that a file needs to start there.
struct Segment {
    start: u64,
    prologue: Prologue,
    frames: Arc<Vec<u8>>,
}

impl Segment {
    fn size(&self) -> usize {
        self.prologue.frame.len() + self.frames.len()
    }
}

/// A whole recording that shares its memory with the [`History`] that it is cut from.
pub struct Excerpt(Vec<Arc<Vec<u8>>>);

impl Excerpt {
    /// Returns the size of its file.
    pub fn size(&self) -> u64 {
        self.0.iter().map(|part| part.len() as u64).sum()
    }

    /// Writes its file.
    pub fn write_to(&self, mut output: impl Write) -> io::Result<()> {
        self.0.iter().try_for_each(|part| output.write_all(part))
    }
}

/// Entries in segments, of which the oldest can be forgotten.
pub struct History {
    header: Header,
    /// Its output is the frames of the last segment.
    writer: Writer<Vec<u8>>,
    segments: VecDeque<Segment>,
}

impl History {
    /// Starts with no entries but the header.
    pub fn new(header: Header) -> io::Result<Self> {
        let mut history = Self {
            writer: Writer::for_segments()?,
            segments: VecDeque::new(),
            header,
        };
        history.begin_segment(history.header.origin_ns)?;
        Ok(history)
    }

    /// Adds an entry other than the header.
    #[inline]
    pub fn write(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        match entry {
            // Each file gets its own end.
            Entry::End => Ok(()),
            _ => self.writer.write(entry),
        }
    }

    /// Returns the time up to which all streams have samples, if there is any stream.
    pub fn reached(&self) -> Option<u64> {
        self.writer.reached()
    }

    /// Returns the earliest time at which a file can start.
    pub fn start(&self) -> u64 {
        self.segments.front().map_or(0, |segment| segment.start)
    }

    fn store_frames(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        if let Some(last) = self.segments.back_mut() {
            let frames = Arc::make_mut(&mut last.frames);
            frames.reserve_exact(self.writer.output().len());
            frames.append(self.writer.output());
        }
        Ok(())
    }

    /// Lets a file start at `time`, which all streams should have reached, or after any later mark.
    pub fn begin_segment(&mut self, time: u64) -> io::Result<()> {
        self.store_frames()?;
        self.segments.push_back(Segment {
            start: time.max(self.writer.noted()),
            prologue: self.writer.prologue()?,
            frames: Arc::default(),
        });
        Ok(())
    }

    /// Forgets what no file that starts at `time` needs, and more if the rest takes over
    /// `most_bytes`. Returns whether it had to.
    pub fn forget_before(&mut self, time: u64, most_bytes: usize) -> bool {
        while self.segments.get(1).is_some_and(|next| next.start <= time) {
            self.segments.pop_front();
        }
        let count = self.segments.len();
        let mut size: usize = self.segments.iter().map(Segment::size).sum();
        while size > most_bytes && self.segments.len() > 1 {
            size -= self.segments[0].size();
            self.segments.pop_front();
        }
        self.segments.len() < count
    }

    /// Writes a whole recording from `time`, or a little earlier, to the latest entry.
    pub fn save(&mut self, time: u64, output: impl Write) -> io::Result<()> {
        self.excerpt(time)?.write_to(output)
    }

    /// Returns what [`History::save`] would write, so that another thread can write it.
    pub fn excerpt(&mut self, time: u64) -> io::Result<Excerpt> {
        self.store_frames()?;
        let first = self
            .segments
            .iter()
            .rposition(|segment| segment.start <= time)
            .unwrap_or(0);
        let prologue = &self.segments[first].prologue;
        let mut header = self.header.clone();
        if prologue.streams > 0 {
            header.streams = prologue.streams;
        }
        // In weeks of running, the wall clock can be set and the machine can sleep.
        header.read_clocks();
        header.is_flight = true;
        let mut head = Writer::new(Vec::new())?;
        head.write(&Entry::Header(&header))?;
        let mut head = head.into_bytes()?;
        head.extend_from_slice(&prologue.frame);

        let mut parts = vec![Arc::new(head)];
        for segment in self.segments.range(first..) {
            parts.push(segment.frames.clone());
        }
        parts.push(Arc::new(self.writer.epilogue()?));
        Ok(Excerpt(parts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::READ_BYTES;
    use crate::entry::Sample;
    use crate::source::Recording;
    use crate::{Counter, Domain, Intervals, Measures, Scope};

    #[test]
    fn a_file_holds_just_the_last_stretch_and_memory_stays_flat() {
        let header = Header {
            period_ns: 100,
            streams: 2,
            ..Header::default()
        };
        let mut history = History::new(header).unwrap();
        // The second is a domain that has returned under a new number.
        for stream in [0, 5] {
            let measures = Measures::Quantity(&READ_BYTES);
            let counter =
                Counter::new("", Domain::Node(stream, 0), Scope::socket(stream), measures);
            history.write(&Entry::Opened(stream, &[counter])).unwrap();
        }
        for period in 1..=100_000u64 {
            for stream in [0, 5] {
                let counts = [period * period];
                let sample = Sample {
                    lost: period.min(5),
                    ..Sample::new(stream, 100 * period, &counts)
                };
                history.write(&Entry::Sample(sample)).unwrap();
            }
            if period % 10 == 0 {
                history.begin_segment(100 * period).unwrap();
                assert!(!history.forget_before((100 * period).saturating_sub(5000), 8000));
                assert!(history.segments.len() <= 7);
            }
        }
        let mut file = Vec::new();
        history.save(100 * 99_975, &mut file).unwrap();
        let mut intervals = Intervals::new(Recording::new(&file[..]).unwrap()).unwrap();
        assert!(intervals.header().realtime_offset_ns > 0);
        for period in 99_971..=100_000 {
            assert!(intervals.advance().unwrap());
            assert!(intervals.notices().is_empty());
            let interval = intervals.interval();
            assert_eq!(interval.end, 100 * period);
            assert_eq!(interval.start, interval.end - 100);
            for measured in &interval.measured {
                assert_eq!((measured.count, measured.gap), (2 * period - 1, 0));
            }
        }
        assert!(!intervals.advance().unwrap());
        assert!(intervals.is_complete());
        assert_eq!(intervals.losses().lost, 0);
        assert!(history.forget_before(0, 1));
    }

    #[test]
    fn what_lets_a_file_start_counts_towards_the_memory() {
        let mut history = History::new(Header::default()).unwrap();
        let measures = Measures::Quantity(&READ_BYTES);
        let counter = Counter::new("", Domain::Node(0, 0), Scope::socket(0), measures);
        history.write(&Entry::Opened(0, &[counter])).unwrap();
        for time in 1..1000 {
            history.begin_segment(time).unwrap();
            history.forget_before(0, 2000);
        }
        let prologues = history
            .segments
            .iter()
            .map(|each| each.prologue.frame.len());
        assert!((1000..=2000).contains(&prologues.sum::<usize>()));
    }
}
