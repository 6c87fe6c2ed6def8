// SPDX-License-Identifier: GPL-2.0

//! Finding any driver's PMU by name.

use crate::bindings;
use kernel::prelude::*;

/// The bus on which every PMU has a device.
///
/// # Invariants
///
/// It points at perf's bus, which is static, and each of whose devices has its PMU as driver data.
#[derive(Clone, Copy)]
pub(crate) struct Bus(*const bindings::bus_type);

// SAFETY: The bus is static.
unsafe impl Send for Bus {}
// SAFETY: The driver core locks round searches.
unsafe impl Sync for Bus {}

impl Bus {
    /// # Safety
    ///
    /// `device` must be the device of a registered PMU.
    pub(super) unsafe fn of(device: *mut bindings::device) -> Self {
        // SAFETY: By the safety requirements, which also give the invariant.
        Self(unsafe { (*device).bus })
    }

    /// Returns the value for `perf_event_attr.type` of the PMU `name`, if there is one. May sleep.
    pub(crate) fn pmu_type(self, name: &CStr) -> Option<u32> {
        // SAFETY: The bus is valid by the type invariant, and `name` for the call.
        let find = || unsafe { bindings::shim_bus_find_device_by_name(self.0, name.as_char_ptr()) };
        let device = find();
        if device.is_null() {
            return None;
        }
        // A reference on the device does not keep its PMU. But removal takes the device off the bus
        // and then takes its lock, so a locked device that is still on the bus still has its PMU.
        // SAFETY: We hold a reference on `device`, and `again` is null or another reference.
        unsafe {
            bindings::shim_device_lock(device);
            let again = find();
            let pmu = (*device).driver_data.cast::<bindings::pmu>();
            let found = (again == device).then(|| (*pmu).type_ as u32);
            bindings::shim_device_unlock(device);
            bindings::put_device(again);
            bindings::put_device(device);
            found
        }
    }
}
