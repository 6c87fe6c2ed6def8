// SPDX-License-Identifier: GPL-2.0

//! Giving the work that one CPU has counted to its tasks.
//!
//! Each group of events has a leader that samples context switches, as the fills' group does. A
//! group that is waiting for its turn misses a switch, so its next step can be of several tasks and is
//! dropped. The fills' records miss none, and tell when that has happened. Tasks that share a CPU can
//! change in step with the turns, so a timer also samples such a group a few times in each turn.

use super::records::{RecordBatch, TaskIds};
use crate::catalogue::work::Pair;
use crate::entry::work::PairCounts;
use crate::source::work::EventGroup;
use foldhash::HashMap;

/// No core runs more cycles in a nanosecond.
const FASTEST_CLOCK: f64 = 6.0;
/// The most tasks whose sibling is watched on one CPU in one reading.
const MOST_WATCHED: usize = 1024;

/// Who had the CPU between two records.
#[derive(Clone, Copy)]
pub(crate) enum Occupant {
    Task(TaskIds),
    Idle,
    Unknown,
}

/// What ends the time of an [`Occupant`].
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// A switch away from the thread with these ids.
    Switch(u64),
    Probe,
}

/// The running totals of a group.
#[derive(Clone, Copy, Default)]
struct Totals {
    enabled: u64,
    running: u64,
    amounts: [u64; 2],
}

/// What has been heard of a group since the fills' last record.
#[derive(Default)]
struct Samples {
    /// Its timer's first and last.
    first: Option<Totals>,
    last: Option<Totals>,
    /// That of a switch, with the thread's ids.
    switch: Option<(u64, Totals)>,
}

/// How the samples of a group are known. Each has a reading with the id of every event, and a switch's
/// has the thread's ids before that. A sample's own id would not do: from Linux 6.3 on, all samples of
/// one switch have that of the first.
#[derive(Clone, Copy)]
pub(crate) struct Samplers {
    /// perf's id of the leader.
    pub leader: u64,
    pub has_timer: bool,
}

struct Group {
    events: EventGroup,
    samplers: Samplers,
    /// Its totals now, and at the last reading.
    entered: Totals,
    concluded: Totals,
    samples: Samples,
    /// What was read from it, and waits for the probe.
    awaited: Option<Totals>,
    /// The counts beyond `entered` can include those of an earlier task.
    has_missed_switch: bool,
}

impl Group {
    /// Parses `words` if they are a reading of this group: its size, its two times, and then the count
    /// and the id of its leader and of the rest.
    fn totals(&self, words: &[u64]) -> Option<Totals> {
        let size = 1 + self.events.events.len() + usize::from(self.samplers.has_timer);
        let &[count, enabled, running, _, leader, ref members @ ..] = words else {
            return None;
        };
        let is_own = count == size as u64
            && members.len() == 2 * (size - 1)
            && leader == self.samplers.leader;
        is_own.then(|| Totals {
            enabled,
            running,
            amounts: self.events.amounts(members.iter().copied().step_by(2)),
        })
    }

    /// Ends the `time` for which one occupant has had the CPU, and returns the counts that are
    /// surely that one's.
    fn step(&mut self, time: u64, ending: Ending) -> Option<PairCounts> {
        let samples = std::mem::take(&mut self.samples);
        let at_end = match (ending, samples.switch) {
            (Ending::Switch(thread), Some((own, totals))) if own == thread => Some(totals),
            (Ending::Switch(_), _) => None,
            (Ending::Probe, _) => self.awaited.take(),
        };
        let began_unseen = std::mem::replace(&mut self.has_missed_switch, at_end.is_none());
        let start = if began_unseen {
            samples.first
        } else {
            Some(self.entered)
        };
        let known = [Some(self.entered), samples.last, at_end];
        let end = known
            .into_iter()
            .flatten()
            .max_by_key(|totals| totals.enabled)?;
        self.entered = end;

        let start = start?;
        let ran = end.running.saturating_sub(start.running);
        let has_waited = end.enabled.saturating_sub(start.enabled) > ran;
        // The two groups are read a moment apart, which must not pass for a wait.
        let is_whole = !began_unseen && at_end.is_some() && !has_waited;
        Some(PairCounts {
            amounts: [0, 1].map(|side| end.amounts[side].saturating_sub(start.amounts[side])),
            running: if is_whole { time } else { ran },
            is_proven: false,
        })
    }
}

/// It does nothing until it has a group.
#[derive(Default)]
pub(crate) struct WorkDecoder {
    groups: Vec<Group>,
    /// Room for the words of a sample.
    sample: Vec<u64>,
    /// Whether any work is counted, here or on other CPUs.
    is_wanted: bool,
    /// The nanoseconds since the last reading: of each task, of all tasks, and of idling.
    times: HashMap<TaskIds, u64>,
    busy: u64,
    idle: u64,
}

impl WorkDecoder {
    /// Makes one that keeps the tasks' times if work `is_wanted`.
    pub fn new(is_wanted: bool) -> Self {
        Self {
            is_wanted,
            ..Self::default()
        }
    }

