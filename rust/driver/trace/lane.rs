// SPDX-License-Identifier: GPL-2.0

//! Sampling one domain's counters into a ring.

use super::{
    memory::{
        Budget,
        NodeMemory, //
    },
    sources::Shared,
    Recorder, //
};
use crate::{
    abstractions::{
        cpu::{
            self,
            IrqsOff, //
        },
        hotplug::Held,
        lock::{
            new_raw_spinlock,
            RawSpinLock, //
        },
        numa,
        timer::{
            self,
            Timer, //
        },
        work::Work,
        x86, //
    },
    driver::place::Id,
    ring::{
        buffer::Ring,
        growth,
        pace::Pace,
        record::{
            self,
            Body,
            Record, //
        },
        table::{
            Extension,
            PAGE_BYTES, //
        }, //
    }, //
};
use core::{
    mem,
    sync::atomic::Ordering::Relaxed, //
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::Arc,
    time::Delta, //
};

/// When samples are due: at `origin` plus multiples of `period`, in nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) origin: u64,
    pub(super) period: u64,
}

fn delta(nanoseconds: u64) -> Delta {
    Delta::from_nanos(i64::try_from(nanoseconds).unwrap_or(i64::MAX))
}

struct Sampling {
    ring: Ring<NodeMemory>,
    /// Empty once the lane is closed.
    counters: KVec<Arc<Shared>>,
    /// The CPU whose timer takes the samples.
    cpu: Option<CpuId>,
    /// The last sample: each counter's total, then each one's waiting time.
    values: KVec<u64>,
    /// When it was taken, and for how long the first counter had then been enabled.
    sampled_at: Option<(u64, u64)>,
    /// The ring had no room for it.
    last_was_lost: bool,
    blind: u64,
    pace: Pace,
    /// The ring has asked to grow and has had no answer, or can grow no more.
    has_asked: bool,
    buffer: KVec<u64>,
}

impl Sampling {
    /// Reads the counters, unless one has died or moved away. After a pause, `resumed` has it find
    /// out for how long they were stopped.
    fn read(&mut self, resumed: bool, irqs_off: &IrqsOff) -> Option<()> {
        let (now, mut enabled) = (timer::now(), None);
        let (totals, waited) = self.values.split_at_mut_checked(self.counters.len())?;
        for ((shared, total), waited) in self.counters.iter().zip(totals).zip(waited) {
            let reading = shared.counter.read_local(irqs_off)?;
            *total = reading.count;
            *waited = reading.enabled.saturating_sub(reading.running).max(*waited);
            enabled.get_or_insert(reading.enabled);
        }
        let earlier = self.sampled_at.replace((now, enabled?));
        if let Some((then, enabled_then)) = earlier.filter(|_| resumed) {
            let counted = enabled?.saturating_sub(enabled_then);
            let missed = now.saturating_sub(then).saturating_sub(counted);
            self.blind = self.blind.saturating_add(missed);
        }
        Some(())
    }

    /// Stores the last sample that was read, in the ring's reserve if it is a `closing` one.
    fn store(&mut self, lane: u32, closing: bool) -> Option<()> {
        let (totals, waited) = self.values.split_at_checked(self.counters.len())?;
        let body = Body::Sample {
            doublings: self.pace.doublings(),
            lost: self.ring.tally().lost,
            blind: self.blind,
            totals,
            waited: if waited.iter().any(|&time| time != 0) {
                waited
            } else {
                &[]
            },
        };
        let (time, _) = self.sampled_at?;
        let record = Record { lane, time, body }.encode(&mut self.buffer)?;
        self.last_was_lost = match closing {
            true => !self.ring.push_closing(record),
            false => !self.ring.push(record),
        };
        Some(())
    }
}

/// A lane and its timer.
pub(super) type TimedLane = Timer<Lane>;

/// One domain's part of a recording, for as long as its counters live.
#[pin_data]
pub(super) struct Lane {
    pub(super) domain: Id,
    number: u32,
    schedule: Schedule,
    memory: NodeMemory,
    initial_blocks: usize,
    recorder: Arc<Work<Recorder>>,
    #[pin]
    sampling: RawSpinLock<Sampling>,
}

