// SPDX-License-Identifier: GPL-2.0

//! perf's callbacks for `amd_uncore_profile`.

use super::{
    dealer::{
        Dealer,
        Seat,
        Terms,
        TimedDealer,
        Weight, //
    },
    Profiler, //
};
use crate::{
    abstractions::{
        callchain,
        cpu::{
            self,
            IrqsOff, //
        },
        hotplug,
        perf,
        sysfs::{
            Directory,
            Groups, //
        },
        timer,
        work::{
            Handler,
            Work, //
        }, //
    },
    driver::place::{
        Id,
        Online, //
    },
    ring::{
        pace,
        record::LEAST_PERIOD, //
    }, //
};
use core::sync::atomic::{
    AtomicU64,
    Ordering::Relaxed, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Each event's name, by its value of `config` from 1.
const EVENTS: [(&str, Weight); 2] = [
    ("memory_bytes", Weight::MemoryBytes),
    ("l3_misses", Weight::L3Misses),
];

/// The ticks a second of an event that only counts.
const COUNTING_FREQUENCY: u64 = 1000;

// The core can stop and restart an event at every context switch, and does not say that it has.
/// A start within this many nanoseconds of a stop carries on where that left off.
const RESTART: u64 = 1_000_000;
/// A stop takes a last sample only if none has for this many nanoseconds.
const FLUSH_SPACING: u64 = 10_000_000;

/// The PMU.
pub(super) struct ProfilePmu(pub(super) Arc<Work<Profiler>>);

impl Drop for ProfilePmu {
    fn drop(&mut self) {
        // The last dealers must give their counters back before the counting PMUs go.
        self.0.run();
    }
}

/// An open event. Only its CPU changes it.
pub(super) struct ProfileEvent {
    profiler: Arc<Work<Profiler>>,
    dealer: Arc<TimedDealer>,
    seat: Arc<Seat>,
    /// How much of what its CPU has been dealt it has accounted for.
    accounted: AtomicU64,
    /// When it may next take a sample. Until then its weight builds up.
    rested_at: AtomicU64,
    stopped_at: AtomicU64,
    flushed_at: AtomicU64,
    _callchains: Option<callchain::User>,
}

impl ProfileEvent {
    fn account(&self, event: &perf::Event, irqs_off: &IrqsOff) {
        let dealt = self.seat.dealt();
        let weight = dealt.wrapping_sub(self.accounted.swap(dealt, Relaxed));
        if weight > 0 {
            event.add_count(weight, irqs_off);
            event.emit_sample(weight, irqs_off);
        }
    }
}

impl Drop for ProfileEvent {
    fn drop(&mut self) {
        // Kernel counters cannot be released here, where `mmap_lock` may be held.
        self.profiler.queue();
    }
}

#[vtable]
impl perf::Pmu for ProfilePmu {
    type Data = KBox<ProfileEvent>;

    fn event_init(&self, event: &mut perf::NewEvent<'_>) -> Result<Self::Data> {
        let cpu = event.cpu()?;
        event.allow_kernel_counters()?;
        let index = usize::try_from(event.config())?.checked_sub(1);
        let &(_, weight) = index.and_then(|index| EVENTS.get(index)).ok_or(EINVAL)?;
        let frequency = event.take_frequency()?.unwrap_or(COUNTING_FREQUENCY);
        let period = 1_000_000_000u64.checked_div(frequency).ok_or(EINVAL)?;
        let callchains = event
            .callchain_depth()
            .map(callchain::User::new)
            .transpose()?;
        let (doorbell, min_rate) = (event.doorbell()?, event.config1());

        let data = KBox::new_uninit(GFP_KERNEL)?;
        let (dealer, seat) = hotplug::hold(|held| {
            let [node, cache] = Id::all_of(cpu)?;
            let terms = Terms {
                domain: if weight == Weight::L3Misses {
                    cache
                } else {
                    node
                },
                weight,
                period: period.max(LEAST_PERIOD),
                min_rate,
            };
            if !cpu::is_online(cpu) {
                return Err(ENODEV);
            }
            self.join(terms, cpu, doorbell, held)
        })?;
        Ok(data.write(ProfileEvent {
            profiler: self.0.clone(),
            dealer,
            seat,
            accounted: AtomicU64::new(0),
            rested_at: AtomicU64::new(0),
            stopped_at: AtomicU64::new(0),
            flushed_at: AtomicU64::new(0),
            _callchains: callchains,
        }))
    }

    fn start(_: &perf::Event, data: &ProfileEvent, irqs_off: &IrqsOff) {
        data.profiler.commons.count_samplers(irqs_off.cpu(), 1);
        if irqs_off.is_nmi() || timer::now() < data.stopped_at.load(Relaxed).saturating_add(RESTART)
        {
            return;
        }
        data.dealer.catch_up(irqs_off);
        data.accounted.store(data.seat.dealt(), Relaxed);
    }

    fn stop(event: &perf::Event, data: &ProfileEvent, irqs_off: &IrqsOff) {
        data.profiler.commons.count_samplers(irqs_off.cpu(), -1);
        if irqs_off.is_nmi() {
            return;
        }
        if timer::now() >= data.flushed_at.load(Relaxed).saturating_add(FLUSH_SPACING) {
            data.dealer.catch_up(irqs_off);
            data.account(event, irqs_off);
            data.flushed_at.store(timer::now(), Relaxed);
        }
        data.stopped_at.store(timer::now(), Relaxed);
    }

    fn rung(event: &perf::Event, data: &ProfileEvent, irqs_off: &IrqsOff) {
        let began = timer::now();
        if began < data.rested_at.load(Relaxed) {
            return;
        }
        data.account(event, irqs_off);
        let cost = timer::now().saturating_sub(began);
        let rest = pace::least_interval(cost, data.profiler.commons.samplers(irqs_off.cpu()));
        data.rested_at.store(began.saturating_add(rest), Relaxed);
    }

    fn check_period(_: &ProfileEvent, _: u64) -> Result {
        // Periods are the weights.
        Err(EINVAL)
    }
}

impl ProfilePmu {
    /// Seats an event with the dealer for `terms`, setting one to work if there is none.
    fn join(
        &self,
        terms: Terms,
        cpu: kernel::cpu::CpuId,
        doorbell: Arc<perf::Doorbell>,
        held: &hotplug::Held,
    ) -> Result<(Arc<TimedDealer>, Arc<Seat>)> {
        let mut dealers = self.0.dealers.lock();
        let sources = &mut *self.0.commons.sources.lock();
        if let Some(dealer) = dealers.iter().find(|dealer| dealer.terms == terms) {
            if !dealer.is_settled() {
                dealer.settle_in(sources, held)?;
            }
            return Ok((dealer.clone(), dealer.seat(cpu, doorbell)?));
        }
        dealers.reserve(1, GFP_KERNEL)?;
        let dealer = Dealer::new(terms, &self.0)?;
        let seat = dealer
            .settle_in(sources, held)
            .and_then(|()| dealer.seat(cpu, doorbell))
            .inspect_err(|_| dealer.retire(sources))?;
        dealers.push_within_capacity(dealer.clone())?;
        Ok((dealer, seat))
    }
}

/// Builds the PMU's sysfs files.
pub(super) fn files() -> Result<Groups> {
    let mut top = Directory::top();
    top.cpus(fmt!("cpumask"), Online::All)?;
    let set_limit = |depth: u64| callchain::set_depth_limit(depth.try_into()?);
    top.number(
        fmt!("max_stack"),
        || callchain::depth_limit() as u64,
        Some(set_limit),
    )?;
    top.number(fmt!("callchain_refusals"), callchain::refusals, None)?;

    let mut format = Directory::named(c"format");
    format.text(fmt!("event"), fmt!("config:0-7"))?;
    format.text(fmt!("min_rate"), fmt!("config1:0-31"))?;
    let mut events = Directory::named(c"events");
    for ((name, _), config) in EVENTS.iter().zip(1u8..) {
        events.text(fmt!("{name}"), fmt!("event={config}"))?;
    }
    Groups::new([top, format, events])
}