    pub fn add_group(&mut self, events: EventGroup, samplers: Samplers) {
        self.groups.push(Group {
            events,
            samplers,
            entered: Totals::default(),
            concluded: Totals::default(),
            samples: Samples::default(),
            awaited: None,
            has_missed_switch: false,
        });
    }

    /// Takes a sample if it is of one of the groups.
    pub fn take_sample(&mut self, words: impl Iterator<Item = u64>) -> Option<()> {
        self.sample.clear();
        self.sample.extend(words);
        let (&thread, after_thread) = self.sample.split_first()?;
        self.groups.iter_mut().find_map(|group| {
            if let Some(totals) = group.totals(after_thread) {
                group.samples.switch = Some((thread, totals));
            } else {
                let totals = group.totals(&self.sample)?;
                group.samples.first.get_or_insert(totals);
                group.samples.last = Some(totals);
            }
            Some(())
        })
    }

    /// Has the task that is running now be charged up to this reading of the group at `place`.
    pub fn await_task(&mut self, place: usize, words: &[u64]) {
        let group = &mut self.groups[place];
        group.awaited = group.totals(words);
    }

    /// Notes that `occupant` has had the CPU for `time` nanoseconds.
    pub fn add(&mut self, occupant: Occupant, time: u64, ending: Ending, batch: &mut RecordBatch) {
        if !self.is_wanted {
            return;
        }
        match occupant {
            Occupant::Task(ids) => {
                self.busy = self.busy.saturating_add(time);
                if self.times.len() < MOST_WATCHED || self.times.contains_key(&ids) {
                    let own = self.times.entry(ids).or_default();
                    *own = own.saturating_add(time);
                }
                let work = &mut batch.reads.entry(ids).or_default().work;
                work.time = work.time.saturating_add(time);
                for group in &mut self.groups {
                    if let Some(counts) = group.step(time, ending) {
                        work[group.events.pair] += counts;
                    }
                }
            }
            Occupant::Idle => {
                self.idle = self.idle.saturating_add(time);
                for group in &mut self.groups {
                    group.step(time, ending);
                }
            }
            Occupant::Unknown => {
                for group in &mut self.groups {
                    group.step(time, ending);
                    // After a loss, the group's last sample can be that of an earlier switch.
                    group.has_missed_switch = true;
                }
            }
        }
    }

