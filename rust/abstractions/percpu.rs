// SPDX-License-Identifier: GPL-2.0

//! Dynamically allocated per-CPU data.
//!
//! C header: `include/linux/percpu.h`

use super::cpu;
use crate::bindings;
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    cpu::CpuId,
    prelude::*, //
};

/// One `T` for each possible CPU, in that CPU's own memory.
///
/// Any CPU can reach any of them, so only shared references are given out.
///
/// # Invariants
///
/// `base` is a per-CPU allocation that we own, with a valid `T` for every possible CPU.
pub(crate) struct PerCpu<T> {
    base: NonNull<c_void>,
    _owns: PhantomData<T>,
}

// SAFETY: It owns its values as a vector would.
unsafe impl<T: Send> Send for PerCpu<T> {}
// SAFETY: A shared reference yields only `&T`.
unsafe impl<T: Sync> Sync for PerCpu<T> {}

impl<T: Default> PerCpu<T> {
    /// Allocates a default value for each possible CPU. May sleep.
    pub(crate) fn new() -> Result<Self> {
        const { assert!(size_of::<T>() > 0) };
        // SAFETY: The size is not zero and the alignment is a power of two.
        let base = unsafe { bindings::shim_alloc_percpu(size_of::<T>(), align_of::<T>()) };
        let this = Self {
            base: NonNull::new(base).ok_or(ENOMEM)?,
            _owns: PhantomData,
        };
        for slot in cpu::possible().filter_map(|cpu| this.slot(cpu)) {
            // SAFETY: The slot has the layout of `T`, and nobody else knows of it yet.
            // INVARIANT: This loop fills them all.
            unsafe { slot.write(T::default()) };
        }
        Ok(this)
    }
}

impl<T> PerCpu<T> {
    fn slot(&self, cpu: CpuId) -> Option<*mut T> {
        cpu::is_possible(cpu).then(|| {
            // SAFETY: `base` is a per-CPU allocation and `cpu` is possible.
            unsafe { bindings::shim_per_cpu_ptr(self.base.as_ptr(), cpu.as_u32()) }.cast()
        })
    }

    /// Returns the value of `cpu`, unless no such CPU can exist.
    pub(crate) fn get(&self, cpu: CpuId) -> Option<&T> {
        // SAFETY: By the type invariant the slot holds a valid `T`.
        self.slot(cpu).map(|slot| unsafe { &*slot })
    }

    /// Returns the value of the CPU that the caller is on.
    ///
    /// # Safety
    ///
    /// Preemption must be off.
    pub(super) unsafe fn local(&self) -> &T {
        // SAFETY: A CPU that runs code is possible, so by the type invariant it has a valid `T`.
        unsafe { &*bindings::shim_this_cpu_ptr(self.base.as_ptr()).cast() }
    }

    /// Returns each possible CPU with its value, in ascending order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (CpuId, &T)> {
        cpu::possible().filter_map(|cpu| Some((cpu, self.get(cpu)?)))
    }
}

impl<T> Drop for PerCpu<T> {
    fn drop(&mut self) {
        for slot in cpu::possible().filter_map(|cpu| self.slot(cpu)) {
            // SAFETY: The slot holds a valid `T`, and no reference to it outlives `self`.
            unsafe { slot.drop_in_place() };
        }
        // SAFETY: We own the allocation.
        unsafe { bindings::free_percpu(self.base.as_ptr()) };
    }
}
