// SPDX-License-Identifier: GPL-2.0

//! Every modelled machine counts exactly, raw and by name, and serves perf's metrics.
//!
//! A boot costs more than the checks, so each machine is one test.

mod abi;
mod clients;
mod cpuid;
mod filters;
mod metrics;
mod names;
mod raw;

use names::Names;
use raw::{Layout, Node, Pmu};
use vm_tests::{Config, Driver, Guest};

/// Boots a machine with `--set` for each word of `settings`.
fn boot(machine: &str, settings: &str) -> Guest {
    let plain = Config::new(machine, Driver::Rust);
    if settings.is_empty() {
        return plain.guest();
    }
    // No other test wants this one, so it should not push a guest out of the pool.
    let settings = settings.split_whitespace();
    let config = settings.fold(plain, |config, setting| config.with("--set", setting));
    config.private_guest()
}

fn check(guest: &mut Guest, layout: Layout, names: Names) {
    layout.check(guest);
    names.check(guest, &layout);
    abi::covers_every_file(guest);
}

/// The first CPU of each L3, on the machines with four.
const FOUR_L3S: &[u32] = &[0, 2, 4, 6];

fn two_sockets(fabric: Pmu, umc_mask: u32) -> Layout {
    Layout {
        cpus: 8,
        fabric: Some(fabric),
        cache: Some(Pmu::l3(FOUR_L3S)),
        nodes: vec![Node::new(umc_mask); 2],
    }
}

fn four_nodes() -> Layout {
    Layout {
        nodes: vec![Node::new(0); 4],
        ..two_sockets(Pmu::zen1_df(FOUR_L3S), 0)
    }
}

#[test]
fn bulldozer() {
    let layout = Layout {
        fabric: Some(Pmu::new("amd_nb", 0x37f6, "link-out", 4, FOUR_L3S)),
        cache: None,
        ..four_nodes()
    };
    check(&mut boot("bulldozer", ""), layout, Names::bulldozer());
}

#[test]
fn jaguar() {
    let layout = Layout {
        cpus: 4,
        fabric: Some(Pmu::new("amd_nb", 0x3_0000_07ec, "dram-read", 4, &[0])),
        cache: Some(Pmu::new("amd_l2", 0x37e, "l3-miss", 4, &[0])),
        nodes: vec![Node::new(0)],
    };
    check(&mut boot("jaguar", ""), layout, Names::jaguar());
}

#[test]
fn hygon() {
    let mut guest = boot("hygon", "");
    check(&mut guest, four_nodes(), Names::default());
    guest.check("open high amd_df config=0x800000000003807 => EINVAL");
}

#[test]
fn naples() {
    let mut guest = boot("naples", "");
    let names = Names::default().early_l3().dram_total(2);
    check(&mut guest, four_nodes(), names);
    filters::high_event_bits_reach_the_register(&mut guest);
    metrics::match_the_traffic(&mut guest, 1, 6);
    metrics::perfs_fabric_names_see_one_node_a_socket(&mut guest);
}

fn zen_2_or_3(machine: &str, zen: u32) {
    let mut guest = boot(machine, "");
    let names = Names::default().early_l3().dram_total(8);
    let names = names.links("out", 4, 32);
    check(&mut guest, two_sockets(Pmu::zen1_df(&[0, 4]), 0), names);
    filters::high_event_bits_reach_the_register(&mut guest);
    metrics::match_the_traffic(&mut guest, zen, 6);
}

#[test]
fn rome() {
    zen_2_or_3("rome", 2);
}

#[test]
fn milan() {
    zen_2_or_3("milan", 3);
}

#[test]
fn genoa() {
    let mut guest = boot("genoa", "");
    let layout = two_sockets(Pmu::zen4_df(16, &[0, 4]), 0xfff);
    let names = Names::zen4_on().dram_each_way().links("out", 8, 64);
    check(&mut guest, layout, names);
    metrics::match_the_traffic(&mut guest, 4, 28);
    clients::bytes_do_not_depend_on_numa(&mut guest, 1);
}

#[test]
fn turin() {
    let mut guest = boot("turin", "");
    let layout = two_sockets(Pmu::zen5_df(16, &[0, 4]), 0xfff);
    let names = Names::zen4_on().dram_each_way();
    let names = names.links("out", 6, 64).links("in", 6, 64);
    check(&mut guest, layout, names);
    metrics::match_the_traffic(&mut guest, 5, 31);
}

#[test]
fn zen6() {
    let mut guest = boot("zen6", "");
    let layout = two_sockets(Pmu::zen5_df(16, &[0, 4]), 0xffff);
    check(&mut guest, layout, Names::zen4_on());
    metrics::match_the_traffic(&mut guest, 6, 17);
}

#[test]
fn ryzen() {
    let mut guest = boot("ryzen", "");
    let layout = Layout {
        cpus: 8,
        fabric: Some(Pmu::zen4_df(16, &[0])),
        cache: Some(Pmu::l3(&[0, 4])),
        nodes: vec![Node::new(0x3)],
    };
    check(&mut guest, layout, Names::zen4_on());
    filters::every_thread_counts_however_smt_is_set(&mut guest, 4);
}

fn one_socket(fabric_counters: usize) -> Layout {
    Layout {
        cpus: 4,
        fabric: Some(Pmu::zen5_df(fabric_counters, &[0])),
        cache: Some(Pmu::l3(&[0, 2])),
        nodes: vec![Node::new(0xffff)],
    }
}

/// Its 64 UMC counters need the two bits of CPUID that the C driver drops.
#[test]
fn strix_halo() {
    check(&mut boot("strix-halo", ""), one_socket(8), Names::zen4_on());
}

#[test]
fn an_unlisted_part_counts_raw_events_and_has_no_names() {
    let mut guest = boot("zen6", "family=0x1b model=0x42 sockets=1");
    check(&mut guest, one_socket(16), Names::default());
    crate::stat::raw_events_work_on_an_unknown_model(&mut guest);
}
