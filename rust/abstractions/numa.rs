// SPDX-License-Identifier: GPL-2.0

//! Allocation on a chosen NUMA node.
//!
//! C header: `include/linux/topology.h`

use super::cpu;
use crate::bindings;
use core::{
    alloc::Layout,
    mem::MaybeUninit,
    ptr::NonNull, //
};
use kernel::{
    alloc::{
        allocator::Kmalloc,
        Allocator,
        Flags,
        NumaNode, //
    },
    cpu::CpuId,
    prelude::*, //
};

/// Returns the NUMA node of `cpu`, or "any node" if it has none.
pub(crate) fn node_of(cpu: CpuId) -> NumaNode {
    if !cpu::is_possible(cpu) {
        return NumaNode::NO_NODE;
    }
    // SAFETY: `cpu` is possible, so it has per-CPU data.
    NumaNode::new(unsafe { bindings::shim_cpu_to_node(cpu.as_u32()) }).unwrap_or(NumaNode::NO_NODE)
}

/// Returns an empty vector on `node` with room for `capacity` elements.
pub(crate) fn vec_on<T>(node: NumaNode, capacity: usize, flags: Flags) -> Result<KVec<T>> {
    let layout = Layout::array::<T>(capacity).map_err(|_| ENOMEM)?;
    let memory = Kmalloc::alloc(layout, flags, node)?;
    // SAFETY: `memory` comes from `Kmalloc` with the layout of `capacity` elements, and the
    // length of zero claims that none is initialised.
    Ok(unsafe { KVec::from_raw_parts(memory.as_ptr().cast(), 0, capacity) })
}

/// Allocates a box on the node of `cpu`, charged to the active memory cgroup, and initialises it in
/// place. It may sleep, but gives up quietly rather than have a process killed to make room.
pub(crate) fn optional_box_near<T>(cpu: CpuId, value: impl Init<T>) -> Option<KBox<T>> {
    const { assert!(size_of::<T>() > 0 && align_of::<T>() <= Kmalloc::MIN_ALIGN) };
    if !cpu::is_possible(cpu) {
        return None;
    }
    // An allocation that may sleep is made to, for seconds, in a cgroup above its `memory.high`.
    let memory = [
        bindings::shim_kmalloc_at_once,
        bindings::shim_kmalloc_optional,
    ]
    .into_iter()
    // SAFETY: `cpu` is possible.
    .find_map(|allocate| NonNull::new(unsafe { allocate(size_of::<T>(), cpu.as_u32()) }))?;
    // SAFETY: It is from `kmalloc()`, as `Kmalloc`'s are, fits `T`, and needs no initialising.
    let empty = unsafe { KBox::<MaybeUninit<T>>::from_raw(memory.as_ptr().cast()) };
    empty.write_init(value).ok()
}
