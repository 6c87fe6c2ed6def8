// SPDX-License-Identifier: GPL-2.0

//! What every process reads from DRAM, by each CPU's own counters.
//!
//! Each context switch writes a sample that names the outgoing task and holds the CPU's running
//! count of fills. So the cost follows the CPUs and the switches, whatever the number of cgroups.

mod cgroups;
mod cpu;
mod family;
mod names;
mod owners;
mod pods;
mod records;
mod resctrl;
#[cfg(test)]
mod tests;
mod work;

pub use owners::FoundCgroups;

pub(crate) use family::Follower;

use crate::catalogue::work::Pair;
use crate::entry::clock::now;
use crate::entry::task_reads::TaskReads;
use crate::source::fills::Fills;
use crate::source::work::WorkEvents;
use anyhow::{Context, Result};
use cpu::Cpu;
use family::Family;
use names::{Names, Scan};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use owners::Owners;
use records::RecordBatch;
use resctrl::Monitoring;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, ScopedJoinHandle};
use std::time::{Duration, Instant};
use uncore_os::cpus;
use uncore_os::kvm::may_include_guests;
use uncore_os::perf::reserve_descriptors;

/// How long a reading waits for a CPU to say what it runs. Its reads can then be an interval late.
const PATIENCE: Duration = Duration::from_secs(2);
/// How many entries a batch may have before their ids are resolved, which bounds its memory.
const MOST_UNNAMED: usize = 4096;
/// The least time between looks for the names that lost records may have held.
const SCAN_SPACING: Duration = Duration::from_secs(10);
/// How long it takes to see which cgroups are the heaviest.
const TRIAL: Duration = Duration::from_millis(100);
/// What marks the descriptor that ends the reader.
const STOP: u64 = 1;

#[derive(Default)]
struct State {
    cpus: BTreeMap<usize, Cpu>,
    batch: RecordBatch,
    names: Names,
    /// What has been named since the last reading.
    reads: TaskReads,
    family: Option<Family>,
    /// Whether the fills have been seen to count, and which of the other events have.
    has_counted: bool,
    proven: Vec<Pair>,
}

impl State {
    fn drain(&mut self) {
        for cpu in self.cpus.values_mut() {
            cpu.drain(&mut self.batch);
        }
        if self.batch.size() > MOST_UNNAMED {
            self.resolve();
        }
    }

    fn resolve(&mut self) {
        let batch = self.batch.take();
        if let Some(family) = &mut self.family {
            family.add(&batch);
        }
        self.names.resolve(batch, &mut self.reads);
    }

    /// Takes in all that has been counted so far, which interrupts every CPU.
    fn catch_up(&mut self) -> Result<()> {
        for cpu in self.cpus.values_mut() {
            cpu.drain(&mut self.batch);
            cpu.ask()?;
        }
        let asked = Instant::now();
        while self.cpus.values().any(Cpu::is_awaited) && asked.elapsed() < PATIENCE {
            thread::sleep(cpu::PROBE_PERIOD);
            self.drain();
            for cpu in self.cpus.values_mut() {
                cpu.rest_if_answered()?;
            }
        }
        for cpu in self.cpus.values_mut() {
            cpu.rest()?;
            self.has_counted |= cpu.has_counted();
            for pair in cpu.decoder.work.proven() {
                if !self.proven.contains(&pair) {
                    self.proven.push(pair);
                }
            }
        }
        Ok(())
    }

    /// Ends a `span` of so many nanoseconds on each CPU.
    fn conclude(&mut self, span: u64) {
        for cpu in self.cpus.values_mut() {
            cpu.conclude(span);
        }
    }

    /// Ends what [`State::catch_up`] began.
    fn release(&mut self) {
        for cpu in self.cpus.values_mut() {
            cpu.decoder.release(&mut self.batch);
        }
    }

    /// Gives the tasks of each CPU the share of the reading in which its sibling was busy.
    fn charge_siblings(&mut self) {
        let mut shares = BTreeMap::new();
        for (&number, cpu) in &self.cpus {
            // Only the later of two threads to come online has seen the other.
            for other in cpu.siblings.iter().filter(|&&other| other != number) {
                if let Some(sibling) = self.cpus.get(other) {
                    shares.insert(number, sibling.decoder.work.busy_share());
                    shares.insert(*other, cpu.decoder.work.busy_share());
                }
            }
        }
        for (number, cpu) in &mut self.cpus {
            let share = shares.get(number).copied().unwrap_or(0.0);
            cpu.decoder.work.conclude(share, &mut self.batch);
        }
    }
}

