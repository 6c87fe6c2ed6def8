// SPDX-License-Identifier: GPL-2.0

//! The hardware counters of one block.

use crate::{
    abstractions::{
        cpu::IrqsOff,
        numa,
        x86::{
            self,
            CounterMsr, //
        }, //
    },
    hw::{
        part,
        total::Total, //
    }, //
};
use core::sync::atomic::{
    AtomicBool,
    Ordering::{
        Acquire,
        Relaxed,
        Release, //
    }, //
};
use kernel::{
    alloc::NumaNode,
    prelude::*, //
};

/// One pair of registers. Use it only on a CPU of its domain.
pub(super) struct Counter {
    control: CounterMsr,
    count: CounterMsr,
    /// Just the counters that wrap have one; the others saturate.
    rdpmc: Option<u32>,
    total: Total,
    taken: AtomicBool,
}

impl Counter {
    pub(super) fn set_control(&self, value: u64, irqs_off: &IrqsOff) {
        self.control.write(value, irqs_off);
    }

    /// Reads the register and returns all that it has ever counted.
    #[inline]
    pub(super) fn total(&self, irqs_off: &IrqsOff) -> u64 {
        match self.rdpmc {
            Some(index) => self.total.advance_wrapping(|| x86::rdpmc(index, irqs_off)),
            None => self.total.advance_saturating(
                || self.count.read(irqs_off),
                |value| self.count.write(value, irqs_off),
            ),
        }
    }

    /// Returns whether the register has saturated since the last call.
    pub(super) fn take_saturated(&self) -> bool {
        self.total.take_saturated()
    }

    /// Gives back a counter from [`Bank::take`].
    pub(super) fn release(&self) {
        self.taken.store(false, Release);
    }
}

/// The counters of one block in one domain.
pub(super) struct Bank {
    pub(super) layout: part::Bank,
    counters: KVec<Counter>,
}

impl Bank {
    /// Allocates the counters on `node`. It touches no register.
    pub(super) fn new(layout: part::Bank, node: NumaNode) -> Result<Self> {
        let mut counters = numa::vec_on(node, layout.counters.into(), GFP_KERNEL)?;
        for registers in layout.indices().map(|index| layout.block.registers(index)) {
            counters.push_within_capacity(Counter {
                control: CounterMsr::new(registers.control)?,
                count: CounterMsr::new(registers.count)?,
                rdpmc: registers.rdpmc,
                total: Total::default(),
                taken: AtomicBool::new(false),
            })?;
        }
        Ok(Self { layout, counters })
    }

    pub(super) fn counter(&self, index: usize) -> Option<&Counter> {
        self.counters.get(index)
    }

    /// Takes the first free counter and returns its index.
    ///
    /// While the domain changes owner, the old and the new one can both be here.
    pub(super) fn take(&self) -> Option<usize> {
        self.counters
            .iter()
            .position(|counter| !counter.taken.load(Relaxed) && !counter.taken.swap(true, Acquire))
    }

    /// Reads the counters that are in use, so that none overflows unseen.
    pub(super) fn refresh(&self, irqs_off: &IrqsOff) {
        for counter in self.counters.iter().filter(|c| c.taken.load(Relaxed)) {
            counter.total(irqs_off);
        }
    }
}
