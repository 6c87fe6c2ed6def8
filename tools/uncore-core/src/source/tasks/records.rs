// SPDX-License-Identifier: GPL-2.0

//! Turning the records of one CPU's ring into the reads of each task.

use super::work::{Ending, Occupant, WorkDecoder};
use crate::entry::task_reads::Reads;
use crate::source::fills::Fills;
use foldhash::HashMap;
use perf_event_open_sys::bindings::{
    PERF_RECORD_CGROUP, PERF_RECORD_COMM, PERF_RECORD_EXIT, PERF_RECORD_FORK, PERF_RECORD_LOST,
    PERF_RECORD_SAMPLE,
};
use std::ffi::CStr;

/// The id that perf gives a task which has been reaped.
const REAPED: u32 = u32::MAX;
/// The id of the root cgroup.
pub(crate) const ROOT: u64 = 1;
/// The words of the probe's sample, at most.
const PROBE_WORDS: usize = 3;
/// What stands for the id where the kernel gives none.
pub(crate) const NO_CGROUP: u64 = 0;

/// Something that bears on names.
#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    Forked { pid: u32, parent: u32 },
    Renamed { pid: u32, name: String },
    Exited { pid: u32 },
    CgroupCreated { id: u64, path: String },
}

/// A process in a cgroup, by the kernel's ids.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(crate) struct TaskIds {
    pub(crate) pid: u32,
    pub(crate) cgroup: u64,
}

/// What the records of all CPUs have said, before their ids are resolved to names.
#[derive(Default)]
pub(crate) struct RecordBatch {
    pub(crate) reads: HashMap<TaskIds, Reads>,
    /// Each with its time.
    pub(crate) changes: Vec<(u64, Change)>,
    pub(crate) lost: u64,
}

impl RecordBatch {
    /// Returns it, and leaves room for a next one like it.
    pub(crate) fn take(&mut self) -> Self {
        let mut next = Self::default();
        next.reads.reserve(self.reads.len());
        std::mem::replace(self, next)
    }

    pub(crate) fn size(&self) -> usize {
        self.reads.len() + self.changes.len()
    }
}

pub(crate) fn words(bytes: &[u8]) -> impl DoubleEndedIterator<Item = u64> + '_ {
    let word = |bytes: &[u8]| u64::from_ne_bytes(bytes.try_into().unwrap_or_default());
    bytes.chunks_exact(8).map(word)
}

/// Returns the text that follows a record's first word.
fn text(bytes: &[u8]) -> Option<String> {
    let text = CStr::from_bytes_until_nul(bytes.get(8..)?).ok()?;
    Some(uncore_os::text::from_bytes(text.to_bytes()))
}

/// The running totals of a CPU.
#[derive(Clone, Copy, Default)]
struct Totals {
    /// The nanoseconds for which it has been followed.
    time: u64,
    bytes: u64,
    remote_bytes: u64,
}

pub(crate) struct Decoder {
    fills: Fills,
    pub(crate) work: WorkDecoder,
    has_cgroups: bool,
    /// The CPU's socket, if the machine has several.
    pub(crate) socket: Option<u32>,
    /// The CPU's running total, as far as it has been entered.
    entered: Totals,
    /// A total that was read, and that waits for the next record to name its task.
    awaited: Option<Totals>,
    /// The same total, until the reading ends. The machine's counters were read just before it, so
    /// reads that are `late` belong to the next interval.
    cutoff: Option<Totals>,
    late: HashMap<TaskIds, Reads>,
    /// Records have been lost since the last sample, so the next step is of several tasks.
    follows_loss: bool,
    is_whole: bool,
    /// The process of the last task that has ended here.
    exited: Option<u32>,
}

impl Decoder {
    pub(crate) fn new(fills: Fills, work: WorkDecoder, has_cgroups: bool) -> Self {
        Self {
            fills,
            work,
            has_cgroups,
            socket: None,
            entered: Totals::default(),
            awaited: None,
            cutoff: None,
            late: HashMap::default(),
            follows_loss: false,
            is_whole: true,
            exited: None,
        }
    }

