// SPDX-License-Identifier: GPL-2.0

//! The callbacks of a PMU, and its registration.

use super::{
    Event,
    NewEvent, //
};
use crate::{
    abstractions::{
        cpu::{
            self,
            IrqsOff, //
        },
        sysfs, //
    },
    bindings, //
};
use core::{
    marker::PhantomData,
    ops::Deref, //
};
use kernel::{
    container_of,
    cpu::CpuId,
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    str::CString,
    types::{
        ForeignOwnable,
        Opaque, //
    }, //
};

/// A borrow of the data that a [`Pmu`] keeps with an event.
pub(crate) type Data<'a, T> = <<T as Pmu>::Data as ForeignOwnable>::Borrowed<'a>;

/// The callbacks of a PMU.
///
/// Those that take [`IrqsOff`] run on the event's CPU, possibly under scheduler locks. They must
/// not sleep, allocate, wake a task or queue work.
#[vtable]
pub(crate) trait Pmu: Send + Sync + Sized + 'static {
    /// What the driver keeps with each event. It is dropped in task context when the event is
    /// freed, possibly under `mmap_lock`.
    type Data: ForeignOwnable + Send + Sync;

    /// Checks and sets up a new event. May sleep, and may hold the mutex of a perf context.
    fn event_init(&self, event: &mut NewEvent<'_>) -> Result<Self::Data>;

    /// Reserves what the event needs to run. An error makes the core multiplex it.
    fn add(_data: Data<'_, Self>, _irqs_off: &IrqsOff) -> Result {
        build_error!(kernel::error::VTABLE_DEFAULT_ERROR)
    }

    /// Gives back what [`Pmu::add`] reserved. The event is stopped.
    fn del(_data: Data<'_, Self>, _irqs_off: &IrqsOff) {
        build_error!(kernel::error::VTABLE_DEFAULT_ERROR)
    }

    /// Starts an event that is added and stopped.
    fn start(event: &Event, data: Data<'_, Self>, irqs_off: &IrqsOff);

    /// Stops a running event and brings its count up to date.
    fn stop(event: &Event, data: Data<'_, Self>, irqs_off: &IrqsOff);

    /// Brings the count up to date.
    ///
    /// It can run in an NMI, in the middle of any other callback, and for a stopped event.
    fn read(_event: &Event, _data: Data<'_, Self>, _irqs_off: &IrqsOff) {
        build_error!(kernel::error::VTABLE_DEFAULT_ERROR)
    }
}

/// A [`Pmu`] that is known to perf until this value is dropped.
///
/// Dropping it sleeps until every `perf_event_open()` under way has returned, so it must not be
/// done in a hotplug callback, nor under a lock that one takes.
///
/// # Invariants
///
/// `raw` is a registered PMU with the callbacks of `Callbacks<T>`.
#[pin_data(PinnedDrop)]
pub(crate) struct Registration<T: Pmu> {
    #[pin]
    raw: Opaque<bindings::pmu>,
    name: CString,
    files: sysfs::Groups,
    driver: T,
}

// SAFETY: A PMU can be unregistered from any thread, and `T` is `Send`.
unsafe impl<T: Pmu> Send for Registration<T> {}
// SAFETY: The perf core locks round everything that `&self` offers, and `T` is `Sync`.
unsafe impl<T: Pmu> Sync for Registration<T> {}

impl<T: Pmu> Registration<T> {
    /// Registers `driver` as the PMU `name`, which neither samples nor excludes privilege levels.
    pub(crate) fn new(
        module: &'static ThisModule,
        name: CString,
        files: sysfs::Groups,
        driver: T,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            name,
            files,
            driver,
            // INVARIANT: Registered here, last, because callbacks can come at once.
            raw <- Opaque::try_ffi_init(|raw: *mut bindings::pmu| {
                // SAFETY: All zeros is a valid `struct pmu`.
                let mut pmu: bindings::pmu = unsafe { core::mem::zeroed() };
                pmu.module = module.as_ptr();
                pmu.attr_groups = files.as_raw();
                Callbacks::<T>::fill(&mut pmu);
                // SAFETY: `raw` is valid for writes.
                unsafe { raw.write(pmu) };
                // SAFETY: `raw` is pinned, and `drop` unregisters it before `name` and `files` go.
                to_result(unsafe { bindings::perf_pmu_register(raw, name.as_char_ptr(), -1) })
            }),
        })
    }

    /// Moves this PMU's events from one CPU to another. Sleeps for an RCU grace period.
    ///
    /// Call it from a hotplug callback, so that both CPUs stay online.
    pub(crate) fn migrate(&self, from: CpuId, to: CpuId) {
        if from != to && cpu::is_possible(from) && cpu::is_possible(to) {
            // SAFETY: The PMU is registered, and the two CPUs have distinct perf contexts.
            unsafe { bindings::perf_pmu_migrate_context(self.raw.get(), from.into(), to.into()) };
        }
    }

    /// Returns whether any driver has a PMU called `name`.
    ///
    /// Modules can reach the bus that lists PMUs only through a PMU of their own.
    pub(crate) fn has_peer(&self, name: &CStr) -> bool {
        // SAFETY: The PMU is registered, so its `dev` is either null or a live device.
        let Some(device) = (unsafe { (*self.raw.get()).dev.as_ref() }) else {
            return false;
        };
        // SAFETY: The bus is static, and `name` is valid for the call.
        let peer =
            unsafe { bindings::shim_bus_find_device_by_name(device.bus, name.as_char_ptr()) };
        // SAFETY: `peer` is null or a reference that we own.
        unsafe { bindings::put_device(peer) };
        !peer.is_null()
    }
}

