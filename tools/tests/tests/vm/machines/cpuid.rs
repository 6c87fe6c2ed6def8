// SPDX-License-Identifier: GPL-2.0

//! Unusual and self-contradictory CPUID values.
//!
//! The harness fails any test that touches a register which CPUID does not promise.

use super::raw::{Layout, Node, Pmu};
use super::{boot, clients, filters, two_sockets};

#[test]
fn each_node_follows_its_own_umc_count_and_mask() {
    const REFUSED: usize = 0;
    // The node's counters, its mask, and the counters that each UMC should get.
    let nodes = [
        (64, 0xffff, 4),
        (4, 0x8, 4),
        (32, 0xfff, REFUSED),
        (16, 0x249, 4),
        (16, 0, REFUSED),
        (255, 0x1, 255),
        (0, 0x3, REFUSED),
        (6, 0x8000_0402_u32, 2),
    ];
    let ebx = nodes.map(|(count, ..)| ((count << 16) | 0x2106).to_string());
    let masks = nodes.map(|(_, mask, _)| mask.to_string());
    let settings = format!(
        "nodes_per_socket=4 l3_per_node=1 cores_per_l3=1 perfmon_ebx={} umc_mask={}",
        ebx.join(","),
        masks.join(",")
    );
    let mut guest = boot("genoa", &settings);

    let every_cpu = &[0, 1, 2, 3, 4, 5, 6, 7];
    let offered = nodes.map(|(_, mask, counters_each)| Node {
        umc_mask: if counters_each == REFUSED { 0 } else { mask },
        counters_each,
    });
    let layout = Layout {
        cpus: 8,
        fabric: Some(Pmu::zen4_df(8, every_cpu)),
        cache: Some(Pmu::l3(every_cpu)),
        nodes: offered.into(),
    };
    layout.check(&mut guest);

    let log = guest.boot_log();
    for (id, (count, mask, each)) in nodes.into_iter().enumerate() {
        let refusal = format!(
            "node {id} gets no amd_umc PMUs: CPUID gives {count} counters for {} memory",
            mask.count_ones()
        );
        assert_eq!(log.contains(&refusal), each == REFUSED, "{refusal}\n{log}");
        let notice = format!("node {id}: CPUID gives each memory controller an unusual {each} ");
        assert_eq!(log.contains(&notice), each > 4, "{notice}\n{log}");
    }
}

#[test]
fn uneven_l3s_and_no_fabric_counters() {
    let mut guest = boot("turin", "sockets=1 cores_per_l3=4,1,2 perfctr_nb=0");
    let layout = Layout {
        cpus: 7,
        fabric: None,
        cache: Some(Pmu::l3(&[0, 4, 5])),
        nodes: vec![Node::new(0xfff)],
    };
    layout.check(&mut guest);
    filters::ids_are_kept_and_the_rest_default_to_all(&mut guest);
    filters::idle_members_take_no_l3_counter(&mut guest);
}

#[test]
fn four_numa_nodes_a_socket_and_no_cache_counters() {
    let settings = "numa_per_socket=4 l3_per_node=4 cores_per_l3=1 perfctr_llc=0";
    let mut guest = boot("genoa", settings);
    let layout = Layout {
        cache: None,
        ..two_sockets(Pmu::zen4_df(16, &[0, 4]), 0xfff)
    };
    layout.check(&mut guest);
    clients::bytes_do_not_depend_on_numa(&mut guest, 4);
}