    /// Parses a reading of the fills: the group's size, its time, and the counts of its leader and
    /// of the rest.
    fn totals(&self, mut words: impl Iterator<Item = u64>) -> Option<Totals> {
        let time = words.nth(1)?;
        let reads = self.fills.reads(words.skip(1).take(self.fills.counters()));
        Some(Totals {
            time,
            bytes: reads.bytes,
            remote_bytes: reads.remote_bytes,
        })
    }

    /// Has the task that is running now be charged up to this reading.
    pub(crate) fn await_task(&mut self, words: impl Iterator<Item = u64>) {
        self.awaited = self.totals(words);
        self.cutoff = self.awaited;
    }

    /// Adds the reads that have followed the last reading to `batch`, which is the next one's.
    pub(crate) fn release(&mut self, batch: &mut RecordBatch) {
        self.cutoff = None;
        for (ids, reads) in self.late.drain() {
            *batch.reads.entry(ids).or_default() += reads;
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    /// Returns whether all reads since the last call have been charged.
    pub(crate) fn conclude(&mut self) -> bool {
        let is_answered = self.awaited.take().is_none();
        std::mem::replace(&mut self.is_whole, true) && is_answered
    }

    pub(crate) fn has_counted(&self) -> bool {
        self.entered.bytes > 0
    }

    /// Takes a record of this type, without its header. One that is too short is ignored.
    pub(crate) fn take(&mut self, kind: u32, bytes: &[u8], batch: &mut RecordBatch) -> Option<()> {
        let first = words(bytes).next()?;
        let last = words(bytes).next_back()?;
        let pid = first as u32;
        // The parent's id in a fork, and the thread's own in a change of name.
        let other = (first >> 32) as u32;
        let is_leader = || Some(words(bytes).nth(1)? as u32 == pid);
        let change = match kind {
            PERF_RECORD_SAMPLE => return self.take_sample(bytes, pid, last, batch),
            PERF_RECORD_LOST => {
                batch.lost = batch.lost.saturating_add(words(bytes).nth(1)?);
                self.follows_loss = true;
                self.is_whole = false;
                self.exited = None;
                return None;
            }
            PERF_RECORD_FORK if is_leader()? => Change::Forked { pid, parent: other },
            PERF_RECORD_COMM if pid == other => Change::Renamed {
                pid,
                name: text(bytes)?,
            },
            PERF_RECORD_CGROUP => Change::CgroupCreated {
                id: first,
                path: text(bytes)?,
            },
            PERF_RECORD_EXIT => {
                self.exited = Some(pid);
                if !is_leader()? {
                    return None;
                }
                Change::Exited { pid }
            }
            _ => return None,
        };
        batch.changes.push((last, change));
        Some(())
    }

    fn take_sample(
        &mut self,
        bytes: &[u8],
        pid: u32,
        last: u64,
        batch: &mut RecordBatch,
    ) -> Option<()> {
        let is_switch = bytes.len() / 8 > PROBE_WORDS;
        if is_switch && self.work.take_sample(words(bytes)).is_some() {
            return Some(());
        }
        let (total, ending) = if is_switch {
            let thread = words(bytes).next()?;
            (self.totals(words(bytes).skip(1))?, Ending::Switch(thread))
        } else {
            (self.awaited?, Ending::Probe)
        };
        self.awaited = self.awaited.filter(|awaited| awaited.time > total.time);
        let advance = |entered: &mut u64, total: u64| {
            let step = total.saturating_sub(*entered);
            *entered += step;
            step
        };
        let time = advance(&mut self.entered.time, total.time);
        let bytes = advance(&mut self.entered.bytes, total.bytes);
        let remote = advance(&mut self.entered.remote_bytes, total.remote_bytes);
        let cutoff = self.cutoff.unwrap_or(self.entered);
        let late_bytes = bytes.min(self.entered.bytes.saturating_sub(cutoff.bytes));
        let late_remote = remote.min(
            self.entered
                .remote_bytes
                .saturating_sub(cutoff.remote_bytes),
        );

        let occupant = self.occupant(pid, last);
        if let Occupant::Task(ids) = occupant {
            let due = batch.reads.entry(ids).or_default();
            due.add_bytes(bytes - late_bytes, remote - late_remote, self.socket);
            if late_bytes > 0 || late_remote > 0 {
                let late = self.late.entry(ids).or_default();
                late.add_bytes(late_bytes, late_remote, self.socket);
            }
        }
        self.work.add(occupant, time, ending, batch);
        Some(())
    }

    /// Returns who has had the CPU up to a sample with this `pid` and this `last` word.
    fn occupant(&mut self, pid: u32, last: u64) -> Occupant {
        let cgroup = if self.has_cgroups { last } else { NO_CGROUP };
        // A parent can reap a task before that has left its CPU for the last time.
        let pid = if pid == REAPED {
            self.exited
        } else {
            Some(pid)
        };
        let follows_loss = std::mem::take(&mut self.follows_loss);
        match pid.filter(|_| !follows_loss) {
            None => Occupant::Unknown,
            // A task outside our PID namespace has the idle task's id too.
            Some(0) if cgroup <= ROOT => Occupant::Idle,
            Some(pid) => Occupant::Task(TaskIds { pid, cgroup }),
        }
    }
}

#[cfg(test)]
mod tests {
    mod fuzz;

    use super::*;
    use uncore_hw::part::Part;

    struct Ring {
        decoder: Decoder,
        batch: RecordBatch,
    }

    impl Ring {
        fn new() -> Self {
            let part = Part {
                family: 0x1a,
                model: 2,
                ..Part::from_cpuid(0, 0, 0)
            };
            let fills = Fills {
                events: part.fill_events()[0],
                number: 1,
                is_proven: true,
            };
            Self {
                decoder: Decoder::new(fills, WorkDecoder::default(), true),
                batch: RecordBatch::default(),
            }
        }

        fn take(&mut self, kind: u32, words: &[u64]) {
            let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
            self.decoder.take(kind, &bytes, &mut self.batch);
        }

        fn switch(&mut self, pid: u32, lines: u64, cgroup: u64) {
            self.take(
                PERF_RECORD_SAMPLE,
                &[pid.into(), 3, lines, 0, lines, 0, cgroup],
            );
        }

        fn lines(&self) -> Vec<(u32, u64)> {
            let reads = self.batch.reads.iter();
            let mut lines: Vec<_> = reads
                .map(|(ids, reads)| (ids.pid, reads.bytes / 64))
                .collect();
            lines.sort();
            lines
        }
    }

    #[test]
    fn a_switch_charges_the_outgoing_task_and_the_probe_the_running_one() {
        let mut ring = Ring::new();
        ring.switch(7, 10, 5);
        ring.switch(0, 13, ROOT);
        ring.take(PERF_RECORD_SAMPLE, &[9, 0, 5]);
        ring.decoder.await_task([3, 120, 0, 120, 0].into_iter());
        ring.switch(7, 20, 5);
        assert!(ring.decoder.is_waiting());
        ring.take(PERF_RECORD_SAMPLE, &[8, 0, 5]);
        ring.switch(8, 121, 5);
        assert!(ring.decoder.conclude());
        assert_eq!(ring.lines(), [(7, 17), (8, 100)]);
        ring.decoder.release(&mut ring.batch);
        assert_eq!(ring.lines(), [(7, 17), (8, 101)]);
    }

    #[test]
    fn nobody_is_charged_across_lost_records() {
        let mut ring = Ring::new();
        ring.take(PERF_RECORD_LOST, &[1, 40]);
        ring.switch(7, 1000, 5);
        ring.switch(8, 1003, 5);
        assert_eq!((ring.lines(), ring.batch.lost), (vec![(8, 3)], 40));
        assert!(!ring.decoder.conclude() && ring.decoder.conclude());
    }

    #[test]
    fn a_reaped_task_is_the_one_that_has_just_ended() {
        let mut ring = Ring::new();
        ring.take(PERF_RECORD_EXIT, &[7 | (1 << 32), 7 | (1 << 32), 99, 7, 99]);
        ring.switch(REAPED, 50, 5);
        assert_eq!(ring.lines(), [(7, 50)]);
        assert_eq!(ring.batch.changes, [(99, Change::Exited { pid: 7 })]);
    }
}