impl timer::Handler for Lane {
    fn expired(&self, irqs_off: &IrqsOff) -> Option<Delta> {
        let began = timer::now();
        let samplers = self.recorder.samplers.get(irqs_off.cpu())?.load(Relaxed);
        let mut sampling = self.sampling.lock();
        let sampled = sampling.read(false, irqs_off).is_some();
        if sampled {
            sampling.store(self.number, false);
        }
        let asks =
            sampling.ring.pending_growth() > 0 && !mem::replace(&mut sampling.has_asked, true);
        let cost = timer::now().saturating_sub(began);
        let next = sampling
            .pace
            .next(self.schedule.period, cost, samplers.into());
        drop(sampling);

        if asks || !sampled {
            self.recorder.queue();
        }
        sampled.then(|| delta(next))
    }
}

impl Lane {
    /// Makes lane `number` for `counters` in `domain`, of which `cpu` is a member. Its ring takes
    /// at most `most_blocks` at first, and opens with the record that describes it.
    pub(super) fn new(
        recorder: &Arc<Work<Recorder>>,
        (number, schedule): (u32, Schedule),
        (domain, cpu): (Id, CpuId),
        counters: KVec<Arc<Shared>>,
        most_blocks: usize,
    ) -> Result<Arc<TimedLane>> {
        let memory = NodeMemory(numa::node_of(cpu));
        let words = record::sample_words(counters.len(), false);
        let blocks = growth::initial_blocks(schedule.period, words).min(most_blocks);
        let mut ring = Ring::new(&memory, blocks).ok_or(ENOMEM)?;

        let mut buffer =
            KVec::from_elem(0, record::sample_words(counters.len(), true), GFP_KERNEL)?;
        let mut values = KVec::new();
        for shared in counters.iter() {
            values.extend_from_slice(&shared.what.encode(), GFP_KERNEL)?;
        }
        let (Id::Node(id) | Id::Cache(id)) = domain;
        let body = Body::Opened {
            socket: x86::topology(cpu)?.package,
            domain: id,
            counters: &values,
        };
        let opened = Record {
            lane: number,
            time: timer::now(),
            body,
        };
        ring.push(opened.encode(&mut buffer).ok_or(E2BIG)?);
        // A description and a sample both have two words for each counter.
        values.fill(0);

        let lane = pin_init!(Self {
            domain,
            number,
            schedule,
            memory,
            initial_blocks: ring.blocks(),
            recorder: recorder.clone(),
            sampling <- new_raw_spinlock!(Sampling {
                ring,
                counters,
                cpu: None,
                values,
                sampled_at: None,
                last_was_lost: false,
                blind: 0,
                pace: Pace::default(),
                has_asked: false,
                buffer,
            }),
        });
        Arc::pin_init(Timer::new(lane), GFP_KERNEL)
    }

    /// Returns the size of the ring.
    pub(super) fn blocks(&self) -> usize {
        self.sampling.lock().ring.blocks()
    }

    /// Returns whether it still has its counters.
    pub(super) fn is_open(&self) -> bool {
        !self.sampling.lock().counters.is_empty()
    }

    /// Returns the CPU that takes its samples, if any does.
    pub(super) fn cpu(&self) -> Option<CpuId> {
        self.sampling.lock().cpu
    }

    /// Returns the time of the oldest record that has not been delivered.
    pub(super) fn oldest(&self) -> Option<u64> {
        record::time(self.sampling.lock().ring.front()?)
    }

    /// Offers `accept` the records up to `time`, and returns whether it took them all.
    pub(super) fn deliver(&self, time: u64, mut accept: impl FnMut(&[u64]) -> bool) -> bool {
        let ring = &mut self.sampling.lock().ring;
        while let Some(record) = ring.front().filter(|&r| record::time(r) <= Some(time)) {
            if !accept(record) {
                return false;
            }
            ring.pop();
        }
        true
    }

