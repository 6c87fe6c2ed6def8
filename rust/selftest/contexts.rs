// SPDX-License-Identifier: GPL-2.0

//! Running a function in a real soft interrupt, hard interrupt or NMI.

use amd_uncore::{
    callchain::{
        Context,
        Entry, //
    },
    run_on,
    IrqsOff, //
};
use core::{
    mem,
    ptr,
    sync::atomic::{
        AtomicBool,
        AtomicPtr,
        AtomicU32,
        Ordering::SeqCst, //
    }, //
};
use kernel::{
    cpu::CpuId,
    error::to_result,
    prelude::*,
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

extern "C" {
    fn shim_raise_softirq();
    fn shim_finish_softirq();
    fn shim_raise_hardirq();
    fn shim_finish_hardirq();
    fn shim_raise_nmi();
    fn shim_send_nmi(cpu: c_uint);
    fn shim_register_nmi() -> c_int;
    fn shim_unregister_nmi();
}

type Job<'a> = &'a mut (dyn FnMut() + Send);

/// For each context, null or a job that waits to be run on [`CPU`].
static JOBS: [AtomicPtr<c_void>; 4] = [const { AtomicPtr::new(ptr::null_mut()) }; 4];
static CPU: AtomicU32 = AtomicU32::new(0);
static IN_USE: AtomicBool = AtomicBool::new(false);

fn run_job(context: Context) -> bool {
    if CPU.load(SeqCst) != CpuId::current().as_u32() {
        return false;
    }
    let job = JOBS[context as usize].swap(ptr::null_mut(), SeqCst);
    // SAFETY: Whoever posted the job keeps it, unused, until this handler has returned.
    unsafe { job.cast::<Job<'_>>().as_mut() }
        .map(|job| job())
        .is_some()
}

#[no_mangle]
extern "C" fn selftest_softirq(_: *mut c_void) {
    run_job(Context::Softirq);
}

#[no_mangle]
extern "C" fn selftest_hardirq(_: *mut c_void) {
    run_job(Context::Hardirq);
}

#[no_mangle]
extern "C" fn selftest_nmi(_: c_uint, _: *mut c_void) -> c_int {
    run_job(Context::Nmi).into()
}

/// The sole right to interrupt.
///
/// # Invariants
///
/// It has set [`IN_USE`] and registered the NMI handler.
pub(crate) struct Interrupter(());

impl Interrupter {
    pub(crate) fn new() -> Result<Self> {
        if IN_USE.swap(true, SeqCst) {
            return Err(EBUSY);
        }
        // SAFETY: It is not registered, since nobody else has set `IN_USE`.
        to_result(unsafe { shim_register_nmi() }).inspect_err(|_| IN_USE.store(false, SeqCst))?;
        Ok(Self(()))
    }

    /// Runs `job` in the context above that of `held`, which keeps us on this CPU meanwhile.
    pub(crate) fn above(&self, held: &Entry, mut job: Job<'_>) -> Result {
        let (context, raise): (_, unsafe extern "C" fn()) = match held.context() {
            Context::Task => (Context::Softirq, shim_raise_softirq),
            Context::Softirq => (Context::Hardirq, shim_raise_hardirq),
            Context::Hardirq => (Context::Nmi, shim_raise_nmi),
            Context::Nmi => return Err(EINVAL),
        };
        let posted = &JOBS[context as usize];
        CPU.store(CpuId::current().as_u32(), SeqCst);
        posted.store((&raw mut job).cast(), SeqCst);
        // SAFETY: Preemption is off, and by the type invariant an NMI has its handler.
        unsafe { raise() };

        // A soft interrupt runs when the next hard one ends.
        await_taken(posted)
    }

    /// Runs `job` in an NMI on `cpu`, wherever that CPU happens to be. Sleeps.
    pub(crate) fn nmi_on(&mut self, cpu: CpuId, mut job: impl FnMut(&IrqsOff) + Send) -> Result {
        // SAFETY: The token has no bytes, and is true: an NMI has interrupts off.
        let mut job: Job<'_> = &mut || job(&unsafe { mem::zeroed() });
        let posted = &JOBS[Context::Nmi as usize];
        CPU.store(cpu.as_u32(), SeqCst);
        posted.store((&raw mut job).cast(), SeqCst);
        // SAFETY: By the type invariant the NMI has its handler.
        unsafe { shim_send_nmi(cpu.as_u32()) };
        let taken = await_taken(posted);
        // The job may still be running. A CPU neither answers nor goes offline inside an NMI.
        run_on(cpu, |_| ()).and(taken)
    }
}

/// Waits for a handler to take the job, or withdraws it.
fn await_taken(posted: &AtomicPtr<c_void>) -> Result {
    let began = Instant::<Monotonic>::now();
    while !posted.load(SeqCst).is_null() && began.elapsed() < Delta::from_secs(2) {
        kernel::processor::cpu_relax();
    }
    let is_taken = posted.swap(ptr::null_mut(), SeqCst).is_null();
    is_taken.then_some(()).ok_or(ETIMEDOUT)
}

impl Drop for Interrupter {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. Afterwards none of the handlers is running.
        unsafe {
            shim_finish_softirq();
            shim_finish_hardirq();
            shim_unregister_nmi();
        }
        IN_USE.store(false, SeqCst);
    }
}
