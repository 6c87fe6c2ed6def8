// SPDX-License-Identifier: GPL-2.0

//! A lock for data that hard interrupts use.
//!
//! The `kernel` crate's spinlocks sleep on `PREEMPT_RT`, where hard timers still run in interrupts.
//!
//! C header: `include/linux/spinlock.h`

use crate::bindings;
use kernel::{
    prelude::*,
    sync::lock::{
        Backend,
        Lock, //
    }, //
};

/// A raw spinlock that also turns interrupts off. Nothing may sleep, allocate or free under it.
pub(crate) type RawSpinLock<T> = Lock<T, RawBackend>;

/// Makes an initialiser for a [`RawSpinLock`], with a lock class for this place in the code.
macro_rules! new_raw_spinlock {
    ($inner:expr) => {
        $crate::abstractions::lock::RawSpinLock::new(
            $inner,
            kernel::optional_name!(),
            kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_raw_spinlock;

/// The backend of [`RawSpinLock`].
pub(crate) struct RawBackend;

// SAFETY: A `raw_spinlock_t` gives mutual exclusion, and `relock` is the default.
unsafe impl Backend for RawBackend {
    type State = bindings::raw_spinlock_t;
    /// The interrupt flag from before.
    type GuardState = c_ulong;

    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut bindings::lock_class_key,
    ) {
        // SAFETY: The caller gives a lock that is valid for writes, and a static name and key.
        unsafe {
            bindings::shim_raw_spin_lock_init(lock);
            bindings::shim_raw_spin_lock_set_class(lock, name, key);
        }
    }

    unsafe fn lock(lock: *mut Self::State) -> c_ulong {
        // SAFETY: The caller gives an initialised lock.
        unsafe { bindings::shim_raw_spin_lock_irqsave(lock) }
    }

    unsafe fn try_lock(lock: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller gives an initialised lock.
        unsafe { bindings::shim_raw_spin_trylock_irqsave(lock, &mut flags) }.then_some(flags)
    }

    unsafe fn unlock(lock: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock, and `flags` is from taking it.
        unsafe { bindings::shim_raw_spin_unlock_irqrestore(lock, *flags) };
    }

    unsafe fn assert_is_held(lock: *mut Self::State) {
        // SAFETY: The caller gives an initialised lock.
        unsafe { bindings::shim_raw_spin_assert_held(lock) };
    }
}
