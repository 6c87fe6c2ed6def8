// SPDX-License-Identifier: GPL-2.0

//! Samples at a fixed interval from the module's timers, which costs far less than a
//! [`Session`](crate::Session)'s system call for each group.

mod lanes;

use crate::group::Notice;
use crate::plan::Quantity;
use crate::recording::{Tap, Translator};
use crate::{Machine, Sample, Selection};
use anyhow::{ensure, Result};
use lanes::Lanes;
use nix::poll::{poll, PollFd, PollFlags};
use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use uncore_hw::block::Block;
use uncore_ring::record::{self, MOST_PERIOD, SETS};

/// The milliseconds to wait for records that the kernel sends within 100.
const PATIENCE: u16 = 30_000;

/// Returns the sets that measure just what `selection` wants, if any do.
fn sets_for(machine: &Machine, selection: &Selection) -> Option<u64> {
    let probes = selection.probes(machine).ok()?;
    let wanted: BTreeSet<_> = probes.into_iter().map(|probe| probe.quantity).collect();
    let (mut sets, mut measured) = (0, BTreeSet::new());
    for set in (0..SETS.len()).map(|bit| 1 << bit) {
        let events = machine.sites.iter();
        let events = events.flat_map(|site| machine.part.named_events(site.pmu.block));
        let events = events.filter(|event| record::selects(set, event.stem));
        let quantities: BTreeSet<_> = events.filter_map(|event| Quantity::of(&event)).collect();
        if !quantities.is_disjoint(&wanted) {
            sets |= set;
            measured.extend(quantities);
        }
    }
    (sets != 0 && measured == wanted).then_some(sets)
}

/// Counters that the kernel samples. They are closed on drop.
pub struct Feed {
    tap: Tap,
    translator: Translator,
    lanes: Lanes,
    started: Instant,
}

impl Feed {
    /// Starts counting, or returns `None` if the module is not there or cannot do just that.
    pub fn start(
        machine: &Machine,
        selection: &Selection,
        interval: Duration,
    ) -> Result<Option<Self>> {
        let sets = sets_for(machine, selection);
        let sets = sets.filter(|_| interval.as_nanos() <= MOST_PERIOD.into());
        // A session will say what is wrong, if it fails too.
        let Some(Ok(tap)) = sets.map(|sets| Tap::start_live(machine, sets, interval)) else {
            return Ok(None);
        };
        let mut feed = Self {
            tap,
            translator: Translator::new(machine.clone(), Vec::new()),
            lanes: Lanes::default(),
            started: Instant::now(),
        };
        feed.receive_until(Lanes::have_begun)?;
        Ok(Some(feed))
    }

    /// Returns when counting began.
    pub fn started(&self) -> Instant {
        self.started
    }

    /// Returns whether other users have made the two events of a ratio take turns apart. Only a
    /// session keeps them together. The fabric has no ratios.
    pub fn is_crowded(sample: &Sample) -> bool {
        let fabrics = [Block::Fabric, Block::Northbridge].map(Block::pmu_name);
        let mut events = sample.events.iter();
        events.any(|(probe, it)| it.running < it.enabled && !fabrics.contains(&&probe.pmu[..]))
    }

    fn receive(&mut self) -> Result<()> {
        self.tap
            .read(|record| {
                let time = record.time;
                self.lanes.note(time, self.translator.entry(record)?);
                Ok(())
            })
            .map(drop)
    }

    fn receive_until(&mut self, is_done: fn(&Lanes) -> bool) -> Result<()> {
        while !is_done(&self.lanes) {
            let mut polled = [PollFd::new(self.tap.as_fd(), PollFlags::POLLIN)];
            // A signal only makes us look early.
            ensure!(
                poll(&mut polled, PATIENCE) != Ok(0),
                "the kernel has stopped sending records; see dmesg"
            );
            self.receive()?;
        }
        Ok(())
    }

    /// Takes the last samples, after which [`Feed::sample`] also gives the unfinished interval.
    pub fn end(&mut self) -> Result<()> {
        self.tap.end()?;
        self.receive_until(Lanes::have_ended)
    }

    /// Returns the next interval, if it is over, and why parts of it were not measured.
    pub fn sample(&mut self) -> Result<Option<(Sample, BTreeSet<Notice>)>> {
        self.receive()?;
        Ok(self.lanes.take_interval())
    }
}

/// Readable when records have arrived.
impl AsFd for Feed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tap.as_fd()
    }
}