/// What a reading shares with the thread that empties the rings.
struct Shared {
    state: Mutex<State>,
    wake: Epoll,
    stop: EventFd,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The rings are emptied meanwhile, or the scan would itself cause losses.
    fn scan(&self) {
        let round = self.state().names.begin_scan();
        let scan = Scan::take(round);
        self.state().names.learn(scan);
    }

    /// Empties the rings whenever one fills, whatever the other threads are waiting for.
    fn follow(&self) {
        thread::scope(|scope| {
            let mut scan: Option<ScopedJoinHandle<'_, ()>> = None;
            loop {
                let mut events = [EpollEvent::empty(); 64];
                let count = self.wake.wait(&mut events, None::<u8>).unwrap_or(0);
                if events[..count].iter().any(|event| event.data() == STOP) {
                    return;
                }
                let mut state = self.state();
                state.drain();
                // A run without intervals has no reading that would weed the names.
                if state.names.is_crowded()
                    && scan.as_ref().is_none_or(ScopedJoinHandle::is_finished)
                {
                    let thread = thread::Builder::new();
                    scan = thread.spawn_scoped(scope, || self.scan()).ok();
                }
            }
        });
    }
}

/// Counters that follow the tasks of every CPU. They are closed on drop.
pub struct Tasks {
    shared: Arc<Shared>,
    reader: Option<JoinHandle<()>>,
    options: cpu::Options,
    /// The sockets that have been seen.
    sockets: BTreeSet<u32>,
    /// The time of the last reading, and that of the last one or of [`Tasks::keep_up`].
    read_at: u64,
    concluded_at: u64,
    scanned_at: Instant,
    resctrl: Option<Monitoring>,
}

impl Tasks {
    /// Starts counting. Do so before the uncore's events open, which this could restart.
    pub fn start(fills: Fills) -> Result<Self> {
        Self::open_all(fills, WorkEvents::default())
    }

    /// Does the same, and counts their `work` too. If nobody has asked for that, it is no reason
    /// to fail.
    pub fn with_work(fills: Fills, work: WorkEvents) -> Result<Self> {
        let is_optional = !work.is_asked_for && !work.groups.is_empty();
        match Self::open_all(fills, work) {
            Err(_) if is_optional => Self::start(fills),
            outcome => outcome,
        }
    }

    fn open_all(fills: Fills, work: WorkEvents) -> Result<Self> {
        let shared = Shared {
            state: Mutex::new(State {
                has_counted: fills.is_proven,
                ..State::default()
            }),
            wake: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            stop: EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?,
        };
        shared
            .wake
            .add(&shared.stop, EpollEvent::new(EpollFlags::EPOLLIN, STOP))?;
        let time = now();
        let mut tasks = Self {
            shared: Arc::new(shared),
            reader: None,
            options: cpu::Options {
                fills,
                has_cgroups: cpu::kernel_names_cgroups() && cgroups::are_known_to_perf(),
                includes_guests: may_include_guests(),
                work,
            },
            sockets: BTreeSet::new(),
            read_at: time,
            concluded_at: time,
            scanned_at: Instant::now(),
            resctrl: None,
        };
        let shared = tasks.shared.clone();
        tasks.open(&mut shared.state())?;
        let reader = thread::Builder::new().spawn(move || shared.follow());
        tasks.reader = Some(reader.context("cannot start a thread")?);
        // Only now, so that what is created meanwhile has a record.
        tasks.scan();
        Ok(tasks)
    }

    fn scan(&mut self) {
        self.shared.scan();
        self.scanned_at = Instant::now();
    }

    fn scan_if_due(&mut self) {
        let is_due = |names: &Names| names.has_lost || names.is_crowded();
        if self.scanned_at.elapsed() > SCAN_SPACING && is_due(&self.shared.state().names) {
            self.scan();
        }
    }

    /// Returns where the root of the cgroups is mounted, if it is.
    pub fn cgroup_root() -> Option<PathBuf> {
        cgroups::root()
    }

    /// Finds the cgroup or the owner that a user calls `text`, or says why there is none.
    pub fn find_cgroups(text: &str) -> Result<FoundCgroups> {
        let (top, paths) = cgroups::paths()?;
        if let Some(found) = Owners::default().find(text, &paths)? {
            return Ok(found);
        }
        let path = cgroups::find_among(text, &top, &paths)?;
        Ok(FoundCgroups {
            scope: path.clone(),
            paths: vec![path],
        })
    }

    pub(crate) fn follower(&self) -> Follower {
        Follower {
            shared: self.shared.clone(),
            fills: self.options.fills,
        }
    }

