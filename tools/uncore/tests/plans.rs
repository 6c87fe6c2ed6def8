// SPDX-License-Identifier: GPL-2.0

//! What gets opened, on machines that exist only as a mock sysfs.

use std::fs;
use tempfile::TempDir;
use uncore::plan::{Quantity, Quantity::*};
use uncore::{Machine, Metric, Obstructed, Scope, Selection};
use uncore_hw::part::Part;

/// The values of CPUID 1, EAX.
const MILAN: u32 = 0x00a0_0f11;
const VERMEER: u32 = 0x00a2_0f10;
const GENOA: u32 = 0x00a1_0f11;
const UNKNOWN: u32 = 0x00c4_0f20;

/// Each PMU's name and cpumask, and a memory controller's channel.
type Pmus<'a> = &'a [(&'a str, &'a str, Option<u32>)];
const EARLY: Pmus<'_> = &[("amd_df", "0,2", None), ("amd_l3", "0-3", None)];

/// Four CPUs on two sockets, each CPU with an L3 whose id is twice its number.
fn discover(signature: u32, pmus: Pmus<'_>) -> anyhow::Result<Machine> {
    let sysfs = TempDir::new()?;
    let write = |path: String, value: &dyn std::fmt::Display| {
        let path = sysfs.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{value}\n")).unwrap();
    };
    for cpu in 0..4 {
        let directory = format!("devices/system/cpu/cpu{cpu}");
        write(
            format!("{directory}/topology/physical_package_id"),
            &(cpu / 2),
        );
        write(format!("{directory}/cache/index3/id"), &(cpu * 2));
    }
    for (id, (name, cpus, channel)) in pmus.iter().enumerate() {
        let directory = format!("{}/{name}", uncore::pmu::DEVICES);
        write(format!("{directory}/type"), &id);
        write(format!("{directory}/cpumask"), cpus);
        if let Some(channel) = channel {
            write(format!("{directory}/channel"), channel);
        }
    }
    let perfmon_v2 = u32::from(![MILAN, VERMEER].contains(&signature));
    let part = Part::from_cpuid(signature, u32::MAX, perfmon_v2);
    Machine::discover_in(sysfs.path(), part, 1)
}

fn select(metrics: &[&str], events: &[&str]) -> Selection {
    Selection {
        metrics: metrics.iter().map(|name| name.parse().unwrap()).collect(),
        events: events.iter().flat_map(|e| Selection::event(e)).collect(),
    }
}

fn scopes(machine: &Machine, quantity: Quantity) -> Vec<Scope> {
    let probes = Selection::default().probes(machine).unwrap().into_iter();
    let wanted = probes.filter(|probe| probe.quantity == quantity);
    wanted.map(|probe| probe.scope).collect()
}

fn refusal(selection: Selection, machine: &Machine) -> String {
    format!("{:#}", selection.check(machine).unwrap_err())
}

#[test]
fn controllers_replace_the_fabric_only_in_their_own_node() {
    let controllers = [("amd_umc_10", "0", Some(7)), ("amd_umc_2", "0", Some(3))];
    let machine = discover(GENOA, &[EARLY, &controllers].concat()).unwrap();
    let by_fabric = (0..12).map(|channel| Scope::Channel(1, channel));
    let by_controllers = [Scope::Channel(0, 3), Scope::Channel(0, 7)];
    let expected: Vec<_> = by_fabric.chain(by_controllers).collect();
    assert_eq!(scopes(&machine, ReadBytes), expected);
    assert_eq!(scopes(&machine, L3Misses), [0, 1, 2, 3].map(Scope::L3));
}

#[test]
fn zen_3_cannot_tell_reads_from_writes() {
    let machine = discover(MILAN, EARLY).unwrap();
    assert_eq!(scopes(&machine, MemoryBytes).len(), 16);
    let refusal = refusal(select(&["memory_read_bytes"], &[]), &machine);
    assert!(refusal.contains("has no memory_read_bytes"), "{refusal}");
}

#[test]
fn both_sides_of_a_ratio_share_a_group() {
    let machine = discover(GENOA, &[EARLY, &[("amd_umc_0", "0", Some(0))]].concat()).unwrap();
    let plan = |site| Selection::default().groups(&machine, site).unwrap();
    let groups: Vec<_> = machine.sites.iter().flat_map(plan).collect();
    for name in ["l3_miss_ratio", "l3_miss_latency", "memory_bus_utilisation"] {
        let metric: Metric = name.parse().unwrap();
        let used = groups
            .iter()
            .filter(|g| g.iter().any(|p| metric.uses(&p.quantity)));
        let whole: Vec<_> = used.map(|group| metric.is_measured_by(group)).collect();
        assert!(!whole.is_empty() && !whole.contains(&false), "{name}");
    }
}

#[test]
fn a_desktop_part_names_what_it_lacks() {
    let left_out = |signature| {
        let machine = discover(signature, EARLY).unwrap();
        Selection::default().left_out(&machine).unwrap()
    };
    assert_eq!(left_out(VERMEER), ["memory_bytes".parse().unwrap()]);
    assert_eq!(left_out(MILAN), []);
}

#[test]
fn an_unknown_model_has_raw_events_only() {
    let machine = discover(UNKNOWN, EARLY).unwrap();
    assert!(refusal(select(&[], &[]), &machine).contains("0x1b, model 0x42) has no metrics"));
    let raw = select(&[], &["AMD_L3/ event=4, umask=0xFF"]);
    let probes = raw.probes(&machine).unwrap();
    assert_eq!(
        probes.iter().map(|p| p.config).collect::<Vec<_>>(),
        [0xff04; 4]
    );
}

#[test]
fn a_bad_event_or_metric_says_what_is_wrong() {
    let machine = discover(GENOA, EARLY).unwrap();
    for (event, expected) in [
        ("amd_l4/event=4/", "nearest is 'amd_l3'"),
        ("amd_l3/mises/", "nearest is 'misses'"),
        ("amd_l3/event=0x100/", "at most 0xff"),
        ("amd_l3/event=four/", "not a number"),
    ] {
        let refusal = refusal(select(&[], &[event]), &machine);
        assert!(refusal.contains(expected), "{refusal}");
    }
    let error = "L3 mises".parse::<Metric>().unwrap_err().to_string();
    assert!(error.contains("nearest is 'l3_misses'"), "{error}");
}

#[test]
fn no_pmu_is_an_obstacle() {
    let error = discover(GENOA, &[("cpu", "0-3", None)]).unwrap_err();
    assert!(error.is::<Obstructed>());
}
