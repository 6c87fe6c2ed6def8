// SPDX-License-Identifier: GPL-2.0

//! A machine that is only files, with a source that follows a script.

use crate::run::host::Host;
use crate::run::users::Uncounted;
use anyhow::Result;
use mock_machine::MockMachine;
use std::collections::{BTreeMap, VecDeque};
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use uncore_core::catalogue::{READ_BYTES, WRITE_BYTES};
use uncore_core::source::{Closing, Entry, Header, Sample, Sampled, Source, Tasks};
use uncore_core::{
    Counter, Monitor, NumaMap, Plan, Processor, Request, SourceKind, TaskReads, Topology,
};

/// How many periods a script has.
pub const PERIODS: u64 = 4;
/// What each counter of reads, of writes and of anything else counts in a period.
pub const READS: u64 = 3000;
pub const WRITES: u64 = 1000;
pub const OTHERS: u64 = 500;

const ORIGIN: u64 = 1_000_000_000;

/// Gives the reading of tasks that ends with the period of this number, if one does.
pub type TaskScript = Box<dyn FnMut(u64) -> Option<TaskReads> + Send>;

pub struct ScriptedHost {
    pub machine: MockMachine,
    /// What each counter counts in a period.
    pub count: fn(&Counter) -> u64,
    /// The channels of its NUMA nodes, which cannot be measured here.
    pub numa: Option<NumaMap>,
    /// The tasks of the next source.
    pub tasks: Mutex<Option<TaskScript>>,
    /// The source that each plan has chosen.
    pub sources: Mutex<Vec<SourceKind>>,
    /// While this is `Some`, the sources that have played their script do not end.
    pub held: Mutex<Option<Vec<UnixStream>>>,
}

impl ScriptedHost {
    pub fn new(machine: MockMachine) -> Self {
        Self {
            machine,
            count: count_in_a_period,
            numa: None,
            tasks: Mutex::default(),
            sources: Mutex::default(),
            held: Mutex::default(),
        }
    }

    /// Has the sources that are held go on for so many more `periods`.
    pub fn play(&self, periods: u64) {
        for clock in self.held.lock().unwrap().iter_mut().flatten() {
            clock.write_all(&vec![0; periods as usize]).unwrap();
        }
    }
}

impl Host for ScriptedHost {
    fn topology(&self) -> Result<Topology> {
        let mut topology = Topology::read(self.machine.root(), self.machine.processor())?;
        topology.numa.clone_from(&self.numa);
        Ok(topology)
    }

    fn rediscover(&self) -> Result<Topology> {
        self.topology()
    }

    fn processor(&self) -> Processor {
        self.machine.processor()
    }

    fn open(&self, plan: &Plan) -> Result<Monitor> {
        self.sources.lock().unwrap().push(plan.source());
        let (mut clock, ticks) = UnixStream::pair()?;
        clock.write_all(&[0; PERIODS as usize])?;
        if let Some(held) = &mut *self.held.lock().unwrap() {
            held.push(clock);
        }
        let mut script = Script::new(plan, ticks, self.count)?;
        script.tasks = self.tasks.lock().unwrap().take();
        script.header.has_tasks = script.tasks.is_some();
        Ok(Monitor::over(plan, script))
    }

    fn tasks(&self, _: &Request, _: &Topology) -> Result<Option<Tasks>> {
        Ok(None)
    }

    fn spare_tasks(&self, _: &Processor) -> Result<Tasks, Uncounted> {
        Err(Uncounted::Denied)
    }
}

enum Step {
    Header,
    Opened(usize),
    /// The stream, and the number of the period.
    Sample(usize, u64),
    Tasks(Box<TaskReads>),
    Closed(usize),
    End,
}

/// Each byte of `ticks` is one period, and their end is the source's.
struct Script {
    ticks: UnixStream,
    header: Header,
    streams: Vec<Vec<Counter>>,
    steps: VecDeque<Step>,
    periods: u64,
    count: fn(&Counter) -> u64,
    counts: Vec<u64>,
    tasks: Option<TaskScript>,
    /// The reading of tasks that has just been given.
    reads: Option<Box<TaskReads>>,
    has_begun: bool,
    has_ended: bool,
}

impl Script {
    fn new(plan: &Plan, ticks: UnixStream, count: fn(&Counter) -> u64) -> Result<Self> {
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for counter in plan.counters() {
            domains.entry(counter.domain).or_default().push(counter);
        }
        let mut header = plan.header()?;
        header.origin_ns = ORIGIN;
        header.streams = domains.len() as u32;
        let mut steps = VecDeque::from([Step::Header]);
        for stream in 0..domains.len() {
            steps.extend([Step::Opened(stream), Step::Sample(stream, 0)]);
        }
        ticks.set_nonblocking(true)?;
        Ok(Self {
            ticks,
            header,
            streams: domains.into_values().collect(),
            steps,
            periods: 0,
            count,
            counts: Vec::new(),
            tasks: None,
            reads: None,
            has_begun: false,
            has_ended: false,
        })
    }
}

fn count_in_a_period(counter: &Counter) -> u64 {
    if counter.measures_any(&[&READ_BYTES]) {
        READS
    } else if counter.measures_any(&[&WRITE_BYTES]) {
        WRITES
    } else {
        OTHERS
    }
}

impl Source for Script {
    fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        let Some(step) = self.steps.pop_front() else {
            return Ok(None);
        };
        self.has_begun |= self.steps.is_empty();
        self.reads = None;
        Ok(Some(match step {
            Step::Header => Entry::Header(&self.header),
            Step::Opened(stream) => Entry::Opened(stream as u32, &self.streams[stream]),
            Step::Sample(stream, period) => {
                let counters = self.streams[stream].iter();
                self.counts = counters
                    .map(|counter| period * (self.count)(counter))
                    .collect();
                let time = ORIGIN + period * self.header.period_ns;
                Entry::Sample(Sample::new(stream as u32, time, &self.counts))
            }
            Step::Tasks(reads) => Entry::Tasks(self.reads.insert(reads)),
            Step::Closed(stream) => {
                let mut closing = Closing::default();
                closing.stream = stream as u32;
                closing.produced = self.periods + 1;
                Entry::Closed(closing)
            }
            Step::End => {
                self.has_ended = true;
                Entry::End
            }
        }))
    }

    fn is_live(&self) -> bool {
        true
    }
}

impl Sampled for Script {
    fn has_begun(&self) -> bool {
        self.has_begun
    }

    fn receive(&mut self) -> Result<usize> {
        let streams = 0..self.streams.len();
        match self.has_begun.then(|| self.ticks.read(&mut [0; 64])) {
            Some(Ok(0)) => {
                self.steps.extend(streams.map(Step::Closed));
                self.steps.push_back(Step::End);
            }
            Some(Ok(ticks)) => {
                for _ in 0..ticks {
                    self.periods += 1;
                    let reads = self.tasks.as_mut().and_then(|tasks| tasks(self.periods));
                    if let Some(mut reads) = reads {
                        reads.time = ORIGIN + self.periods * self.header.period_ns;
                        self.steps.push_back(Step::Tasks(reads.into()));
                    }
                    let samples = streams
                        .clone()
                        .map(|stream| Step::Sample(stream, self.periods));
                    self.steps.extend(samples);
                }
            }
            Some(Err(_)) | None => {}
        }
        Ok(self.steps.len())
    }

    /// The script plays to its own end in any case.
    fn end(&mut self) -> Result<()> {
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

impl AsFd for Script {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ticks.as_fd()
    }
}
