// SPDX-License-Identifier: GPL-2.0

//! Sharing one domain's traffic among its busy CPUs.

use super::Profiler;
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
            Doorbell,
            Moment,
            Reading, //
        },
        timer::{
            self,
            delta,
            Timer, //
        },
        work::Work, //
    },
    driver::{
        place::Id,
        sources::{
            common_cpu,
            Shared,
            Sources,
            Wanted, //
        }, //
    },
    ring::{
        pace::Pace,
        record, //
    }, //
};
use core::{
    mem,
    sync::atomic::{
        AtomicBool,
        AtomicU64,
        Ordering::Relaxed, //
    }, //
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::Arc,
    time::Delta, //
};

const RETRY: Delta = Delta::from_millis(200);

/// What a profile is weighted by.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Weight {
    MemoryBytes,
    L3Misses,
}

impl Weight {
    fn needs(self, stem: &str) -> bool {
        match self {
            Self::MemoryBytes => record::selects(record::MEMORY, stem),
            Self::L3Misses => stem == "misses",
        }
    }

    /// Returns the bytes that `amount` of it moves.
    fn bytes(self, amount: u64) -> u64 {
        match self {
            Self::MemoryBytes => amount,
            Self::L3Misses => amount.saturating_mul(64),
        }
    }
}

/// What a dealer does. Events that agree on all of it have one dealer, whoever opened them.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Terms {
    pub(super) domain: Id,
    pub(super) weight: Weight,
    /// Nanoseconds between ticks.
    pub(super) period: u64,
    /// Ticks at or below this many MB/s are dropped.
    pub(super) min_rate: u64,
}

/// One CPU's place with a dealer.
pub(super) struct Seat {
    cpu: CpuId,
    dealt: AtomicU64,
    /// It takes part in the current round.
    playing: AtomicBool,
}

impl Seat {
    /// Returns all that the CPU has been dealt. It wraps.
    pub(super) fn dealt(&self) -> u64 {
        self.dealt.load(Relaxed)
    }

    fn is_playing(&self) -> bool {
        self.playing.load(Relaxed)
    }
}

#[derive(Default)]
struct Table {
    counters: KVec<Arc<Shared>>,
    /// What each of them read last.
    readings: KVec<Reading>,
    read_at: Option<u64>,
    /// The CPU whose timer deals.
    cpu: Option<CpuId>,
    /// One for each online CPU of the domain, sampled or not, in ascending order.
    seats: KVec<Arc<Seat>>,
    events: KVec<(Arc<Seat>, Arc<Doorbell>)>,
    /// The seats and the counters suit the machine as it is.
    is_settled: bool,
    pace: Pace,
}

impl Table {
    fn seat_of(&self, cpu: CpuId) -> Option<&Arc<Seat>> {
        let place = self
            .seats
            .binary_search_by_key(&cpu.as_u32(), |seat| seat.cpu.as_u32());
        self.seats.get(place.ok()?)
    }

    /// Returns the amount since the last call, and the nanoseconds that it took.
    ///
    /// Channels that are waiting for a counter are taken to be as busy as the others.
    fn read(&mut self, irqs_off: &IrqsOff) -> Option<(u64, u64)> {
        let (mut amount, mut enabled, mut waited) = (0u64, 0u64, 0u64);
        let moment = Moment::now(irqs_off);
        for (shared, last) in self.counters.iter().zip(&mut self.readings) {
            let now = shared.counter.read_at(&moment)?;
            let then = mem::replace(last, now);
            let waiting = |reading: Reading| reading.enabled.saturating_sub(reading.running);
            amount = amount.saturating_add(
                now.count
                    .wrapping_sub(then.count)
                    .saturating_mul(shared.factor),
            );
            enabled = enabled.saturating_add(now.enabled.saturating_sub(then.enabled));
            waited = waited.saturating_add(waiting(now).saturating_sub(waiting(then)));
        }
        let now = timer::now();
        let elapsed = now.saturating_sub(self.read_at.replace(now)?);
        // In thousandths, since the kernel has no 128-bit division.
        let missing = waited
            .saturating_mul(1000)
            .checked_div(enabled.saturating_sub(waited));
        let unseen = amount.saturating_mul(missing.unwrap_or(0)) / 1000;
        Some((amount.saturating_add(unseen), elapsed))
    }
}

/// A dealer and its timer.
pub(super) type TimedDealer = Timer<Dealer>;

