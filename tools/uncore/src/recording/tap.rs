// SPDX-License-Identifier: GPL-2.0

//! An event on `amd_uncore_trace`, and the reading of its AUX area.

use crate::group::{builder, open_error};
use crate::{cpus, pmu, Machine};
use anyhow::{bail, ensure, Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use perf_event::Counter;
use perf_event_open_sys::{bindings::perf_event_mmap_page, ioctls};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use uncore_ring::record::{self, Record};

const PMU: &str = "amd_uncore_trace";
const PAGE: usize = 4096;
/// The AUX area holds about this much. It need only cover a reader that keeps up.
const HELD: Duration = Duration::from_millis(100);

/// A recording in the kernel.
pub struct Tap {
    control: MmapRaw,
    aux: MmapRaw,
    event: Counter,
    words: Vec<u64>,
}

impl Tap {
    /// Starts recording `sets`, a mask over [`record::SETS`], every `period`.
    pub fn start(machine: &Machine, sets: u64, period: Duration) -> Result<Self> {
        Self::open(machine, sets, period, false)
    }

    /// Does the same for a reader that wants each sample at once, and that pins no counter.
    pub fn start_live(machine: &Machine, sets: u64, period: Duration) -> Result<Self> {
        Self::open(machine, sets | record::UNPINNED, period, true)
    }

    fn open(machine: &Machine, sets: u64, period: Duration, live: bool) -> Result<Self> {
        let directory = pmu::of_module(&machine.sysfs, PMU, "recording")?;
        // A site has up to four counters in a usual recording, and a record adds as much again.
        let per_sample = 64 * machine.sites.len() as u128;
        let bytes = (per_sample * HELD.as_nanos() / period.as_nanos().max(1)) as usize;
        let bytes = bytes.next_power_of_two().clamp(64 << 10, 2 << 20);

        let cpu = cpus::usable().first().copied().unwrap_or(0);
        let mut builder = builder(pmu::read_number(&directory.join("type"))?, sets, cpu);
        builder.sample_period(period.as_nanos() as u64);
        let watermark = if live { 1 } else { bytes as u32 / 4 };
        let mut event = match builder.aux_watermark(watermark).build() {
            Err(error) if error.raw_os_error() == Some(Errno::ENODEV as i32) => bail!(
                "no source gives the events to record on this processor; 'uncore list' shows what \
                 it has"
            ),
            result => result.map_err(|error| open_error(error, PMU))?,
        };

        let map = |offset: usize, length: usize| {
            let mut options = MmapOptions::new();
            let map = options
                .offset(offset as u64)
                .len(length)
                .map_raw(event.as_raw_fd());
            map.with_context(|| {
                format!("cannot map {length} bytes for the recording; raise 'ulimit -l'")
            })
        };
        let control = map(0, PAGE)?;
        // SAFETY: The mapping is perf's control page, and these fields are the reader's to set.
        unsafe {
            let page = control.as_mut_ptr().cast::<perf_event_mmap_page>();
            ((*page).aux_offset, (*page).aux_size) = (PAGE as u64, bytes as u64);
        }
        let aux = map(PAGE, bytes)?;
        event.enable().context("cannot start the recording")?;
        Ok(Self {
            control,
            aux,
            event,
            words: Vec::new(),
        })
    }

    /// Asks for the last samples. The backlog and the end record follow.
    pub fn end(&mut self) -> Result<()> {
        let period = record::END_PERIOD;
        // SAFETY: The call reads one `u64` from the address.
        let status = unsafe { ioctls::PERIOD(self.event.as_raw_fd(), &raw const period as u64) };
        Errno::result(status).context("cannot end the recording")?;
        Ok(())
    }

    /// Passes on the records that have arrived, frees their room, and returns their number.
    pub fn read(&mut self, mut each: impl FnMut(Record<'_>) -> Result<()>) -> Result<usize> {
        let page = self.control.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: Both are aligned words of the mapped page, which the kernel accesses whole.
        let (head, tail) = unsafe {
            let word = AtomicU64::from_ptr;
            (
                word(&raw mut (*page).aux_head),
                word(&raw mut (*page).aux_tail),
            )
        };
        let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let size = self.aux.len() as u64;
        ensure!(
            end.wrapping_sub(start) <= size,
            "the AUX area's head is out of range"
        );

        self.words.clear();
        self.words.extend((start / 8..end / 8).map(|index| {
            let index = (index & (size / 8 - 1)) as usize;
            // SAFETY: The index is within the area, and the kernel leaves unread words alone.
            unsafe { self.aux.as_ptr().cast::<u64>().add(index).read() }
        }));
        tail.store(end, Ordering::Release);

        let (mut rest, mut count) = (&self.words[..], 0);
        while let Some(&header) = rest.first() {
            let split = rest.split_at_checked(record::words(header));
            let split = split.filter(|(record, _)| !record.is_empty());
            let (words, after) = split.context("the kernel sent a torn record")?;
            // A kind that we do not know is from a later module, and can be skipped.
            Record::decode(words).map(&mut each).transpose()?;
            (rest, count) = (after, count + 1);
        }
        Ok(count)
    }
}

/// Readable at the watermark.
impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: The descriptor is open for as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw(self.event.as_raw_fd()) }
    }
}
