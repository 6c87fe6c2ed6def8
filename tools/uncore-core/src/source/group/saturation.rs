// SPDX-License-Identifier: GPL-2.0

//! Keeping the counters of a memory controller below 2^48, where they stick.
//!
//! An old C driver never rewinds them. It writes 0 when it first starts an event, but an idle
//! controller drops that write, so reopening the events is not enough.

use super::Group;
use crate::machine::topology::Instance;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use uncore_hw::part::USUAL_UMC_COUNTERS;
use uncore_os::perf::builder;

const FULL: u64 = (1 << 48) - 1;
const HALF_FULL: u64 = 1 << 47;

/// How near its limit a group's fullest counter is. An event's count starts from 0, so its low
/// bits are the register's.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Level {
    #[default]
    Low,
    High,
    /// It has been cleared, and has not been low since. Trying again would not help.
    Cleared,
}

impl Level {
    pub(super) fn after(self, counts: &[u64]) -> Self {
        match self {
            _ if counts.iter().all(|count| count & HALF_FULL == 0) => Self::Low,
            Self::Low => Self::High,
            level => level,
        }
    }
}

pub(super) fn is_stuck(counts: &[u64]) -> bool {
    counts.iter().any(|count| count & FULL == FULL)
}

/// Has the driver write 0 to each free counter while another one keeps the controller awake.
fn clear(instance: &Instance) -> io::Result<()> {
    let open = |is_pinned| {
        let mut builder = builder(instance.pmu.id, 0, instance.cpu);
        builder.enabled(true).pinned(is_pinned).build()
    };
    // perf stops no pinned event for a flexible one, so this stays on the second counter.
    let first = open(true)?;
    let _second = open(true)?;
    drop(first);
    let rest: io::Result<Vec<_>> = (1..USUAL_UMC_COUNTERS).map(|_| open(false)).collect();
    rest.map(drop)
}

/// Returns whether [`clear_where_high`] has anything to do.
pub(crate) fn is_high(groups: &[Box<Group>]) -> bool {
    groups.iter().any(|group| group.level == Level::High)
}

/// Closes the groups of each controller that has a counter half full, and clears its counters.
/// Returns the sockets of those controllers.
pub(crate) fn clear_where_high(groups: &mut [Box<Group>]) -> BTreeSet<u32> {
    if !is_high(groups) {
        return BTreeSet::new();
    }
    let high = groups.iter().filter(|group| group.level == Level::High);
    let high: BTreeMap<_, _> = high
        .map(|group| (group.instance.pmu.id, group.instance.clone()))
        .collect();
    for group in groups {
        if high.contains_key(&group.instance.pmu.id) {
            group.close();
            group.level = Level::Cleared;
        }
    }
    for instance in high.values() {
        // If this fails, the counts are withheld once they stick.
        let _ = clear(instance);
    }
    high.values()
        .map(|instance| instance.domain.socket())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_is_cleared_once_each_time_that_it_rises() {
        let low = [5, HALF_FULL - 1];
        let high = [5, HALF_FULL.wrapping_neg()];
        assert!(Level::Low.after(&low) == Level::Low && Level::Low.after(&high) == Level::High);
        assert!(Level::Cleared.after(&high) == Level::Cleared);
        assert!(Level::Cleared.after(&low) == Level::Low);
        assert!(is_stuck(&[0, FULL]) && is_stuck(&[u64::MAX]) && !is_stuck(&[FULL - 1]));
    }
}
