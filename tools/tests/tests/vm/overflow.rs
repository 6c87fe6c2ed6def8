// SPDX-License-Identifier: GPL-2.0

//! Totals outgrow the 48-bit registers while nobody reads.

use crate::events::*;
use vm_tests::{Config, Driver, Guest};

on_both_drivers!(fabric_wraps, cache_wraps, umc_never_saturates);

/// Waits for the driver's timer, however late a busy host makes it. The second
/// read shows that the handling of the first is over.
const AWAIT_TIMER: &str = "shell \
    reads() { model stats | { read -r _ count; echo $count; }; }; \
    goal=$(($(reads) + 2)); \
    until [ $(reads) -ge $goal ]; do sleep 0.01; done";

fn with_fast_timer(config: Config) -> Guest {
    if config.driver == Driver::C {
        let config = config.with("--append", "amd_uncore.update_interval=10");
        return config.guest();
    }
    let mut guest = config.guest();
    guest.sh("rmmod amd_uncore_rs; modprobe amd_uncore_rs update_interval=10");
    guest
}

/// Injects more than 2^48 events, in steps small enough for the C driver.
fn outgrow(config: Config, Event { open, inject, .. }: Event) {
    let (steps, step) = (10, (1u64 << 45) + 1);
    let injections = repeat(steps, |_| format!("inject {inject} {step}\n{AWAIT_TIMER}"));
    let total = steps as u64 * step;
    with_fast_timer(config).check(&format!("open e {open}\n{injections}\nread e => {total}"));
}

fn fabric_wraps(config: Config) {
    outgrow(config, DF);
}

fn cache_wraps(config: Config) {
    outgrow(config, L3);
}

fn umc_never_saturates(config: Config) {
    outgrow(config, UMC);
}
