// SPDX-License-Identifier: GPL-2.0

//! A PMU driver's view of `struct perf_event`.

use crate::{
    abstractions::cpu::IrqsOff,
    bindings, //
};
use core::{
    iter,
    marker::PhantomData, //
};
use kernel::{
    container_of,
    cpu::CpuId,
    prelude::*,
    types::Opaque, //
};

/// An event during one of its PMU's callbacks.
///
/// # Invariants
///
/// It is a live event that has passed `event_init`.
#[repr(transparent)]
pub(crate) struct Event(Opaque<bindings::perf_event>);

impl Event {
    /// # Safety
    ///
    /// `raw` must meet the type invariant for `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::perf_event) -> &'a Self {
        // SAFETY: `Self` is transparent, and `raw` is valid by the safety requirements.
        unsafe { &*raw.cast() }
    }

    /// Adds `delta` to the count that readers see. An NMI may interrupt this and do the same.
    pub(crate) fn add_count(&self, delta: u64, _: &IrqsOff) {
        // SAFETY: The event is live.
        unsafe { bindings::shim_local64_add(delta, &raw mut (*self.0.get()).count) };
    }
}

/// An event that is being opened, and that nothing else can see yet.
///
/// # Invariants
///
/// The perf core is calling `event_init` for `raw`. If it is to join a group, the core therefore
/// holds the mutex that guards that group.
pub(crate) struct NewEvent<'a> {
    raw: *mut bindings::perf_event,
    _call: PhantomData<&'a mut ()>,
}

impl NewEvent<'_> {
    /// # Safety
    ///
    /// The type invariant must hold for as long as the value lives.
    pub(super) unsafe fn from_raw(raw: *mut bindings::perf_event) -> Self {
        Self {
            raw,
            _call: PhantomData,
        }
    }

    /// Returns `attr.config`.
    pub(crate) fn config(&self) -> u64 {
        // SAFETY: By the type invariant.
        unsafe { (*self.raw).attr.config }
    }

    /// Returns the CPU that the event is for, or fails with `EINVAL` if it is to follow a task.
    pub(crate) fn cpu(&self) -> Result<CpuId> {
        // SAFETY: By the type invariant.
        CpuId::from_i32(unsafe { (*self.raw).cpu }).ok_or(EINVAL)
    }

    /// Has the event run on `cpu` instead.
    pub(crate) fn set_cpu(&mut self, cpu: CpuId) {
        // SAFETY: Nothing else can see the event, and a `CpuId` is in range.
        unsafe { (*self.raw).cpu = cpu.into() };
    }

    /// Returns how many events of this PMU must run at once for this event's group to run.
    ///
    /// The leader always counts, since its being disabled holds back the whole group. Disabled
    /// members do not.
    pub(crate) fn group_demand(&self) -> usize {
        // SAFETY: By the type invariant.
        let (pmu, leader) = unsafe { ((*self.raw).pmu, (*self.raw).group_leader) };
        if leader == self.raw {
            return 1;
        }

        // The core refuses a leader that is itself a member only later. Its `sibling_list` is a
        // link in another group's list, which passes through events too, so the walk is sound.
        // SAFETY: The opener holds a reference on the leader.
        let head = unsafe { &raw mut (*leader).sibling_list };
        // SAFETY: The list links live events, and by the type invariant it cannot change.
        let links = iter::successors(Some(head), |&link| Some(unsafe { (*link).next }));
        let siblings = links.skip(1).take_while(|&link| link != head).map(|link| {
            // SAFETY: Every link but the head is the `sibling_list` of an event.
            unsafe { container_of!(link, bindings::perf_event, sibling_list) }
        });
        Iterator::chain([leader, self.raw].into_iter(), siblings)
            .filter(|&event| {
                // SAFETY: The event is live. Its state can change under us, hence one whole read.
                let (its_pmu, state) =
                    unsafe { ((*event).pmu, (&raw const (*event).state).read_volatile()) };
                its_pmu == pmu && (event == leader || state > bindings::PERF_EVENT_STATE_OFF)
            })
            .count()
    }
}
