// SPDX-License-Identifier: GPL-2.0

//! The events and the ring of one CPU.
//!
//! A task that never yields writes no sample. A reading therefore reads the counters, and has a
//! timer, the probe, name the task that is running. The probe is outside the counters' group, which
//! perf would stop with it if it were throttled. It is never disabled, only slowed, because enabling
//! an event restarts the uncore's events on that CPU.

use super::records::{Decoder, RecordBatch};
use super::work::{Samplers, WorkDecoder};
use crate::source::fills::{fill_error, Fills};
use crate::source::work::{placeholder, WorkEvents};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag, Sampler};
use perf_event_open_sys::ioctls;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;
use uncore_os::cpus::{self, Cpus};
use uncore_os::perf::{self, set_period, software};
use uncore_os::sysfs;

/// The most descriptors that a CPU needs for its fills.
pub(crate) const DESCRIPTORS: usize = 6;
pub(crate) const PROBE_PERIOD: Duration = Duration::from_millis(1);
const RESTING_PERIOD: Duration = Duration::from_secs(86_400);
/// It holds about 4,000 switches, and is within what any user may lock for a CPU.
const RING: usize = 256 << 10;
/// The most words in a reading of any group.
const MOST_WORDS: usize = 16;
const CAP_IPC_LOCK: u64 = 1 << 14;

pub(crate) struct Options {
    pub(crate) fills: Fills,
    pub(crate) has_cgroups: bool,
    pub(crate) includes_guests: bool,
    pub(crate) work: WorkEvents,
}

impl Options {
    /// Work takes a second sample at each switch, so its ring is larger if we may lock that much.
    fn ring(&self) -> usize {
        let status = || procfs::process::Process::myself()?.status();
        let may_lock = || status().is_ok_and(|status| status.capeff & CAP_IPC_LOCK != 0);
        if !self.work.groups.is_empty() && may_lock() {
            2 * RING
        } else {
            RING
        }
    }
}

/// Returns the nanoseconds between the samples of a group that takes turns. Each turn has two or three.
fn period_within_turns() -> u64 {
    let turn = Path::new("/sys/bus/event_source/devices/cpu/perf_event_mux_interval_ms");
    let milliseconds: u32 = sysfs::read_number(turn).unwrap_or(1);
    u64::from(milliseconds) * 400_000
}

/// Has `event` write into the ring of `sampler`.
fn share_ring(event: &Counter, sampler: &Sampler) -> io::Result<()> {
    // SAFETY: Both descriptors are open, and the call takes no pointer.
    Errno::result(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), sampler.as_raw_fd()) })?;
    Ok(())
}

/// Returns the words of a reading of the group of `leader`.
fn read_group(leader: &Counter) -> Result<Vec<u64>> {
    let mut room = [0; MOST_WORDS];
    let words = perf::read_words(leader, &mut room).context("cannot read the core PMU")?;
    Ok(words.into())
}

/// Returns whether samples can have their task's cgroup, which takes Linux 5.7 and its controller.
pub(crate) fn kernel_names_cgroups() -> bool {
    let trial = Builder::new(Software::DUMMY)
        .sample(SampleFlag::CGROUP)
        .build();
    !trial.is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput)
}

/// perf refuses a ring with the same error as it does an event, but the remedy is another.
fn ring_error(error: io::Error) -> io::Error {
    if error.kind() != io::ErrorKind::PermissionDenied {
        return error;
    }
    io::Error::other(
        "its ring needs more locked memory than this user has left; stop the user's other \
         profilers, raise 'ulimit -l' or kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK",
    )
}

pub(crate) struct Cpu {
    switches: Sampler,
    probe: Counter,
    counters: Vec<Counter>,
    /// The leader of each group of work, and the other events, which only have to stay open.
    work_leaders: Vec<Counter>,
    work_members: Vec<Counter>,
    /// The threads of its core.
    pub(crate) siblings: Cpus,
    pub(crate) decoder: Decoder,
    is_probing: bool,
    is_alive: bool,
    /// The nanoseconds since the last reading in which every read has found its task.
    covered: u64,
}

impl Cpu {
    /// Starts the events, or returns `None` if the CPU has gone offline.
    pub(crate) fn open(number: usize, options: &Options, wake: &Epoll) -> Result<Option<Self>> {
        match Self::build(number, options, wake) {
            Err(error) if error.raw_os_error() == Some(Errno::ENODEV as i32) => Ok(None),
            result => result.map(Some).map_err(fill_error),
        }
    }

