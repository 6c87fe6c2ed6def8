// SPDX-License-Identifier: GPL-2.0

//! The guests that tests share: one for each configuration.

use crate::vm::Vm;
use crate::Config;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};

/// An idle guest costs only memory, about 400 MiB, so they may have half of the host's.
fn most_idle() -> usize {
    // SAFETY: `sysconf` takes no pointers.
    let bytes = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
    (bytes as usize / (800 << 20)).max(2)
}

struct Pool {
    /// The least recently used comes first.
    idle: Vec<(Config, Vm)>,
    busy: Vec<Config>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    idle: Vec::new(),
    busy: Vec::new(),
});
static RETURNED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn stop_all() {
    lock().idle.clear();
}

/// The sole right to a configuration's shared guest.
pub(crate) struct Turn(Config);

impl Turn {
    /// Waits for the turn, and returns it with the guest if one is running.
    pub(crate) fn take(config: &Config) -> (Self, Option<Vm>) {
        static CLEAN_UP: Once = Once::new();
        CLEAN_UP.call_once(|| {
            // Statics are never dropped, and the test runner has no last hook.
            // SAFETY: `stop_all` lives as long as the process and does not call `exit`.
            unsafe { libc::atexit(stop_all) };
        });

        let mut pool = RETURNED
            .wait_while(lock(), |pool| pool.busy.contains(config))
            .unwrap_or_else(PoisonError::into_inner);
        pool.busy.push(config.clone());
        let found = pool.idle.iter().position(|(other, _)| other == config);
        let vm = found.map(|index| pool.idle.remove(index).1);
        (Self(config.clone()), vm.inspect(|vm| vm.freeze(false)))
    }

    /// Ends the turn, leaving the guest for the next test.
    pub(crate) fn pass_on(self, vm: Vm) {
        vm.freeze(true);
        let mut pool = lock();
        pool.idle.push((self.0.clone(), vm));
        if pool.idle.len() > most_idle() {
            pool.idle.remove(0);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        lock().busy.retain(|config| *config != self.0);
        RETURNED.notify_all();
    }
}
