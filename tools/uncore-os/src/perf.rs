// SPDX-License-Identifier: GPL-2.0

//! Opening perf events.

use crate::error::Obstructed;
use anyhow::{ensure, Context, Result};
use nix::errno::Errno;
use nix::sys::resource::{getrlimit, setrlimit, Resource};
use perf_event::events::{Raw, Software};
use perf_event::{Builder, Counter};
use perf_event_open_sys::ioctls;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Descriptors beyond the events: the standard three, output, pipes and sysfs.
const SPARE_DESCRIPTORS: u64 = 16;

/// Makes sure that `events` more descriptors can be opened, or says how many are needed.
///
/// It raises the limit no further than that, since a command that we start inherits it.
pub fn reserve_descriptors(events: usize) -> Result<()> {
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let needed = (open + events) as u64 + SPARE_DESCRIPTORS;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        soft >= needed || setrlimit(Resource::RLIMIT_NOFILE, needed, hard.max(needed)).is_ok(),
        "this machine's counters need {needed} file descriptors, but the limit is {hard}; \
         raise it with 'ulimit -n {needed}', or choose fewer metrics with --metric"
    );
    Ok(())
}

/// Returns a disabled, CPU-wide event with none of the exclusions that uncore PMUs refuse.
pub fn builder(pmu: u32, config: u64, cpu: usize) -> Builder<'static> {
    let mut builder = Builder::new(Raw::new(config));
    builder.any_pid().one_cpu(cpu).include_kernel().include_hv();
    builder.attrs_mut().type_ = pmu;
    builder
}

/// Returns a disabled, CPU-wide software event.
pub fn software(event: Software, cpu: usize) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder.any_pid().one_cpu(cpu).include_kernel().include_hv();
    builder
}

/// Restarts a timer with a period in nanoseconds, even one that is throttled.
pub fn set_period(timer: &Counter, period: u64) -> Result<()> {
    // SAFETY: The call reads one `u64` from the address.
    let status = unsafe { ioctls::PERIOD(timer.as_raw_fd(), &raw const period as u64) };
    Errno::result(status).context("cannot restart a timer")?;
    Ok(())
}

/// Turns a failure to open an event on `pmu` into an error that says what to do.
pub fn open_error(error: io::Error, pmu: &str) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            Obstructed(format!("not permitted to open events on {pmu}")).into()
        }
        _ => anyhow::Error::new(error).context(format!("cannot open an event on {pmu}")),
    }
}

/// Reads `event` into `room`, and returns the words that it gave. The crate's own reading costs more
/// than the kernel's part of it.
#[inline]
pub fn read_words<'a>(event: &Counter, room: &'a mut [u64]) -> io::Result<&'a [u64]> {
    // SAFETY: The bytes are those of `room`, which is borrowed meanwhile and can hold any bits.
    let bytes =
        unsafe { std::slice::from_raw_parts_mut(room.as_mut_ptr().cast(), size_of_val(room)) };
    let length = nix::unistd::read(descriptor(event), bytes)?;
    Ok(&room[..length / size_of::<u64>()])
}

/// Borrows an event's descriptor, which the crate gives only as a number.
pub fn descriptor(event: &perf_event::Counter) -> BorrowedFd<'_> {
    // SAFETY: The descriptor is open for as long as `event` lives.
    unsafe { BorrowedFd::borrow_raw(event.as_raw_fd()) }
}
