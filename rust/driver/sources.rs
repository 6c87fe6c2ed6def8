// SPDX-License-Identifier: GPL-2.0

//! Kernel counters on the counting PMUs, shared among all who need the same event.
//!
//! A memory controller has only four counters, so two recordings or profiles must not take two each.

use crate::{
    abstractions::{
        hotplug::Held,
        percpu::PerCpu,
        perf::{
            Bus,
            CounterAttr,
            KernelCounter, //
        }, //
    },
    driver::place::{
        Id,
        Survey, //
    },
    hw::{
        block::Block,
        events::NamedEvent,
        part::{
            Bank,
            Part, //
        }, //
    },
    ring::record::{
        self,
        Source, //
    }, //
};
use core::sync::atomic::{
    AtomicU32,
    Ordering::Relaxed, //
};
use kernel::{
    cpu::CpuId,
    new_mutex,
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            self,
            AtomicFlag, //
        },
        Arc,
        Mutex, //
    }, //
};

/// A running kernel counter, and what it counts.
pub(super) struct Shared {
    pub(super) counter: KernelCounter,
    pub(super) what: record::Counter,
    /// How many bytes or events one count is.
    pub(super) factor: u64,
    /// It goes on counting while it moves to another CPU.
    pub(super) is_seamless: bool,
    domain: Id,
}

/// The counters in use.
pub(super) struct Sources {
    part: Part,
    bus: Bus,
    /// If the counting PMUs are ours, the flag that says that more are on their way.
    unpublished: Option<Arc<AtomicFlag>>,
    /// Each counter, once for each of its users.
    open: KVec<Arc<Shared>>,
}

/// Which counters a user wants.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    /// Picks named events by their stems.
    pub(super) stem: &'a dyn Fn(&str) -> bool,
    /// Where they fit, they are not to take turns with other users' events.
    pub(super) pinned: bool,
}

/// Returns the CPU that runs all of `counters`, unless any has died. Hotplug must be held off.
pub(super) fn common_cpu(counters: &[Arc<Shared>]) -> Option<CpuId> {
    let cpu = counters.first()?.counter.cpu();
    let is_there = |it: &Arc<Shared>| it.counter.is_enabled() && it.counter.cpu() == cpu;
    cpu.filter(|_| counters.iter().all(is_there))
}

/// What recordings and profiles have in common.
#[pin_data]
pub(super) struct Commons {
    /// How many samplers each CPU has, among which it divides their share of its time.
    samplers: PerCpu<AtomicU32>,
    #[pin]
    pub(super) sources: Mutex<Sources>,
}

impl Commons {
    pub(super) fn new(
        part: Part,
        bus: Bus,
        unpublished: Option<Arc<AtomicFlag>>,
    ) -> Result<Arc<Self>> {
        let commons = try_pin_init!(Self {
            samplers: PerCpu::new()?,
            sources <- new_mutex!(Sources {
                part,
                bus,
                unpublished,
                open: KVec::new(),
            }),
        });
        Arc::pin_init(commons, GFP_KERNEL)
    }

    /// Returns how many samplers `cpu` has.
    pub(super) fn samplers(&self, cpu: CpuId) -> u64 {
        self.samplers
            .get(cpu)
            .map_or(0, |count| count.load(Relaxed).into())
    }

    /// Notes that `cpu` has `change` more samplers.
    pub(super) fn count_samplers(&self, cpu: CpuId, change: i32) {
        if let Some(count) = self.samplers.get(cpu) {
            count.fetch_add(change as u32, Relaxed);
        }
    }
}

impl Sources {
    /// Returns counters for the `wanted` events in the domain `id`, of which `cpu` is an online member.
    pub(super) fn acquire(
        &self,
        wanted: Wanted<'_>,
        id: Id,
        cpu: CpuId,
        _: &Held,
    ) -> Result<KVec<Arc<Shared>>> {
        let survey = Survey::of(&self.part, id, cpu)?;
        // Read first: PMUs that are found missing while it is clear will never come.
        let unpublished = self.unpublished.as_ref();
        let more_to_come = unpublished.is_some_and(|it| it.load(atomic::Acquire));
        let mut counters = KVec::new();
        if !self.add_controllers(&mut counters, wanted, &survey, id, cpu)? {
            if more_to_come {
                return Err(EAGAIN);
            }
            counters.clear();
        }

        // The fabric sees the same DRAM traffic, but needs multiplexing to count it.
        let has_controllers = !counters.is_empty();
        let stem =
            &|stem: &str| (wanted.stem)(stem) && !(has_controllers && stem.starts_with("dram"));
        let wanted = Wanted { stem, ..wanted };
        // An L2's events have the same names as an L3's, and must not pass for them.
        for bank in survey
            .banks
            .iter()
            .filter(|bank| !matches!(bank.block, Block::Umc | Block::L2))
        {
            let name = CString::try_from_fmt(fmt!("{}", bank.block.pmu_name()))?;
            if let Some(pmu) = self.bus.pmu_type(&name) {
                match self.add_bank(&mut counters, wanted, bank, pmu, id, cpu) {
                    // The registers of this one domain do not work.
                    Err(ENODEV) => {}
                    result => result?,
                }
            }
        }
        if counters.len() > record::MOST_COUNTERS {
            return Err(E2BIG);
        }
        Ok(counters)
    }

