// SPDX-License-Identifier: GPL-2.0

//! Where a recording's rings get their pages.

use crate::{
    abstractions::{
        numa,
        task::{
            Account,
            PinLimit, //
        }, //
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
    /// A user with no capability must not pin more memory this way than in any other.
    pin_limit: Option<PinLimit>,
    used: AtomicUsize,
}

impl Budget {
    /// Makes a budget that is charged to the current task.
    pub(super) fn new(limit_kib: u32) -> Self {
        Self {
            account: Account::current(),
            limit: (limit_kib as usize).saturating_mul(1024) / PAGE_BYTES,
            pin_limit: PinLimit::current(),
            used: AtomicUsize::new(0),
        }
    }

    /// Returns how many more blocks it allows.
    pub(super) fn left(&self) -> usize {
        self.limit
            .saturating_sub(self.used.load(Relaxed))
            .min(self.pinnable())
    }

    /// Returns how many more blocks the user may pin.
    pub(super) fn pinnable(&self) -> usize {
        self.pin(0)
    }

    fn pin(&self, blocks: isize) -> usize {
        self.pin_limit
            .as_ref()
            .map_or(usize::MAX, |limit| limit.add(blocks))
    }

    pub(super) fn spend(&self, blocks: usize) {
        self.used.fetch_add(blocks, Relaxed);
        self.pin(blocks as isize);
    }

    pub(super) fn refund(&self, blocks: usize) {
        self.used.fetch_sub(blocks, Relaxed);
        self.pin((blocks as isize).wrapping_neg());
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.refund(self.used.load(Relaxed));
    }
}
