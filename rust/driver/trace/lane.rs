// SPDX-License-Identifier: GPL-2.0

//! Sampling one domain's counters into a ring.

use super::{
    memory::{
        Budget,
        NodeMemory, //
    },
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
        perf::{
            Moment,
            Reading, //
        },
        timer::{
            self,
            delta,
            Timer, //
        },
        x86, //
    },
    driver::{
        place::Id,
        sources::{
            common_cpu,
            Shared, //
        }, //
    },
    ring::{
        buffer::Ring,
        growth,
        pace::Pace,
        record::{
            self,
            Body,
            Record, //
        },
        schedule::Schedule,
        table::{
            Extension,
            PAGE_BYTES, //
        }, //
    }, //
};
use core::mem;
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::Arc,
    time::Delta, //
};

/// The nanoseconds after which a ring that has not been grown asks again.
const GROWTH_RETRY: u64 = 100_000_000;

struct Sampling {
    ring: Ring<NodeMemory>,
    /// Empty once the lane is closed.
    counters: KVec<Arc<Shared>>,
    /// The CPU whose timer takes the samples.
    cpu: Option<CpuId>,
    /// The last sample: each counter's total, then each one's waiting time.
    values: KVec<u64>,
    /// What the counters read for it, and when.
    readings: KVec<Reading>,
    sampled_at: Option<u64>,
    /// The ring had no room for it.
    last_was_lost: bool,
    blind: u64,
    pace: Pace,
    /// The ring does not ask to grow before then: it has just asked, or has been refused.
    quiet_until: u64,
    buffer: KVec<u64>,
}

impl Sampling {
    /// Reads the counters, unless one has died or moved away. After a pause, `resumed` has it find
    /// out for how long they were stopped.
    fn read(&mut self, resumed: bool, irqs_off: &IrqsOff) -> Option<()> {
        let (now, moment) = (timer::now(), Moment::now(irqs_off));
        let elapsed = self.sampled_at.map_or(0, |then| now.saturating_sub(then));
        let (totals, waited) = self.values.split_at_mut_checked(self.counters.len())?;
        let mut stopped = 0u64;
        for ((shared, last), (total, waited)) in self
            .counters
            .iter()
            .zip(&mut self.readings)
            .zip(totals.iter_mut().zip(waited))
        {
            let reading = shared.counter.read_at(&moment)?;
            let earlier = mem::replace(last, reading);
            let enabled = reading.enabled.saturating_sub(earlier.enabled);
            let running = reading.running.saturating_sub(earlier.running);
            *total = reading.count;
            // perf's clock is not the samples'. A counter that never ran must have waited for all of
            // the samples' time, or it would seem to have measured a zero.
            let waiting = match running {
                _ if running >= enabled => 0,
                0 => elapsed,
                _ => elapsed.min(enabled.saturating_sub(running)),
            };
            *waited = waited.saturating_add(waiting);
            if !shared.is_seamless {
                stopped = stopped.saturating_add(elapsed.saturating_sub(enabled));
            }
        }
        if resumed {
            let mean = stopped.checked_div(self.counters.len() as u64)?;
            self.blind = self.blind.saturating_add(mean);
        }
        self.sampled_at = Some(now);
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
        let time = self.sampled_at?;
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
    period: u64,
    memory: NodeMemory,
    initial_blocks: usize,
    recorder: Arc<Recorder>,
    #[pin]
    sampling: RawSpinLock<Sampling>,
}

impl timer::Handler for Lane {
    fn expired(&self, irqs_off: &IrqsOff) -> Option<Delta> {
        let began = timer::now();
        let samplers = self.recorder.keeper.commons.samplers(irqs_off.cpu());
        let mut sampling = self.sampling.lock();
        let sampled = sampling.read(false, irqs_off).is_some();
        if sampled {
            sampling.store(self.number, false);
        }
        let asks = began >= sampling.quiet_until && sampling.ring.pending_growth() > 0;
        if asks {
            sampling.quiet_until = began.saturating_add(GROWTH_RETRY);
        }
        let cost = timer::now().saturating_sub(began);
        let next = sampling.pace.next(self.period, cost, samplers);
        drop(sampling);

        if asks {
            self.recorder.grower.queue();
        }
        if !sampled {
            self.recorder.keeper.queue();
        }
        sampled.then(|| delta(next))
    }
}

impl Lane {
    /// Makes lane `number` for `counters` in `domain`, of which `cpu` is a member. Its ring takes
    /// at most `most_blocks` at first, and opens with the record that describes it.
    pub(super) fn new(
        recorder: &Arc<Recorder>,
        (number, period): (u32, u64),
        (domain, cpu): (Id, CpuId),
        counters: KVec<Arc<Shared>>,
        most_blocks: usize,
    ) -> Result<Arc<TimedLane>> {
        let memory = NodeMemory(cpu);
        let words = record::sample_words(counters.len(), false);
        let blocks = growth::initial_blocks(period, words).min(most_blocks);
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
        let readings = KVec::from_elem(Reading::default(), counters.len(), GFP_KERNEL)?;

        let lane = pin_init!(Self {
            domain,
            number,
            period,
            memory,
            initial_blocks: ring.blocks(),
            recorder: recorder.clone(),
            sampling <- new_raw_spinlock!(Sampling {
                ring,
                counters,
                cpu: None,
                values,
                readings,
                sampled_at: None,
                last_was_lost: false,
                blind: 0,
                pace: Pace::default(),
                quiet_until: 0,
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
            self.sampling.lock().quiet_until = 0;
        }
    }
}

impl TimedLane {
    /// Has the lane sample on the CPU that its counters are on now, starting at once. Fails if
    /// they have died.
    pub(super) fn follow_counters(&self, schedule: Schedule, _: &Held) -> Result {
        let (here, there) = {
            let sampling = self.sampling.lock();
            (sampling.cpu, common_cpu(&sampling.counters))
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
            self.recorder.keeper.commons.count_samplers(there, 1);
            sampling.cpu = Some(there);
            drop(sampling);

            self.start(delta(schedule.next_sample(timer::now())), irqs_off);
            Ok(())
        })?
    }

    /// Stops the timer and takes one more sample. Its CPU must be online. May sleep.
    pub(super) fn pause(&self) {
        self.cancel();
        let Some(cpu) = self.sampling.lock().cpu.take() else {
            return;
        };
        self.recorder.keeper.commons.count_samplers(cpu, -1);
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
