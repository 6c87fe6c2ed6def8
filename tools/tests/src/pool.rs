// SPDX-License-Identifier: GPL-2.0

//! The idle guests, which one test leaves for the next with the same configuration.

use crate::vm::Vm;
use crate::Config;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// An idle guest costs only memory, about 400 MiB, so they may have half of the host's.
fn most_idle() -> usize {
    // SAFETY: `sysconf` takes no pointers.
    let bytes = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
    (bytes as usize / (800 << 20)).max(2)
}

/// The least recently used comes first.
static IDLE: Mutex<Vec<(Config, Vm)>> = Mutex::new(Vec::new());

fn lock() -> MutexGuard<'static, Vec<(Config, Vm)>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn stop_all() {
    lock().clear();
}

/// Wakes an idle guest. It never waits for a busy one, since that would idle a core.
pub(crate) fn take(config: &Config) -> Option<Vm> {
    let mut idle = lock();
    let index = idle.iter().rposition(|(other, _)| other == config)?;
    let (_, vm) = idle.remove(index);
    vm.freeze(false);
    Some(vm)
}

/// Keeps a restored guest for the next test.
pub(crate) fn keep(config: Config, vm: Vm) {
    static CLEAN_UP: Once = Once::new();
    CLEAN_UP.call_once(|| {
        // Statics are never dropped, and the test runner has no last hook.
        // SAFETY: `stop_all` lives as long as the process and does not call `exit`.
        unsafe { libc::atexit(stop_all) };
    });

    vm.freeze(true);
    let mut idle = lock();
    idle.push((config, vm));
    if idle.len() > most_idle() {
        idle.remove(0);
    }
}
