// SPDX-License-Identifier: GPL-2.0

//! perf's callbacks for the counting PMUs.

use super::{
    counter::{
        Bank,
        Counter, //
    },
    cpus::Cpus,
    domain::{
        Domain,
        User, //
    }, //
};
use crate::{
    abstractions::{
        cpu::IrqsOff,
        perf,
        task::Process, //
    },
    driver::place::Id,
    hw::{
        block::Block,
        part,
        total::{
            difference,
            NO_TOTAL, //
        }, //
    }, //
};
use core::sync::atomic::{
    AtomicBool,
    AtomicU64,
    AtomicUsize,
    Ordering::{
        AcqRel,
        Acquire,
        Relaxed,
        Release, //
    }, //
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::Arc, //
};

/// A PMU for one kind of block in every domain, or for one memory controller of one node.
#[derive(Clone)]
pub(super) struct CountingPmu {
    cpus: Arc<Cpus>,
    pub(super) block: Block,
    /// The node and channel of a memory controller.
    pub(super) controller: Option<(u32, u8)>,
}

impl CountingPmu {
    /// Makes the PMU that serves the block `layout` of the domain `id`.
    pub(super) fn new(cpus: Arc<Cpus>, id: Id, layout: &part::Bank) -> Self {
        let controller = match (id, layout.channel) {
            (Id::Node(node), Some(channel)) => Some((node, channel)),
            _ => None,
        };
        Self {
            cpus,
            block: layout.block,
            controller,
        }
    }

    /// Returns which of the banks of `domain` this PMU serves, if any.
    pub(super) fn bank_in(&self, domain: &Domain) -> Option<usize> {
        domain.banks().iter().position(|Bank { layout, .. }| {
            layout.block == self.block
                && self.controller.is_none_or(|(node, channel)| {
                    domain.id == Id::Node(node) && layout.channel == Some(channel)
                })
        })
    }

    /// Returns the owner of each live domain that this PMU serves.
    pub(super) fn owners(&self) -> impl Iterator<Item = CpuId> + '_ {
        self.cpus
            .memberships()
            .filter(|(cpu, domain)| domain.owner() == Some(*cpu) && self.bank_in(domain).is_some())
            .map(|(cpu, _)| cpu)
    }
}

const NO_COUNTER: usize = usize::MAX;

/// An open event. An NMI can read it in the middle of any callback, hence the atomics.
pub(super) struct CountingEvent {
    pub(super) domain: User,
    bank: usize,
    /// Noted at open, since perf forgets an owner that exits.
    pub(super) opener: Process,
    /// The value for the control register, without `enable`.
    pub(super) control: u64,
    enable: u64,
    /// The counter that it holds between `add` and `del`.
    pub(super) counter: AtomicUsize,
    /// How much of the counter's total is already in the count; [`NO_TOTAL`] while stopped.
    counted: AtomicU64,
    saturated: AtomicBool,
}

impl CountingEvent {
    fn bank(&self) -> Option<&Bank> {
        self.domain.banks().get(self.bank)
    }

    fn counter(&self) -> Option<&Counter> {
        self.bank()?.counter(self.counter.load(Relaxed))
    }
}

impl Drop for CountingEvent {
    fn drop(&mut self) {
        if *self.saturated.get_mut() {
            pr_warn!(
                "a memory controller counter saturated and lost events; lower update_interval\n"
            );
        }
    }
}

#[vtable]
impl perf::Pmu for CountingPmu {
    type Data = KBox<CountingEvent>;

    fn event_init(&self, event: &mut perf::NewEvent<'_>) -> Result<Self::Data> {
        let domains = self.cpus.domains_of(event.cpu()?);
        let (domain, bank) = domains
            .iter()
            .find_map(|domain| Some((domain, self.bank_in(domain)?)))
            .ok_or(ENODEV)?;

        // perf splits a group only if it is refused here; otherwise it would never count.
        let counters = domain.banks().get(bank).ok_or(ENODEV)?.layout.counters;
        if event.group_demand() > counters.into() {
            return Err(EINVAL);
        }

        let data = CountingEvent {
            control: self.block.control(event.config()).ok_or(EINVAL)?,
            enable: self.block.enable(),
            domain: User::new(domain)?,
            bank,
            opener: Process::current(),
            counter: AtomicUsize::new(NO_COUNTER),
            counted: AtomicU64::new(NO_TOTAL),
            saturated: AtomicBool::new(false),
        };
        let data = KBox::new(data, GFP_KERNEL)?;
        event.set_cpu(domain.owner().ok_or(ENODEV)?);
        Ok(data)
    }

    fn add(data: &CountingEvent, _: &IrqsOff) -> Result {
        let counter = data.bank().and_then(Bank::take).ok_or(EBUSY)?;
        data.counter.store(counter, Relaxed);
        Ok(())
    }

    fn del(data: &CountingEvent, _: &IrqsOff) {
        if let Some(counter) = data.counter() {
            data.counter.store(NO_COUNTER, Relaxed);
            counter.release();
        }
    }

    fn start(_: &perf::Event, data: &CountingEvent, irqs_off: &IrqsOff) {
        let Some(counter) = data.counter() else {
            return;
        };
        // The baseline comes second, so whatever the register held or was counting is left out.
        counter.set_control(data.control | data.enable, irqs_off);
        let baseline = counter.total(irqs_off);
        counter.take_saturated();
        data.counted.store(baseline, Release);
    }

    fn stop(event: &perf::Event, data: &CountingEvent, irqs_off: &IrqsOff) {
        let Some(counter) = data.counter() else {
            return;
        };
        counter.set_control(data.control, irqs_off);
        Self::read(event, data, irqs_off);
        data.counted.store(NO_TOTAL, Release);
        data.saturated.fetch_or(counter.take_saturated(), Relaxed);
    }

    fn read(event: &perf::Event, data: &CountingEvent, irqs_off: &IrqsOff) {
        let counted = data.counted.load(Acquire);
        let Some(counter) = data.counter().filter(|_| counted != NO_TOTAL) else {
            return;
        };
        let total = counter.total(irqs_off);
        // If this fails, an NMI has just done the same work.
        let claim = data
            .counted
            .compare_exchange(counted, total, AcqRel, Relaxed);
        if claim.is_ok() {
            event.add_count(difference(counted, total), irqs_off);
        }
    }
}