    /// Returns whether the kernel says which cgroup a task is in.
    pub fn has_cgroups(&self) -> bool {
        self.options.has_cgroups
    }

    /// Returns whether Slurm's jobs would show. With cgroup v1, it leaves them out of perf's hierarchy.
    pub fn can_have_jobs(&self) -> bool {
        !cgroups::are_perfs_own()
    }

    /// Returns whether only a part of the cgroups is mounted here, as in most containers. Those that
    /// exist already then have ids for names.
    pub fn lacks_cgroup_paths(&self) -> bool {
        cgroups::are_hidden()
    }

    /// Opens the events of each online CPU that has none, and returns how many CPUs are online.
    fn open(&mut self, state: &mut State) -> Result<usize> {
        let mut online = cpus::read(Path::new("/sys/devices/system/cpu/online"))?;
        let count = online.len();
        online.retain(|cpu| !state.cpus.contains_key(cpu));
        if online.is_empty() {
            return Ok(count);
        }
        reserve_descriptors(online.len() * (cpu::DESCRIPTORS + self.options.work.descriptors()))?;
        for number in online {
            if let Some(cpu) = Cpu::open(number, &self.options, &self.shared.wake)? {
                state.cpus.insert(number, cpu);
            }
        }
        let socket = |&cpu: &usize| cpus::socket(Path::new("/sys"), cpu).ok();
        let sockets = Vec::from_iter(state.cpus.keys().map(socket));
        self.sockets.extend(sockets.iter().flatten());
        for (cpu, socket) in state.cpus.values_mut().zip(sockets) {
            cpu.set_socket(socket.filter(|_| self.sockets.len() > 1));
        }
        Ok(count)
    }

    /// Has resctrl monitor the heaviest cgroups, and returns whether it counts their writes.
    ///
    /// That changes masks which the whole machine shares, until this is dropped.
    pub fn add_resctrl(&mut self) -> Result<bool> {
        thread::sleep(TRIAL);
        let monitoring = Monitoring::start(&self.read()?)?;
        Ok(self.resctrl.insert(monitoring).has_writes)
    }

    /// Returns what has been read since the last call.
    pub fn read(&mut self) -> Result<TaskReads> {
        let mut reads = self.read_cpus()?;
        reads.resctrl = self.resctrl.as_ref().map(|resctrl| resctrl.read(&reads));
        Ok(reads)
    }

    /// Returns whether seldom readings lose nothing. Each weighs the work against its sibling's, and
    /// chooses the cgroups for resctrl.
    pub(crate) fn can_wait(&self) -> bool {
        self.resctrl.is_none() && self.options.work.groups.is_empty()
    }

    /// Finds the names of the tasks that have run while those exist, and interrupts no CPU.
    pub(crate) fn keep_up(&mut self) {
        self.scan_if_due();
        let time = now();
        let state = &mut *self.shared.state();
        state.drain();
        state.conclude(time.saturating_sub(self.concluded_at));
        state.resolve();
        state.reads.join_ended();
        self.concluded_at = time;
    }

    fn read_cpus(&mut self) -> Result<TaskReads> {
        self.scan_if_due();
        let time = now();
        let shared = self.shared.clone();
        let state = &mut *shared.state();
        state.catch_up()?;
        let followed = state.cpus.len();
        state.conclude(time.saturating_sub(self.concluded_at));
        self.concluded_at = time;
        let each_covered = state.cpus.values_mut().map(Cpu::take_covered);
        let all_covered: u128 = each_covered.map(u128::from).sum();
        state.charge_siblings();
        state.resolve();
        state.release();
        for process in state.reads.processes.values_mut() {
            for reads in process.reads.values_mut() {
                reads.work.set_proven(&state.proven);
            }
        }
        let includes_guests = may_include_guests();
        let are_current = includes_guests == self.options.includes_guests;
        self.options.includes_guests = includes_guests;
        state.cpus.retain(|_, cpu| are_current && cpu.is_alive());
        let cpus = self.open(state)?.max(followed).max(1);

        let span = time.saturating_sub(self.read_at);
        self.read_at = time;
        let covered = (all_covered / cpus as u128) as u64;
        if let Some(family) = &mut state.family {
            family.has_gap |= covered < span;
        }
        Ok(TaskReads {
            time,
            span,
            covered,
            has_counted: state.has_counted,
            has_remote: self.options.fills.events.remote.is_some(),
            ..std::mem::take(&mut state.reads)
        })
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        let Some(reader) = self.reader.take() else {
            return;
        };
        if self.shared.stop.write(1).is_ok() {
            let _ = reader.join();
        }
    }
}
