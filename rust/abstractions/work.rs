// SPDX-License-Identifier: GPL-2.0

//! A work item that is cancelled when it is dropped.
//!
//! The `kernel` crate's work items keep their owner alive instead, and so could still run after
//! the module's code is gone.
//!
//! C header: `include/linux/workqueue.h`

use crate::bindings;
use core::ops::Deref;
use kernel::{
    container_of,
    prelude::*,
    types::Opaque, //
};

/// What a [`Work`] runs.
pub(crate) trait Handler: Send + Sync {
    /// Runs in a kernel thread, never twice at once. May sleep.
    fn run(&self);
}

/// A work item and its [`Handler`].
///
/// # Invariants
///
/// `raw` is an initialised work item whose function is [`Work::run`].
#[pin_data(PinnedDrop)]
pub(crate) struct Work<T> {
    #[pin]
    raw: Opaque<bindings::work_struct>,
    #[pin]
    handler: T,
}

// SAFETY: A work item can be cancelled from any thread.
unsafe impl<T: Send> Send for Work<T> {}
// SAFETY: A work item can be queued from several threads at once.
unsafe impl<T: Sync> Sync for Work<T> {}

impl<T: Handler> Work<T> {
    /// Makes an idle work item.
    pub(crate) fn new(handler: impl PinInit<T, Error>) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            handler <- handler,
            // INVARIANT: Set up here.
            raw <- Opaque::ffi_init(|raw| {
                // SAFETY: `raw` is valid for writes and pinned.
                unsafe { bindings::shim_init_work(raw, Some(Self::run)) }
            }),
        })
    }

    /// Has the handler run soon. Not for use in an NMI or under a runqueue lock.
    pub(crate) fn queue(&self) {
        // SAFETY: `raw` is initialised, and `self` is pinned, as `new` is the only way to make one.
        unsafe { bindings::shim_queue_work(self.raw.get()) };
    }

    /// # Safety
    ///
    /// Only for the workqueue to call, with the `raw` of a live `Self`.
    unsafe extern "C" fn run(raw: *mut bindings::work_struct) {
        // SAFETY: `raw` is inside a `Self`, whose drop waits for this function.
        let this = unsafe { &*container_of!(Opaque::cast_from(raw), Self, raw) };
        this.handler.run();
    }
}

impl<T> Work<T> {
    /// Takes the item off its queue, and waits for a running handler.
    pub(crate) fn cancel(&self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::cancel_work_sync(self.raw.get()) };
    }
}

impl<T> Deref for Work<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handler
    }
}

#[pinned_drop]
impl<T> PinnedDrop for Work<T> {
    fn drop(self: Pin<&mut Self>) {
        self.cancel();
    }
}