    /// Carries out the ring's pending growth, as far as `budget` and memory allow. May sleep.
    pub(super) fn grow(&self, budget: &Budget) {
        let mut wanted = self
            .sampling
            .lock()
            .ring
            .pending_growth()
            .min(budget.left());
        while wanted > 0 {
            // After a failure, the ring asks no more until something else has the work run.
            let Some(extension) = budget
                .account
                .charge(|| Extension::new(&self.memory, wanted))
            else {
                return;
            };
            let blocks = extension.blocks();
            let left = self.sampling.lock().ring.grow(extension);
            if left.is_some_and(|left| left.blocks() > 0) {
                return;
            }
            budget.spend(blocks);
            wanted = wanted.saturating_sub(blocks);
        }
        self.sampling.lock().has_asked = budget.left() == 0;
    }
}

impl TimedLane {
    /// Has the lane sample on the CPU that its counters are on now, starting at once. Fails if
    /// they have died.
    pub(super) fn follow_counters(&self, _: &Held) -> Result {
        let (here, there) = {
            let sampling = self.sampling.lock();
            let cpu = sampling.counters.first().and_then(|it| it.counter.cpu());
            let is_there = |it: &Arc<Shared>| it.counter.is_enabled() && it.counter.cpu() == cpu;
            (
                sampling.cpu,
                cpu.filter(|_| sampling.counters.iter().all(is_there)),
            )
        };
        let there = there.ok_or(ENODEV)?;
        if here == Some(there) {
            return Ok(());
        }
        self.pause();
        cpu::run_on(there, |irqs_off| {
            let mut sampling = self.sampling.lock();
            sampling.read(true, irqs_off).ok_or(ENODEV)?;
            sampling.store(self.number, false);
            self.recorder
                .samplers
                .get(there)
                .ok_or(ENODEV)?
                .fetch_add(1, Relaxed);
            sampling.cpu = Some(there);
            drop(sampling);

            let Schedule { origin, period } = self.schedule;
            let late = timer::now().saturating_sub(origin).checked_rem(period);
            self.start(delta(period.saturating_sub(late.unwrap_or(0))), irqs_off);
            Ok(())
        })?
    }

    /// Stops the timer and takes one more sample. Its CPU must be online. May sleep.
    pub(super) fn pause(&self) {
        self.cancel();
        let Some(cpu) = self.sampling.lock().cpu.take() else {
            return;
        };
        if let Some(samplers) = self.recorder.samplers.get(cpu) {
            samplers.fetch_sub(1, Relaxed);
        }
        // If the counters have gone, the sample before is the last.
        let _ = cpu::run_on(cpu, |irqs_off| {
            let mut sampling = self.sampling.lock();
            sampling.read(false, irqs_off)?;
            sampling.store(self.number, false)
        });
    }

    /// Writes the lane's last records, unless it is closed, and returns its counters.
    pub(super) fn close(&self, early: bool) -> KVec<Arc<Shared>> {
        self.pause();
        let mut sampling = self.sampling.lock();
        if sampling.counters.is_empty() {
            return KVec::new();
        }
        // The last sample holds the totals, so it gets another try, as a sample of its own.
        if sampling.last_was_lost {
            sampling.store(self.number, true);
        }
        let (tally, bytes) = (sampling.ring.tally(), |blocks: usize| {
            blocks.saturating_mul(PAGE_BYTES)
        });
        let body = Body::Closed {
            early,
            // The ring has counted the opening record too.
            produced: tally.produced.saturating_sub(1),
            lost: tally.lost,
            initial_ring: bytes(self.initial_blocks) as u64,
            final_ring: bytes(sampling.ring.blocks()) as u64,
        };
        let closed = Record {
            lane: self.number,
            time: timer::now(),
            body,
        };
        let Sampling {
            ring,
            buffer,
            counters,
            ..
        } = &mut *sampling;
        if let Some(closed) = closed.encode(buffer) {
            ring.push_closing(closed);
        }
        mem::take(counters)
    }
}