/// The sharer of one domain's traffic.
#[pin_data]
pub(super) struct Dealer {
    pub(super) terms: Terms,
    profiler: Arc<Work<Profiler>>,
    #[pin]
    table: RawSpinLock<Table>,
}

impl timer::Handler for Dealer {
    fn expired(&self, irqs_off: &IrqsOff) -> Option<Delta> {
        let began = timer::now();
        let table = &mut *self.table.lock();
        let is_busy = |seat: &Seat| !cpu::is_idle(seat.cpu, irqs_off);
        let Some(dealt) = table.cpu.and_then(|_| self.deal(table, is_busy, irqs_off)) else {
            // This is a retry, or the counters have died, as when others pin them all.
            table.is_settled = false;
            self.profiler.queue();
            return None;
        };
        if dealt {
            for (_, doorbell) in table.events.iter().filter(|(seat, _)| seat.is_playing()) {
                doorbell.ring(irqs_off);
            }
        }
        let (cost, samplers) = (
            timer::now().saturating_sub(began),
            self.profiler.commons.samplers(irqs_off.cpu()),
        );
        Some(delta(table.pace.next(self.terms.period, cost, samplers)))
    }
}

impl Dealer {
    /// Makes a dealer that is not yet at work; see [`TimedDealer::settle_in`].
    pub(super) fn new(terms: Terms, profiler: &Arc<Work<Profiler>>) -> Result<Arc<TimedDealer>> {
        let dealer = try_pin_init!(Self {
            terms,
            profiler: profiler.clone(),
            table <- new_raw_spinlock!(Table::default()),
        });
        Arc::pin_init(Timer::new(dealer), GFP_KERNEL)
    }

    /// Returns whether [`TimedDealer::settle_in`] would find nothing to do.
    pub(super) fn is_settled(&self) -> bool {
        self.table.lock().is_settled
    }

    /// Notes that CPUs have come or gone.
    pub(super) fn unsettle(&self) {
        self.table.lock().is_settled = false;
    }

    /// Shares the traffic since the last round evenly among the CPUs that `play`, losing none of it,
    /// and returns whether there was any. If none plays, it goes to this CPU, which is then idle.
    /// Returns `None` if the counters cannot be read.
    fn deal(
        &self,
        table: &mut Table,
        play: impl Fn(&Seat) -> bool,
        irqs_off: &IrqsOff,
    ) -> Option<bool> {
        let (mut amount, nanoseconds) = table.read(irqs_off)?;
        // A megabyte a second is a thousandth of a byte a nanosecond.
        if self.terms.weight.bytes(amount) <= self.terms.min_rate.saturating_mul(nanoseconds) / 1000
        {
            return Some(false);
        }

        for seat in &table.seats {
            seat.playing.store(play(seat), Relaxed);
        }
        let playing = || table.seats.iter().filter(|seat| seat.is_playing());
        if playing().next().is_none() {
            if let Some(own) = table.seat_of(irqs_off.cpu()) {
                own.playing.store(true, Relaxed);
            }
        }
        for (seat, left) in playing().zip((1..=playing().count() as u64).rev()) {
            let share = amount.checked_div(left).unwrap_or(0);
            seat.dealt.fetch_add(share, Relaxed);
            amount = amount.saturating_sub(share);
        }
        Some(true)
    }

    /// Deals a round at once if this is the dealer's CPU, for an event that starts or stops there.
    /// That makes a profile cover just the time for which it was enabled.
    pub(super) fn catch_up(&self, irqs_off: &IrqsOff) {
        // A tracepoint in the event's group can have it stopped while this CPU holds the lock.
        let Some(mut table) = self.table.try_lock() else {
            return;
        };
        let (here, table) = (irqs_off.cpu(), &mut *table);
        if table.cpu != Some(here) {
            return;
        }
        // perf stops its events one by one, and what went to those that it has stopped would vanish.
        let events = mem::take(&mut table.events);
        let has_stopped = |cpu| {
            let mut its = events.iter().filter(|(its, _)| its.cpu == cpu).peekable();
            its.peek().is_some() && its.all(|(_, doorbell)| !doorbell.is_connected())
        };
        let play = |&Seat { cpu, .. }: &Seat| {
            !cpu::is_idle(cpu, irqs_off) && (cpu == here || !has_stopped(cpu))
        };
        self.deal(table, play, irqs_off);
        table.events = events;
    }