impl<T: Pmu> Deref for Registration<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.driver
    }
}

#[pinned_drop]
impl<T: Pmu> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The PMU is registered. This cannot fail, since `event_unmapped` is not set, and
        // it destroys any event that is left.
        unsafe { bindings::perf_pmu_unregister(self.raw.get()) };
    }
}

/// The functions that `struct pmu` points at. Only the perf core may call them.
struct Callbacks<T>(PhantomData<T>);

impl<T: Pmu> Callbacks<T> {
    const STOPPED: c_int = (bindings::PERF_HES_STOPPED | bindings::PERF_HES_UPTODATE) as c_int;

    fn fill(pmu: &mut bindings::pmu) {
        pmu.task_ctx_nr = bindings::perf_invalid_context;
        pmu.capabilities =
            (bindings::PERF_PMU_CAP_NO_EXCLUDE | bindings::PERF_PMU_CAP_NO_INTERRUPT) as c_int;
        pmu.event_init = Some(Self::event_init);
        pmu.add = Some(Self::add);
        pmu.del = Some(Self::del);
        pmu.start = Some(Self::start);
        pmu.stop = Some(Self::stop);
        pmu.read = Some(Self::read);
    }

    /// # Safety
    ///
    /// `raw` must have passed [`Self::event_init`] and not be destroyed during `'a`, and interrupts
    /// must stay off for as long as the token lives.
    unsafe fn parts<'a>(raw: *mut bindings::perf_event) -> (&'a Event, Data<'a, T>, IrqsOff) {
        // SAFETY: By the safety requirements, `pmu_private` is from `into_foreign` and unclaimed.
        unsafe {
            (
                Event::from_raw(raw),
                T::Data::borrow((*raw).pmu_private),
                IrqsOff::assume(),
            )
        }
    }

    /// # Safety
    ///
    /// `raw` must be a new event whose `pmu` is the `raw` of a `Registration<T>`.
    unsafe extern "C" fn event_init(raw: *mut bindings::perf_event) -> c_int {
        // SAFETY: By the safety requirements.
        let (pmu, wanted) = unsafe { ((*raw).pmu, (*raw).attr.type_) };
        // SAFETY: `pmu` is registered.
        if i64::from(wanted) != i64::from(unsafe { (*pmu).type_ }) {
            return ENOENT.to_errno();
        }
        // SAFETY: `driver` was set before the PMU was registered, and unregistering waits for us.
        let driver =
            unsafe { &(*container_of!(Opaque::cast_from(pmu), Registration<T>, raw)).driver };
        from_result(|| {
            // SAFETY: This is the `event_init` call.
            let data = driver.event_init(&mut unsafe { NewEvent::from_raw(raw) })?;
            // SAFETY: Nothing else can see the event yet. From here on the core calls `destroy`.
            unsafe {
                (*raw).hw.state = Self::STOPPED;
                (*raw).pmu_private = data.into_foreign();
                (*raw).destroy = Some(Self::destroy);
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// `raw` must have passed [`Self::event_init`], and this must be its last callback.
    unsafe extern "C" fn destroy(raw: *mut bindings::perf_event) {
        // SAFETY: `pmu_private` is from `into_foreign`, and no borrow of it is left.
        drop(unsafe { T::Data::from_foreign((*raw).pmu_private) });
    }

    /// # Safety
    ///
    /// As for [`Self::parts`], on the event's CPU.
    unsafe extern "C" fn add(raw: *mut bindings::perf_event, flags: c_int) -> c_int {
        if T::HAS_ADD {
            // SAFETY: By the safety requirements.
            let (_, data, irqs_off) = unsafe { Self::parts(raw) };
            if let Err(error) = T::add(data, &irqs_off) {
                return error.to_errno();
            }
        }
        if flags & bindings::PERF_EF_START as c_int != 0 {
            // SAFETY: By the safety requirements.
            unsafe { Self::start(raw, flags) };
        }
        0
    }

    /// # Safety
    ///
    /// As for [`Self::add`].
    unsafe extern "C" fn del(raw: *mut bindings::perf_event, flags: c_int) {
        // SAFETY: By the safety requirements.
        unsafe { Self::stop(raw, flags) };
        if T::HAS_DEL {
            // SAFETY: By the safety requirements.
            let (_, data, irqs_off) = unsafe { Self::parts(raw) };
            T::del(data, &irqs_off);
        }
    }

    /// Sets `hw.state` and returns whether that changed it: the core can stop an event twice.
    ///
    /// # Safety
    ///
    /// As for [`Self::add`].
    unsafe fn enter(raw: *mut bindings::perf_event, state: c_int) -> bool {
        // SAFETY: Only the event's CPU writes the state.
        unsafe { (&raw mut (*raw).hw.state).replace(state) != state }
    }

    /// # Safety
    ///
    /// As for [`Self::add`].
    unsafe extern "C" fn start(raw: *mut bindings::perf_event, _flags: c_int) {
        // SAFETY: By the safety requirements.
        if unsafe { Self::enter(raw, 0) } {
            // SAFETY: By the safety requirements.
            let (event, data, irqs_off) = unsafe { Self::parts(raw) };
            T::start(event, data, &irqs_off);
            // SAFETY: The event is live.
            unsafe { bindings::perf_event_update_userpage(raw) };
        }
    }

    /// # Safety
    ///
    /// As for [`Self::add`].
    unsafe extern "C" fn stop(raw: *mut bindings::perf_event, _flags: c_int) {
        // SAFETY: By the safety requirements.
        if unsafe { Self::enter(raw, Self::STOPPED) } {
            // SAFETY: By the safety requirements.
            let (event, data, irqs_off) = unsafe { Self::parts(raw) };
            T::stop(event, data, &irqs_off);
        }
    }

    /// # Safety
    ///
    /// As for [`Self::add`].
    unsafe extern "C" fn read(raw: *mut bindings::perf_event) {
        if T::HAS_READ {
            // SAFETY: By the safety requirements.
            let (event, data, irqs_off) = unsafe { Self::parts(raw) };
            T::read(event, data, &irqs_off);
        }
    }
}
