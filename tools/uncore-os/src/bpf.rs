// SPDX-License-Identifier: GPL-2.0

//! Just enough of `bpf(2)` to make two kinds of map, and to load and run programs that read events.
//!
//! C header: `include/uapi/linux/bpf.h`

use crate::proc::{self, CAP_BPF, CAP_SYS_ADMIN};
use nix::libc;
use nix::sys::resource::{getrlimit, setrlimit, Resource, RLIM_INFINITY};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

const MAP_CREATE: u32 = 0;
const MAP_LOOKUP_ELEM: u32 = 1;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const PROG_TEST_RUN: u32 = 10;
const TEST_RUN_ON_CPU: u32 = 1;
const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;

const LOAD_ATTEMPTS: u32 = 10;

/// What runs a program.
#[derive(Clone, Copy)]
pub enum ProgramType {
    /// The overflow of a perf event.
    PerfEvent = 7,
    /// A tracepoint, or [`run_on`].
    RawTracepoint = 17,
}

/// Returns whether it is worth calling `bpf(2)` unasked, and safe. A seccomp filter may kill its caller.
pub fn is_within_reach() -> bool {
    proc::status(Path::new("/"), "self").is_some_and(|status| {
        status.capeff & (CAP_BPF | CAP_SYS_ADMIN) != 0 && status.seccomp.unwrap_or(0) == 0
    })
}

/// Joins two adjacent 32-bit fields of `union bpf_attr`.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | (u64::from(second) << 32)
}

/// Runs `command`. The kernel takes the fields beyond `attributes` as 0.
///
/// # Safety
///
/// Each address in `attributes` must be valid for what the command reads or writes there.
unsafe fn bpf(command: u32, attributes: &mut [u64]) -> io::Result<RawFd> {
    let size = size_of_val(attributes);
    let address = attributes.as_mut_ptr();
    // SAFETY: The kernel accesses `size` bytes there, and the caller vouches for what they point to.
    match unsafe { libc::syscall(libc::SYS_bpf, command, address, size) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as RawFd),
    }
}

/// Does the same for a command that makes an object.
///
/// # Safety
///
/// As for [`bpf`], and `command` must return a new descriptor.
unsafe fn create(command: u32, attributes: &mut [u64]) -> io::Result<OwnedFd> {
    // Before Linux 5.11 the object counts against this limit. Children must not inherit our value.
    let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY)
        .or_else(|_| setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard))?;
    // SAFETY: The caller vouches for the addresses, and nothing else owns a new descriptor.
    let object = unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) };
    setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard)?;
    object
}

fn map(kind: u32, value_size: usize, entries: usize) -> io::Result<OwnedFd> {
    let mut attributes = [pair(kind, 4), pair(value_size as u32, entries as u32)];
    // SAFETY: The attributes hold no address.
    unsafe { create(MAP_CREATE, &mut attributes) }
}

/// A map with one value, in which programs keep words.
pub struct Memory {
    map: OwnedFd,
    words: usize,
}

impl Memory {
    /// Makes so many `words` of zeros.
    pub fn new(words: usize) -> io::Result<Self> {
        let map = map(MAP_TYPE_ARRAY, 8 * words, 1)?;
        Ok(Self { map, words })
    }

    /// Replaces `copy` with the words.
    pub fn copy_to(&self, copy: &mut Vec<u64>) -> io::Result<()> {
        copy.resize(self.words, 0);
        let index = 0u32;
        let mut attributes = [
            self.map.as_raw_fd() as u64,
            &raw const index as u64,
            copy.as_mut_ptr() as u64,
        ];
        // SAFETY: The key has four bytes, and `copy` has the size that the map was made for.
        unsafe { bpf(MAP_LOOKUP_ELEM, &mut attributes) }.map(drop)
    }
}

impl AsRawFd for Memory {
    fn as_raw_fd(&self) -> RawFd {
        self.map.as_raw_fd()
    }
}

/// Makes a map of perf events. It keeps them open until an RCU grace period after it is closed.
pub fn event_array(events: &[RawFd]) -> io::Result<OwnedFd> {
    let map = map(MAP_TYPE_PERF_EVENT_ARRAY, size_of::<RawFd>(), events.len())?;
    for (index, event) in (0u32..).zip(events) {
        let (key, value) = (&raw const index, &raw const *event);
        let mut attributes = [map.as_raw_fd() as u64, key as u64, value as u64];
        // SAFETY: The key and the value have the four bytes each that the map was made for.
        unsafe { bpf(MAP_UPDATE_ELEM, &mut attributes) }?;
    }
    Ok(map)
}

/// Loads a program.
pub fn load(kind: ProgramType, instructions: &[u64]) -> io::Result<OwnedFd> {
    let mut attributes = [
        pair(kind as u32, instructions.len() as u32),
        instructions.as_ptr() as u64,
        c"GPL".as_ptr() as u64,
    ];
    // SAFETY: The addresses are those of that many instructions, and of a C string.
    despite_signals(|| unsafe { create(PROG_LOAD, &mut attributes) })
}

/// The verifier gives up if a signal is pending, as one is when a suspend begins.
fn despite_signals<T>(mut load: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..LOAD_ATTEMPTS {
        match load() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return outcome,
        }
    }
    load()
}

/// Runs a [`ProgramType::RawTracepoint`] on `cpu`, and returns its result. That takes Linux 5.10.
pub fn run_on(program: &OwnedFd, cpu: usize) -> io::Result<u32> {
    let mut attributes = [0; 9];
    attributes[0] = program.as_raw_fd() as u64;
    attributes[8] = pair(TEST_RUN_ON_CPU, cpu as u32);
    // SAFETY: The attributes hold no address.
    unsafe { bpf(PROG_TEST_RUN, &mut attributes) }?;
    Ok((attributes[0] >> 32) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_load_that_a_signal_has_stopped_is_tried_again() {
        let outcome = |errors: &[i32]| {
            let mut errors = errors.iter().copied().map(io::Error::from_raw_os_error);
            let loaded = despite_signals(|| errors.next().map_or(Ok(()), Err));
            loaded.err().and_then(|error| error.raw_os_error())
        };
        assert_eq!(outcome(&[libc::EAGAIN; 9]), None);
        assert_eq!(outcome(&[libc::EAGAIN; 10]), Some(libc::EAGAIN));
        assert_eq!(outcome(&[libc::EAGAIN, libc::EPERM]), Some(libc::EPERM));
    }
}
