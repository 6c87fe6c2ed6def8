// SPDX-License-Identifier: GPL-2.0

//! Where a recording's rings get their pages.

use crate::{
    abstractions::{
        numa,
        task::Account, //
    },
    ring::table::{
        Memory,
        PAGE_BYTES, //
    }, //
};
use core::sync::atomic::{
    AtomicUsize,
    Ordering::Relaxed, //
};
use kernel::{
    cpu::CpuId,
    prelude::*, //
};

/// Pages from a CPU's NUMA node, charged to the active memory cgroup.
#[derive(Clone, Copy)]
pub(super) struct NodeMemory(pub(super) CpuId);

impl Memory for NodeMemory {
    type Page<T> = KBox<T>;

    fn allocate<T: Default, const N: usize>(&self) -> Option<KBox<[T; N]>> {
        let array = pin_init::init_array_from_fn(|_| T::default());
        numa::optional_box_near(self.0, array)
    }
}

/// The blocks that one recording's rings may have, and who pays for them.
pub(super) struct Budget {
    pub(super) account: Account,
    limit: usize,
    /// Only the holder of the recorder's lock changes it.
    used: AtomicUsize,
}

impl Budget {
    /// Makes a budget that is charged to the current task.
    pub(super) fn new(limit_kib: u32) -> Self {
        Self {
            account: Account::current(),
            limit: (limit_kib as usize).saturating_mul(1024) / PAGE_BYTES,
            used: AtomicUsize::new(0),
        }
    }

    /// Returns how many more blocks it allows.
    pub(super) fn left(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }

    pub(super) fn spend(&self, blocks: usize) {
        self.used.fetch_add(blocks, Relaxed);
    }

    pub(super) fn refund(&self, blocks: usize) {
        self.used.fetch_sub(blocks, Relaxed);
    }
}
