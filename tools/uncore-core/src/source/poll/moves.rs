// SPDX-License-Identifier: GPL-2.0

//! Noticing that the C driver has moved events off a CPU that has left.

use crate::entry::measured::Measured;
use crate::entry::notice::Notice;
use crate::machine::topology::{Instance, Topology};
use crate::source::group::Group;
use std::collections::BTreeSet;
use std::time::Duration;
use uncore_os::cpus::{CpuLists, Cpus};

static NO_CPUS: Cpus = Cpus::new();

/// Flags the time for which the C driver has stopped events to move them to another CPU, and
/// withholds the counts that it may have spoilt. Returns whether it has moved any.
pub(super) fn note(
    groups: &mut [Box<Group>],
    topology: &Topology,
    lists: &mut CpuLists,
    span: Duration,
    notices: &mut BTreeSet<Notice>,
) -> bool {
    if !topology.trust.pauses_on_move() {
        return false;
    }
    // A node's first controller moves before its others.
    let place = |group: &Group| (group.instance.domain, group.jumps_on_restart);
    let mut moved = BTreeSet::new();
    let mut previous = None;
    let mut owners = (None, &NO_CPUS);
    for group in groups.iter().filter(|group| !group.is_waiting()) {
        let Instance { pmu, cpu, .. } = &group.instance;
        if previous.replace(place(group)) == Some(place(group)) {
            continue;
        }
        if owners.0 != Some(pmu.id) {
            let read = lists.read(&pmu.directory, "cpumask");
            owners = (Some(pmu.id), read.unwrap_or(&NO_CPUS));
        }
        if !owners.1.contains(cpu) {
            // Reading this file waits until the CPU has gone, and all its events have moved.
            let online = format!("devices/system/cpu/cpu{cpu}/online");
            let _ = std::fs::read(topology.sysfs.join(online));
            moved.insert(place(group));
        }
    }
    if moved.is_empty() {
        return false;
    }

    let has_moved = |group: &&mut Box<Group>| !group.is_waiting() && moved.contains(&place(group));
    for group in groups.iter_mut().filter(has_moved) {
        let socket = group.instance.domain.socket();
        if group.jumps_on_restart {
            notices.insert(Notice::Moved(socket));
            group.measured.fill(Measured::nothing(span));
            group.close();
            continue;
        }
        notices.insert(Notice::Paused(socket));
        for measured in &mut group.measured {
            // The clocks' jitter can hide a short stop.
            let stopped = (span.as_nanos() as u64).saturating_sub(measured.enabled);
            measured.gap = measured.gap.max(stopped).max(1);
        }
    }
    true
}