    /// Returns the pairs whose events have been seen to count.
    pub fn proven(&self) -> impl Iterator<Item = Pair> + '_ {
        let groups = self.groups.iter();
        let proven = groups.filter(|group| group.events.is_proven_by(group.entered.amounts));
        proven.map(|group| group.events.pair)
    }

    /// Returns the share of the time since the last reading in which the CPU was busy. That is the
    /// tasks' time, unless its cycles prove more, as when it handles interrupts while idle.
    pub fn busy_share(&self) -> f64 {
        let of_tasks = self.busy as f64 / self.busy.saturating_add(self.idle).max(1) as f64;
        let ipc = self
            .groups
            .iter()
            .find(|group| group.events.pair == Pair::Ipc);
        let of_cycles = ipc.map_or(0.0, |group| {
            let (now, before) = (group.entered, group.concluded);
            let cycles = now.amounts[0].saturating_sub(before.amounts[0]);
            let running = now.running.saturating_sub(before.running).max(1);
            cycles as f64 / (FASTEST_CLOCK * running as f64)
        });
        of_tasks.max(of_cycles.min(1.0))
    }

    /// Ends a reading in which the sibling was busy for this `share` of the time.
    pub fn conclude(&mut self, share: f64, batch: &mut RecordBatch) {
        self.busy = 0;
        self.idle = 0;
        for group in &mut self.groups {
            group.concluded = group.entered;
        }
        for (ids, time) in self.times.drain() {
            let work = &mut batch.reads.entry(ids).or_default().work;
            work.watched = work.watched.saturating_add(time);
            work.sibling_busy = work
                .sibling_busy
                .saturating_add((time as f64 * share) as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::work::Work;
    use crate::source::work::tests::{processor, GENOA};

    const ID: u64 = 77;

    /// A CPU with the group for IPC, which runs one cycle in a nanosecond.
    struct Cpu {
        decoder: WorkDecoder,
        batch: RecordBatch,
        totals: Totals,
    }

    fn task(pid: u32) -> TaskIds {
        TaskIds { pid, cgroup: 1 }
    }

    impl Cpu {
        fn new() -> Self {
            let mut decoder = WorkDecoder::new(true);
            let events = EventGroup::new(Pair::Ipc, &processor(GENOA).0);
            let samplers = Samplers {
                leader: ID,
                has_timer: true,
            };
            decoder.add_group(events.unwrap(), samplers);
            Self {
                decoder,
                batch: RecordBatch::default(),
                totals: Totals::default(),
            }
        }

        /// Has `pid`, whose IPC is its id, run for `time`, of which the group has `counted` a part.
        fn advance(&mut self, pid: u32, time: u64, counted: u64) {
            let totals = &mut self.totals;
            totals.enabled += time;
            totals.running += counted;
            if pid > 0 {
                totals.amounts[0] += counted;
                totals.amounts[1] += counted * u64::from(pid);
            }
        }

        fn reading(totals: Totals) -> Vec<u64> {
            let [cycles, instructions] = totals.amounts;
            let head = [4, totals.enabled, totals.running, 0, ID];
            [&head[..], &[cycles, 78, instructions, 79, 0, 80]].concat()
        }

        /// Samples the group at a switch away from `pid`, or else by its timer.
        fn sample(&mut self, pid: Option<u32>) {
            let thread = pid.map(u64::from).into_iter();
            let words = thread.chain(Self::reading(self.totals));
            self.decoder.take_sample(words).unwrap();
        }

        /// Advances up to a switch, which the group sees if it `is_on` by then.
        fn run(&mut self, pid: u32, time: u64, counted: u64, is_on: bool) {
            self.advance(pid, time, counted);
            if is_on {
                self.sample(Some(pid));
            }
            self.switch(pid, time);
        }

        fn switch(&mut self, pid: u32, time: u64) {
            let occupant = match pid {
                0 => Occupant::Idle,
                _ => Occupant::Task(task(pid)),
            };
            let ending = Ending::Switch(pid.into());
            self.decoder.add(occupant, time, ending, &mut self.batch);
        }

        fn work(&self, pid: u32) -> Work {
            let mut work = self.batch.reads[&task(pid)].work;
            work.set_proven(&Vec::from_iter(self.decoder.proven()));
            work
        }
    }

    #[test]
    fn a_group_that_runs_throughout_is_exact() {
        let mut cpu = Cpu::new();
        for (pid, time) in [(2, 10), (0, 500), (3, 7), (2, 1)] {
            cpu.run(pid, time, time, true);
        }
        assert_eq!(cpu.work(2), Work::new(11, 11, 22));
        assert_eq!(cpu.work(3), Work::new(7, 7, 21));
    }

    #[test]
    fn a_step_of_two_tasks_goes_to_neither() {
        let mut cpu = Cpu::new();
        cpu.run(2, 100, 50, false);
        cpu.run(3, 100, 50, true);
        assert_eq!((cpu.work(2).ipc(), cpu.work(3).ipc()), (None, None));
        cpu.run(3, 100, 50, true);
        let work = cpu.work(3);
        assert_eq!((work.ipc(), work.cycles()), (Some(3.0), Some(200)));
        assert_eq!(work.coverage(Pair::Ipc), 0.25);
    }

    #[test]
    fn the_timer_tells_apart_tasks_that_change_in_step_with_the_turns() {
        let mut cpu = Cpu::new();
        for _ in 0..10 {
            // The group's turn begins in the middle of one task, and ends in the middle of the other.
            cpu.advance(2, 70, 20);
            cpu.sample(None);
            cpu.advance(2, 30, 30);
            cpu.sample(Some(2));
            cpu.switch(2, 100);
            cpu.advance(3, 20, 20);
            cpu.sample(None);
            cpu.advance(3, 80, 30);
            cpu.switch(3, 100);
        }
        for (pid, coverage) in [(2, 0.32), (3, 0.2)] {
            let work = cpu.work(pid);
            assert_eq!((work.ipc(), work.cycles()), (Some(pid.into()), Some(1000)));
            assert_eq!(work.coverage(Pair::Ipc), coverage);
        }
    }

    #[test]
    fn the_probe_charges_the_running_task_and_a_loss_charges_nobody() {
        let mut cpu = Cpu::new();
        let running = Occupant::Task(task(2));
        for (occupant, total) in [(Occupant::Unknown, 100), (running, 200), (running, 300)] {
            cpu.advance(2, total - cpu.totals.enabled, 100);
            cpu.decoder.await_task(0, &Cpu::reading(cpu.totals));
            cpu.decoder
                .add(occupant, 100, Ending::Probe, &mut cpu.batch);
        }
        assert_eq!(cpu.work(2)[Pair::Ipc].amounts, [100, 200]);
    }

    #[test]
    fn a_siblings_share_is_weighted_by_the_time_beside_it() {
        let mut cpu = Cpu::new();
        cpu.run(2, 300, 300, true);
        cpu.run(0, 100, 100, true);
        assert_eq!(cpu.decoder.busy_share(), 0.75);
        cpu.decoder.conclude(1.0, &mut cpu.batch);
        cpu.run(2, 100, 100, true);
        cpu.decoder.conclude(0.0, &mut cpu.batch);
        assert_eq!(cpu.work(2).sibling_busy_ratio(), Some(0.75));

        cpu.totals.amounts[0] += 300;
        cpu.run(0, 100, 100, true);
        assert_eq!(cpu.decoder.busy_share(), 0.5);
    }
}