    /// Offers counters from [`Sources::acquire`] to later users, until they are released.
    pub(super) fn offer(&mut self, counters: &[Arc<Shared>]) {
        // Without the memory for that, later users just get counters of their own.
        let _ = self.open.extend_from_slice(counters, GFP_KERNEL);
    }

    /// Adds counters on a node's memory controllers, and returns whether each has a PMU.
    fn add_controllers(
        &self,
        counters: &mut KVec<Arc<Shared>>,
        wanted: Wanted<'_>,
        survey: &Survey,
        id: Id,
        cpu: CpuId,
    ) -> Result<bool> {
        if !self
            .part
            .named_events(Block::Umc)
            .any(|it| (wanted.stem)(it.stem))
        {
            return Ok(true);
        }
        // Both drivers number a node's controllers in channel order, and refuse the CPUs of
        // another node. That is the only way to tell the C driver's apart.
        let mut numbers = 0u32..;
        for bank in survey.banks.iter().filter(|bank| bank.block == Block::Umc) {
            for number in numbers.by_ref() {
                let name = CString::try_from_fmt(fmt!("{}_{}", bank.block.pmu_name(), number))?;
                let Some(pmu) = self.bus.pmu_type(&name) else {
                    return Ok(false);
                };
                match self.add_bank(counters, wanted, bank, pmu, id, cpu) {
                    Err(ENODEV) => continue,
                    result => result?,
                }
                break;
            }
        }
        Ok(true)
    }

    fn add_bank(
        &self,
        counters: &mut KVec<Arc<Shared>>,
        wanted: Wanted<'_>,
        bank: &Bank,
        pmu: u32,
        id: Id,
        cpu: CpuId,
    ) -> Result {
        let part = self.part;
        let events = || {
            part.named_events(bank.block)
                .filter(|event| (wanted.stem)(event.stem))
        };
        let fits = events().count() <= bank.counters.into();
        let source = match bank.channel {
            Some(channel) => Source::Controller(channel),
            None if bank.block.is_cache() => Source::Cache,
            None => Source::Fabric,
        };
        for NamedEvent { config, unit, .. } in events() {
            let what = record::Counter {
                source,
                pmu,
                config,
            };
            counters.push(
                self.share(what, unit.factor(), (fits, fits && wanted.pinned), id, cpu)?,
                GFP_KERNEL,
            )?;
        }
        Ok(())
    }

    fn share(
        &self,
        what: record::Counter,
        factor: u64,
        (fits, pinned): (bool, bool),
        domain: Id,
        cpu: CpuId,
    ) -> Result<Arc<Shared>> {
        let matches = |it: &&Arc<Shared>| it.what == what && it.domain == domain;
        if let Some(shared) = self
            .open
            .iter()
            .filter(matches)
            .find(|it| it.counter.is_enabled())
        {
            return Ok(shared.clone());
        }

        let start = |pinned| {
            let attr = CounterAttr {
                pmu: what.pmu,
                config: what.config,
                pinned,
                sample_period: 0,
            };
            KernelCounter::new(&attr, cpu).inspect(KernelCounter::enable)
        };
        let mut counter = start(pinned)?;
        let is_seamless = fits && counter.is_enabled() && self.unpublished.is_some();
        if !counter.is_enabled() {
            // Others have pinned every counter. Waiting for a turn shows in the records.
            counter = start(false)?;
        }
        Ok(Arc::new(
            Shared {
                counter,
                what,
                factor,
                is_seamless,
                domain,
            },
            GFP_KERNEL,
        )?)
    }

    /// Takes back offered counters, and closes those that nobody else has.
    pub(super) fn release(&mut self, counters: impl IntoIterator<Item = Arc<Shared>>) {
        for counter in counters {
            if let Some(place) = self.open.iter().position(|it| Arc::ptr_eq(it, &counter)) {
                drop(self.open.remove(place));
            }
        }
    }
}