    /// Has the dealer ring `doorbell` whenever `cpu` is dealt anything. May sleep.
    pub(super) fn seat(&self, cpu: CpuId, doorbell: Arc<Doorbell>) -> Result<Arc<Seat>> {
        let (count, room) = {
            let events = &self.table.lock().events;
            (events.len(), events.capacity())
        };
        // Nothing may be allocated or freed under the lock, so a full list moves to a larger one.
        let room = if count < room {
            0
        } else {
            count.max(2).saturating_mul(2)
        };
        let mut larger = KVec::with_capacity(room, GFP_KERNEL)?;
        let mut table = self.table.lock();
        if room > 0 {
            for event in table.events.drain_all() {
                larger.push_within_capacity(event)?;
            }
            mem::swap(&mut table.events, &mut larger);
        }
        let seat = table.seat_of(cpu).cloned().ok_or(ENODEV)?;
        table
            .events
            .push_within_capacity((seat.clone(), doorbell))?;
        Ok(seat)
    }

    /// Forgets the events that are closed, and returns whether any is left. May sleep.
    pub(super) fn forget_closed_events(&self) -> bool {
        loop {
            let mut table = self.table.lock();
            let Some(place) = table.events.iter().position(|(_, bell)| bell.is_closed()) else {
                return !table.events.is_empty();
            };
            let closed = table.events.remove(place);
            drop(table);
            drop(closed);
        }
    }
}

impl TimedDealer {
    /// Brings the dealer into line with the machine: finds its CPUs, opens counters if it has no live
    /// ones, and deals where they are. Fails with `ENODEV` if the domain lacks the events.
    pub(super) fn settle_in(&self, sources: &mut Sources, held: &Held) -> Result {
        let Terms {
            domain,
            weight,
            period,
            ..
        } = self.terms;
        let mut seats = KVec::new();
        for cpu in cpu::online() {
            if !Id::all_of(cpu)?.contains(&domain) {
                continue;
            }
            let known = self.table.lock().seat_of(cpu).cloned();
            let new = || {
                let (dealt, playing) = (AtomicU64::new(0), AtomicBool::new(false));
                Arc::new(
                    Seat {
                        cpu,
                        dealt,
                        playing,
                    },
                    GFP_KERNEL,
                )
            };
            seats.push(known.map_or_else(new, Ok)?, GFP_KERNEL)?;
        }
        let first = cpu::housekeeper(seats.iter().map(|seat| seat.cpu));
        mem::swap(&mut self.table.lock().seats, &mut seats);

        if common_cpu(&self.table.lock().counters).is_none() {
            self.retire(sources);
            let Some(cpu) = first else { return Ok(()) };
            let wanted = Wanted {
                stem: &|stem| weight.needs(stem),
                pinned: true,
            };
            let mut counters = sources.acquire(wanted, domain, cpu, held)?;
            let mut readings = KVec::from_elem(Reading::default(), counters.len(), GFP_KERNEL)?;
            sources.offer(&counters);
            let table = &mut *self.table.lock();
            mem::swap(&mut table.counters, &mut counters);
            mem::swap(&mut table.readings, &mut readings);
            table.read_at = None;
        }

        let there = common_cpu(&self.table.lock().counters).ok_or(ENODEV)?;
        self.table.lock().is_settled = true;
        if self.table.lock().cpu == Some(there) {
            return Ok(());
        }
        self.pause();
        cpu::run_on(there, |irqs_off| {
            let mut table = self.table.lock();
            table.cpu = Some(there);
            if table.read_at.is_none() {
                table.read(irqs_off);
            }
            self.profiler.commons.count_samplers(there, 1);
            self.start(delta(period), irqs_off);
        })
    }

    /// Stops dealing, and has the profiler try to settle the dealer in again after a while.
    pub(super) fn retry_later(&self, _: &Held) {
        self.pause();
        if let Some(cpu) = cpu::housekeeper(cpu::online()) {
            // This fails only for an offline CPU.
            let _ = cpu::run_on(cpu, |irqs_off| self.start(RETRY, irqs_off));
        }
    }

    fn pause(&self) {
        self.cancel();
        if let Some(cpu) = self.table.lock().cpu.take() {
            self.profiler.commons.count_samplers(cpu, -1);
        }
    }

    /// Stops dealing on a CPU that is about to go offline. The next round makes up for the pause.
    pub(super) fn leave(&self, cpu: CpuId) {
        if self.table.lock().cpu == Some(cpu) {
            self.pause();
        }
    }

    /// Stops dealing and gives the counters back.
    pub(super) fn retire(&self, sources: &mut Sources) {
        self.pause();
        let counters = mem::take(&mut self.table.lock().counters);
        sources.release(counters);
    }
}
