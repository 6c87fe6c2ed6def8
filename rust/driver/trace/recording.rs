// SPDX-License-Identifier: GPL-2.0

//! One recording: its lanes from opening to closing, and the delivery of their records.

use super::{
    lane::{
        Lane,
        TimedLane, //
    },
    memory::Budget,
    Recorder, //
};
use crate::{
    abstractions::{
        cpu,
        hotplug::Held,
        lock::{
            new_raw_spinlock,
            RawSpinLock, //
        },
        perf::Aux,
        timer, //
    },
    driver::{
        place::Id,
        sources::{
            Sources,
            Wanted, //
        }, //
    },
    ring::{
        growth,
        record::{
            self,
            Body,
            Record, //
        },
        schedule::Schedule, //
    }, //
};
use core::{
    mem,
    sync::atomic::{
        AtomicBool,
        AtomicU32,
        AtomicU64,
        AtomicU8,
        Ordering::{
            AcqRel,
            Acquire,
            Relaxed,
            Release, //
        }, //
    }, //
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::Arc, //
};

/// How far a recording has come. It only moves forward, and may skip stages.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// Its counters run, but the event has never been enabled.
    Opened,
    Sampling,
    /// The reader has asked for the end.
    Ending,
    /// Every lane is closed; only their backlog is left.
    Ended,
    /// The event is gone.
    Abandoned,
}

/// No lane's records are delivered more than this many periods ahead of another's, which bounds
/// what a reader needs to put them together.
const SLICE_PERIODS: u64 = 64;
/// The most words to deliver in one interrupt: 256 KiB.
const DELIVERY_WORDS: usize = 32 * 1024;

/// The nanoseconds between tries to open a lane that could not be opened.
const RETRY: u64 = 200_000_000;

type Lanes = KVec<Arc<TimedLane>>;

/// What the event's timer works on.
#[derive(Default)]
struct Outbox {
    lanes: Lanes,
    start_sent: bool,
    end_sent: bool,
}

/// The state behind one event.
///
/// Methods that take [`Sources`], and those that change lanes, run under the recorder's lock.
#[pin_data]
pub(super) struct Recording {
    recorder: Arc<Recorder>,
    /// A mask over [`record::SETS`], perhaps with [`record::UNPINNED`].
    config: u64,
    period: u64,
    /// When the event was first enabled; until then, when it was opened.
    origin: AtomicU64,
    budget: Budget,
    stage: AtomicU8,
    /// A domain may be online that has no lane.
    needs_survey: AtomicBool,
    /// When to try again, if it still is.
    retry_at: AtomicU64,
    lanes_opened: AtomicU32,
    first_lanes: AtomicU32,
    #[pin]
    outbox: RawSpinLock<Outbox>,
}

impl Recording {
    /// Opens a lane for each online domain that has any of the sets in `config`.
    pub(super) fn open(
        recorder: &Arc<Recorder>,
        config: u64,
        period: u64,
        sources: &mut Sources,
        held: &Held,
    ) -> Result<Arc<Self>> {
        let recording = pin_init!(Self {
            recorder: recorder.clone(),
            config,
            period,
            origin: AtomicU64::new(timer::now()),
            budget: Budget::new(recorder.ring_limit_kib),
            stage: AtomicU8::new(Stage::Opened as u8),
            needs_survey: AtomicBool::new(false),
            retry_at: AtomicU64::new(0),
            lanes_opened: AtomicU32::new(0),
            first_lanes: AtomicU32::new(0),
            outbox <- new_raw_spinlock!(Outbox::default()),
        });
        let recording = Arc::pin_init(recording, GFP_KERNEL)?;
        if let Err(error) = recording.open_lanes(sources, held) {
            recording.close_lanes(sources);
            return Err(error);
        }
        let lanes = recording.lanes_opened.load(Relaxed);
        recording.first_lanes.store(lanes, Relaxed);
        (lanes > 0).then_some(recording).ok_or(ENODEV)
    }

    pub(super) fn schedule(&self) -> Schedule {
        Schedule {
            origin: self.origin.load(Relaxed),
            period: self.period,
        }
    }

    /// Starts sampling, unless it has been started before.
    pub(super) fn begin(&self) {
        if !self.has_reached(Stage::Sampling) {
            self.origin.store(timer::now(), Relaxed);
            self.advance(Stage::Sampling);
        }
    }

    fn has_reached(&self, stage: Stage) -> bool {
        self.stage.load(Acquire) >= stage as u8
    }