    fn build(number: usize, options: &Options, wake: &Epoll) -> io::Result<Self> {
        let sampling = |event, period| {
            let mut builder = software(event, number);
            builder.sample_period(period).sample(SampleFlag::TID);
            if options.has_cgroups {
                builder.sample(SampleFlag::CGROUP);
            }
            builder.clockid(Clock::MONOTONIC);
            builder
        };
        // A group that took turns would miss switches, and charge one task for another's reads.
        let mut switches = sampling(Software::CONTEXT_SWITCHES, 1);
        switches.pinned(true).wakeup_watermark(RING / 4);
        // The builder's own method would add an id to each count.
        let format = ReadFormat::GROUP | ReadFormat::TOTAL_TIME_ENABLED;
        switches.sample(SampleFlag::READ).attrs_mut().read_format = format.bits();
        let mut switches = switches.build()?;
        let mut counters = Vec::new();
        for mut builder in options.fills.builders(options.includes_guests) {
            builder.any_pid().one_cpu(number).clockid(Clock::MONOTONIC);
            counters.push(builder.enabled(true).build_with_group(&mut switches)?);
        }
        let mut switches = switches.sampled(options.ring()).map_err(ring_error)?;

        let mut probe = sampling(Software::CPU_CLOCK, RESTING_PERIOD.as_nanos() as u64);
        probe.sample(SampleFlag::TIME).sample_id_all(true);
        probe.comm(true).task(true).cgroup(options.has_cgroups);
        let probe = probe.enabled(true).build()?;
        share_ring(&probe, &switches)?;
        // A group that perf has given up reports a hang-up for ever, hence the edge.
        let readable = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        wake.add(perf::descriptor(&switches), readable)?;
        switches.enable()?;

        let list = format!("/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list");
        let work = WorkDecoder::new(!options.work.groups.is_empty());
        let mut cpu = Self {
            decoder: Decoder::new(options.fills, work, options.has_cgroups),
            switches,
            probe,
            counters,
            work_leaders: Vec::new(),
            work_members: Vec::new(),
            siblings: cpus::read(Path::new(&list)).unwrap_or_default(),
            is_probing: false,
            is_alive: true,
            covered: 0,
        };
        cpu.add_work(number, options)?;
        Ok(cpu)
    }

    /// Starts the groups of work. They come after the fills, so perf writes their samples first.
    fn add_work(&mut self, number: usize, options: &Options) -> io::Result<()> {
        let sampling = |event, period| {
            let mut builder = software(event, number);
            builder.sample_period(period).clockid(Clock::MONOTONIC);
            builder.sample(SampleFlag::READ);
            let times = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
            builder.attrs_mut().read_format = (ReadFormat::GROUP | ReadFormat::ID | times).bits();
            builder
        };
        for group in &options.work.groups {
            let mut leader = sampling(Software::CONTEXT_SWITCHES, 1);
            let mut leader = leader.sample(SampleFlag::TID).build()?;
            for mut builder in group.builders(options.includes_guests) {
                builder.any_pid().one_cpu(number).clockid(Clock::MONOTONIC);
                let member = builder.enabled(true).build_with_group(&mut leader)?;
                self.work_members.push(member);
            }
            share_ring(&leader, &self.switches)?;
            let samplers = Samplers {
                leader: leader.id(),
                has_timer: options.work.idle_turn.is_some(),
            };
            if samplers.has_timer {
                let mut timer = sampling(Software::CPU_CLOCK, period_within_turns());
                // Samples without ticks between them would have perf throttle the group.
                timer.exclude_idle(true).enabled(true);
                let timer = timer.build_with_group(&mut leader)?;
                share_ring(&timer, &self.switches)?;
                self.work_members.push(timer);
            }
            self.decoder.work.add_group(group.clone(), samplers);
            leader.enable()?;
            self.work_leaders.push(leader);
        }
        if let Some(counters) = options.work.idle_turn {
            let mut group = placeholder(counters, number)?;
            group[0].enable()?;
            self.work_members.extend(group);
        }
        Ok(())
    }

    /// Adds the records that have arrived to `batch`, but a ring's worth at most.
    pub(crate) fn drain(&mut self, batch: &mut RecordBatch) {
        let mut taken = 0;
        while let Some(record) = self.switches.next_record() {
            let bytes = record.to_contiguous();
            self.decoder.take(record.ty(), &bytes, batch);
            taken += bytes.len();
            if taken > 2 * RING {
                break;
            }
        }
    }

    /// Reads the counters, and starts the probe that will say whose the latest reads are.
    pub(crate) fn ask(&mut self) -> Result<()> {
        let fills = read_group(&self.switches)?;
        // perf gives nothing for a pinned group that does not fit, and splits one whose CPU leaves.
        self.is_alive = fills.len() == self.counters.len() + 3;
        if self.is_alive {
            self.decoder.await_task(fills.into_iter());
            for (place, leader) in self.work_leaders.iter().enumerate() {
                self.decoder.work.await_task(place, &read_group(leader)?);
            }
            self.is_probing = true;
            set_period(&self.probe, PROBE_PERIOD.as_nanos() as u64)?;
        }
        Ok(())
    }

    pub(crate) fn set_socket(&mut self, socket: Option<u32>) {
        self.decoder.socket = socket;
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.is_probing
    }

    pub(crate) fn rest_if_answered(&mut self) -> Result<()> {
        if self.decoder.is_waiting() {
            return Ok(());
        }
        self.rest()
    }

    pub(crate) fn rest(&mut self) -> Result<()> {
        if !self.is_probing {
            return Ok(());
        }
        self.is_probing = false;
        set_period(&self.probe, RESTING_PERIOD.as_nanos() as u64)
    }

    /// Ends a `span` of so many nanoseconds.
    pub(crate) fn conclude(&mut self, span: u64) {
        if self.decoder.conclude() {
            self.covered += span;
        }
    }

    /// Ends a reading, and returns for how much of it the CPU was followed. If its events have
    /// stopped, nothing says when.
    pub(crate) fn take_covered(&mut self) -> u64 {
        let covered = std::mem::take(&mut self.covered);
        if self.is_alive {
            covered
        } else {
            0
        }
    }

    pub(crate) fn has_counted(&self) -> bool {
        self.decoder.has_counted()
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.is_alive
    }
}
