// SPDX-License-Identifier: GPL-2.0

//! One `cpu-clock` timer, the program that it runs, and the ring that the program writes to.

use super::program::{self, Record};
use anyhow::{anyhow, Context, Result};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use perf_event::events::Software;
use perf_event::{Builder, ReadFormat, SampleFlag};
use perf_event_open_sys::bindings::{PERF_RECORD_SAMPLE, PERF_RECORD_UNTHROTTLE};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use uncore_os::bpf::{self, Memory, ProgramType};
use uncore_os::perf::{self, open_error, set_period, software};

/// A ring holds about this many nanoseconds of records, within the bounds that follow.
const HELD: u64 = 1_000_000_000;
const LEAST_RING: u64 = 16 << 10;
const MOST_RING: u64 = 8 << 20;

/// The descriptors that a sampler needs.
pub(crate) const DESCRIPTORS: usize = 5;

pub(crate) struct Sampler {
    /// Its ring only ever says that perf has throttled it.
    timer: perf_event::Sampler,
    output: perf_event::Sampler,
    _events: OwnedFd,
    period: u64,
    words: Vec<u64>,
    /// The bytes of the output's ring.
    pub(crate) ring: u64,
}

/// Opens an event with a ring, or returns `None` if its CPU is offline.
fn open(builder: &Builder<'_>, ring: u64) -> Result<Option<perf_event::Sampler>> {
    let event = match builder.build() {
        Err(error) if error.raw_os_error() == Some(Errno::ENODEV as i32) => return Ok(None),
        result => result.map_err(|error| open_error(error, "cpu-clock"))?,
    };
    let failure = || format!("cannot map {ring} bytes for the recording; raise 'ulimit -l'");
    event.sampled(ring as usize).with_context(failure).map(Some)
}

fn bpf_error(error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "that takes root, or CAP_BPF and CAP_PERFMON. Use sudo, or record with '--source poll \
             -I 10ms'"
        }
        _ => "that takes Linux 5.7 or later with CONFIG_BPF_EVENTS=y. Use 'uncore stat -I'",
    };
    anyhow!("cannot load the BPF program that records with no module: {error}; {remedy}")
}

impl Sampler {
    /// Makes a stopped sampler for groups of events on `cpu`, or returns `None` if that is offline.
    ///
    /// `wake` becomes readable when [`Sampler::next_record`] or [`Sampler::unthrottle`] is due.
    pub(crate) fn new(
        cpu: usize,
        groups: &[Vec<RawFd>],
        period: u64,
        wake: &Epoll,
    ) -> Result<Option<Self>> {
        let sizes: Vec<_> = groups.iter().map(Vec::len).collect();
        let words = program::record_words(&sizes);
        let ring = (8 * (words as u64 + 2) * HELD / period).next_power_of_two();
        let ring = ring.clamp(LEAST_RING, MOST_RING);
        let memory = Memory::new(words).map_err(bpf_error)?;

        let mut output = software(Software::BPF_OUTPUT, cpu);
        output.sample(SampleFlag::RAW).sample_period(1);
        output.wakeup_watermark(ring as usize / 4).enabled(true);
        let mut timer = software(Software::CPU_CLOCK, cpu);
        timer.sample_period(period).wakeup_watermark(1);
        timer.read_format(ReadFormat::TOTAL_TIME_RUNNING);
        // The timer comes first, so that the output cannot lose its CPU while the timer lives.
        let (Some(mut timer), Some(output)) = (open(&timer, 4096)?, open(&output, ring)?) else {
            return Ok(None);
        };

        let events = [groups.concat(), vec![output.as_raw_fd()]].concat();
        let events = bpf::event_array(&events).map_err(bpf_error)?;
        let program = program::assemble(&sizes, events.as_raw_fd(), memory.as_raw_fd());
        let program = bpf::load(ProgramType::PerfEvent, &program).map_err(bpf_error)?;
        timer.set_bpf(program.as_raw_fd()).map_err(bpf_error)?;
        for event in [&timer, &output] {
            wake.add(
                perf::descriptor(event),
                EpollEvent::new(EpollFlags::EPOLLIN, 0),
            )?;
        }
        Ok(Some(Self {
            timer,
            output,
            _events: events,
            period,
            words: vec![0; words],
            ring,
        }))
    }

    pub(crate) fn start(&mut self) -> Result<()> {
        self.timer.enable().context("cannot start a timer")
    }

    /// Restarts the timer with this period, if that is another.
    pub(crate) fn set_period(&mut self, period: u64) -> Result<()> {
        if period == self.period {
            return Ok(());
        }
        self.period = period;
        self.restart()
    }

    /// Returns the period that the timer has now.
    pub(crate) fn period(&self) -> u64 {
        self.period
    }

    /// Restarts the timer, even one that is throttled.
    pub(crate) fn restart(&mut self) -> Result<()> {
        set_period(&self.timer, self.period)
    }

    /// Restarts the timer if perf has throttled it.
    ///
    /// perf allows so many samples between two ticks, and an idle CPU has no tick.
    pub(crate) fn unthrottle(&mut self) -> Result<()> {
        let mut is_throttled = false;
        while let Some(record) = self.timer.next_record() {
            is_throttled = record.ty() != PERF_RECORD_UNTHROTTLE;
        }
        if is_throttled {
            self.restart()?;
        }
        Ok(())
    }

    /// Returns whether the timer has stopped for good, as it does when its CPU goes offline.
    ///
    /// One that was started only after that has an enabled time that goes on, but it never runs.
    pub(crate) fn is_dead(&mut self) -> Result<bool> {
        let mut running = || self.timer.read_full().map(|reading| reading.time_running());
        Ok(running()? == running()?)
    }

    /// Returns the next record that has arrived.
    pub(crate) fn next_record(&mut self) -> Option<Record<'_>> {
        loop {
            let record = self.output.next_record()?;
            // Records that were lost show in the times of the others.
            if record.ty() != PERF_RECORD_SAMPLE {
                continue;
            }
            // The data comes after its size, which has four bytes.
            let bytes = record.to_contiguous();
            for (word, bytes) in self.words.iter_mut().zip(bytes[4..].chunks_exact(8)) {
                *word = u64::from_ne_bytes(bytes.try_into().unwrap_or_default());
            }
            return Some(Record(&self.words));
        }
    }
}