    /// Moves on to `stage`, and has the recorder act on it. Not under a scheduler lock.
    pub(super) fn advance(&self, stage: Stage) {
        if !self.has_reached(stage) {
            self.stage.fetch_max(stage as u8, AcqRel);
            self.recorder.keeper.queue();
        }
    }

    /// Has the recorder look for domains that have come or gone, once hotplug is over.
    pub(super) fn cpus_changed(&self) {
        self.needs_survey.store(true, Relaxed);
        self.recorder.keeper.queue();
    }

    /// Has the recorder try again, now and then, while a domain is left without its lane.
    pub(super) fn retry_survey(&self) {
        let now = timer::now();
        if self.needs_survey.load(Relaxed) && now >= self.retry_at.load(Relaxed) {
            self.retry_at.store(now.saturating_add(RETRY), Relaxed);
            self.recorder.keeper.queue();
        }
    }

    /// Returns the lanes one by one, without holding the lock meanwhile.
    fn lanes(&self) -> impl Iterator<Item = Arc<TimedLane>> + '_ {
        (0..).map_while(|index: usize| self.outbox.lock().lanes.get(index).cloned())
    }

    /// Stops sampling on a CPU that is about to go offline.
    pub(super) fn leave(&self, cpu: CpuId) {
        for lane in self.lanes().filter(|lane| lane.cpu() == Some(cpu)) {
            lane.pause();
        }
    }

    /// Carries out pending growth.
    pub(super) fn grow_rings(&self) {
        for lane in self.lanes().filter(|lane| lane.is_open()) {
            lane.grow(&self.budget);
        }
    }

    /// Brings the lanes into line with the stage and the machine. Returns `false` once the
    /// recording can be dropped.
    pub(super) fn tend(&self, sources: &mut Sources, held: &Held) -> bool {
        // The stage can move at any time, and what we return must agree with what we did.
        let abandoned = self.has_reached(Stage::Abandoned);
        if abandoned || self.has_reached(Stage::Ending) {
            if !abandoned {
                // A lane that was paused or never started still has traffic to account for.
                self.follow_counters(sources, held);
            }
            self.close_lanes(sources);
            self.stage.fetch_max(Stage::Ended as u8, Release);
        } else if self.has_reached(Stage::Sampling) {
            self.follow_counters(sources, held);
            if self.needs_survey.swap(false, Relaxed) {
                // Until it succeeds, the reader sees the domain as a gap.
                let failed = self.open_lanes(sources, held).is_err();
                self.needs_survey.fetch_or(failed, Relaxed);
                self.follow_counters(sources, held);
            }
        }
        !abandoned
    }

    fn follow_counters(&self, sources: &mut Sources, held: &Held) {
        for lane in self.lanes().filter(|lane| lane.is_open()) {
            if lane.follow_counters(self.schedule(), held).is_err() {
                sources.release(lane.close(true));
                self.needs_survey.store(true, Relaxed);
            }
        }
    }

    fn close_lanes(&self, sources: &mut Sources) {
        for lane in self.lanes() {
            sources.release(lane.close(false));
        }
    }

    /// Opens a lane for each online domain that has none open, in the order of their ids.
    fn open_lanes(&self, sources: &mut Sources, held: &Held) -> Result {
        self.drop_spent_lanes()?;
        let mut missing = KVec::<(Id, CpuId)>::new();
        // Each domain is looked at through its first CPU here, which costs that an interrupt.
        let of_kind =
            |isolated| cpu::online().filter(move |&cpu| cpu::is_isolated(cpu) == isolated);
        for cpu in [false, true].into_iter().flat_map(of_kind) {
            for id in Id::all_of(cpu)? {
                let place = missing.partition_point(|(other, _)| *other < id);
                if missing.get(place).is_none_or(|(other, _)| *other != id) {
                    missing.reserve(1, GFP_KERNEL)?;
                    missing.insert_within_capacity(place, (id, cpu))?;
                }
            }
        }
        missing.retain(|(id, _)| {
            !self
                .lanes()
                .any(|lane| lane.domain == *id && lane.is_open())
        });

        let share = self.budget.left().checked_div(missing.len()).unwrap_or(0);
        // One domain's failure is no reason to leave out the others.
        let mut outcome = Ok(());
        for place in missing {
            outcome = outcome.and(self.open_lane(place, share, sources, held));
        }
        outcome
    }

    fn open_lane(
        &self,
        place: (Id, CpuId),
        most_blocks: usize,
        sources: &mut Sources,
        held: &Held,
    ) -> Result {
        let (id, cpu) = place;
        let wanted = Wanted {
            stem: &|stem| record::selects(self.config, stem),
            pinned: self.config & record::UNPINNED == 0,
        };
        let counters = sources.acquire(wanted, id, cpu, held)?;
        if counters.is_empty() {
            return Ok(());
        } else if self.budget.pinnable() < growth::LEAST_BLOCKS {
            return Err(EPERM);
        }
        let mut offered = KVec::new();
        offered.extend_from_slice(&counters, GFP_KERNEL)?;
        let identity = (self.lanes_opened.load(Relaxed), self.period);
        let lane = || Lane::new(&self.recorder, identity, place, counters, most_blocks);
        let lane = self.budget.account.charge(lane)?;

        let mut lanes = self.copy_lanes(|_| true)?;
        lanes.push(lane.clone(), GFP_KERNEL)?;
        self.replace_lanes(lanes);
        self.lanes_opened.fetch_add(1, Relaxed);
        self.budget.spend(lane.blocks());
        sources.offer(&offered);
        Ok(())
    }

    /// Frees the lanes that are closed and delivered.
    fn drop_spent_lanes(&self) -> Result {
        let mut freed = 0usize;
        let lanes = self.copy_lanes(|lane| {
            let spent = !lane.is_open() && lane.oldest().is_none();
            freed = freed.saturating_add(if spent { lane.blocks() } else { 0 });
            !spent
        })?;
        self.replace_lanes(lanes);
        self.budget.refund(freed);
        Ok(())
    }

    /// Nothing may be allocated or freed under the outbox's lock, so its list is changed by copying.
    fn copy_lanes(&self, mut keep: impl FnMut(&Lane) -> bool) -> Result<Lanes> {
        let mut lanes = KVec::new();
        for lane in self.lanes().filter(|lane| keep(lane)) {
            lanes.push(lane, GFP_KERNEL)?;
        }
        Ok(lanes)
    }

    fn replace_lanes(&self, mut lanes: Lanes) {
        mem::swap(&mut self.outbox.lock().lanes, &mut lanes);
    }

    /// Moves records into `aux`, oldest first, as far as there is room. Returns their number, and
    /// whether it stopped only to end the interrupt.
    pub(super) fn deliver(&self, aux: &mut Aux<'_>) -> (u64, bool) {
        // Before looking at the rings, so that no record can come after they are found empty.
        let ended = self.has_reached(Stage::Ended);
        let (mut records, mut allowance) = (0u64, DELIVERY_WORDS);
        let mut send = |words: &[u64]| {
            let sent = allowance > 0 && aux.write(words);
            if sent {
                allowance = allowance.saturating_sub(words.len());
                records = records.saturating_add(1);
            }
            sent
        };
        self.send_all(&mut self.outbox.lock(), ended, &mut send);
        (records, allowance == 0)
    }

    /// Stops at the first record that `send` refuses.
    fn send_all(&self, outbox: &mut Outbox, ended: bool, send: &mut impl FnMut(&[u64]) -> bool) {
        let Schedule { origin, period } = self.schedule();
        if !outbox.start_sent {
            let start = Body::Start {
                version: record::VERSION,
                period,
                lanes: self.first_lanes.load(Relaxed).into(),
            };
            outbox.start_sent = send_own(origin, start, send);
        }
        if !outbox.start_sent {
            return;
        }

        // Records that arrive meanwhile wait for the next interrupt, so that this one ends.
        let now = timer::now();
        let oldest = || outbox.lanes.iter().filter_map(|lane| lane.oldest()).min();
        while let Some(oldest) = oldest() {
            let until = oldest
                .saturating_add(period.saturating_mul(SLICE_PERIODS))
                .min(now);
            if oldest > now
                || !outbox
                    .lanes
                    .iter()
                    .all(|lane| lane.deliver(until, &mut *send))
            {
                return;
            }
        }
        if ended && !outbox.end_sent {
            outbox.end_sent = send_own(now, Body::End, send);
        }
    }
}

/// Sends a record that belongs to no lane.
fn send_own(time: u64, body: Body<'_>, send: &mut impl FnMut(&[u64]) -> bool) -> bool {
    Record {
        lane: 0,
        time,
        body,
    }
    .encode(&mut [0; 8])
    .is_some_and(send)
}
