// SPDX-License-Identifier: GPL-2.0

//! Kernel counters on the counting PMUs, shared among all who need the same event.
//!
//! A memory controller has only four counters, so two recordings must not take two each.

use crate::{
    abstractions::{
        hotplug::Held,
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
use kernel::{
    cpu::CpuId,
    prelude::*,
    str::CString,
    sync::Arc, //
};

/// A running kernel counter, and what it counts.
pub(super) struct Shared {
    pub(super) counter: KernelCounter,
    pub(super) what: record::Counter,
    domain: Id,
}

/// The counters in use.
pub(super) struct Sources {
    part: Part,
    bus: Bus,
    /// Each counter, once for each of its users.
    open: KVec<Arc<Shared>>,
}

/// Returns whether `event` is in one of the `sets`, a mask over [`record::SETS`].
fn is_in(sets: u64, event: &NamedEvent) -> bool {
    let mut chosen = record::SETS.iter().zip(0u32..);
    chosen.any(|((_, stems), bit)| sets.wrapping_shr(bit) & 1 != 0 && stems.contains(&event.stem))
}

/// The bit of "memory" in a mask over [`record::SETS`].
const MEMORY: u64 = 1;

impl Sources {
    pub(super) fn new(part: Part, bus: Bus) -> Self {
        Self {
            part,
            bus,
            open: KVec::new(),
        }
    }

    /// Returns counters for the `sets` in the domain `id`, of which `cpu` is an online member.
    pub(super) fn acquire(
        &self,
        sets: u64,
        id: Id,
        cpu: CpuId,
        _: &Held,
    ) -> Result<KVec<Arc<Shared>>> {
        let survey = Survey::of(&self.part, id, cpu)?;
        let mut counters = KVec::new();
        self.add_controllers(&mut counters, sets, &survey, id, cpu)?;

        // The fabric sees the same DRAM traffic, but needs multiplexing to count it.
        let sets = if counters.is_empty() {
            sets
        } else {
            sets & !MEMORY
        };
        for bank in survey.banks.iter().filter(|bank| bank.block != Block::Umc) {
            let name = CString::try_from_fmt(fmt!("{}", bank.block.pmu_name()))?;
            if let Some(pmu) = self.bus.pmu_type(&name) {
                self.add_bank(&mut counters, sets, bank, pmu, id, cpu)?;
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

    /// Adds counters on all of a node's memory controllers, or on none.
    fn add_controllers(
        &self,
        counters: &mut KVec<Arc<Shared>>,
        sets: u64,
        survey: &Survey,
        id: Id,
        cpu: CpuId,
    ) -> Result {
        // Both drivers number a node's controllers in channel order, and refuse the CPUs of
        // another node. That is the only way to tell the C driver's apart.
        let mut numbers = 0u32..;
        for bank in survey.banks.iter().filter(|bank| bank.block == Block::Umc) {
            for number in numbers.by_ref() {
                let name = CString::try_from_fmt(fmt!("{}_{}", bank.block.pmu_name(), number))?;
                let Some(pmu) = self.bus.pmu_type(&name) else {
                    counters.clear();
                    return Ok(());
                };
                match self.add_bank(counters, sets, bank, pmu, id, cpu) {
                    Err(ENODEV) => continue,
                    result => result?,
                }
                break;
            }
        }
        Ok(())
    }

    fn add_bank(
        &self,
        counters: &mut KVec<Arc<Shared>>,
        sets: u64,
        bank: &Bank,
        pmu: u32,
        id: Id,
        cpu: CpuId,
    ) -> Result {
        let part = self.part;
        let events = || {
            part.named_events(bank.block)
                .filter(|event| is_in(sets, event))
        };
        let pinned = events().count() <= bank.counters.into();
        let source = match bank.channel {
            Some(channel) => Source::Controller(channel),
            None if bank.block.is_cache() => Source::Cache,
            None => Source::Fabric,
        };
        for NamedEvent { config, .. } in events() {
            let what = record::Counter {
                source,
                pmu,
                config,
            };
            counters.push(self.share(what, pinned, id, cpu)?, GFP_KERNEL)?;
        }
        Ok(())
    }

    fn share(
        &self,
        what: record::Counter,
        pinned: bool,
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
        if !counter.is_enabled() {
            // Others have pinned every counter. Waiting for a turn shows in the records.
            counter = start(false)?;
        }
        Ok(Arc::new(
            Shared {
                counter,
                what,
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
