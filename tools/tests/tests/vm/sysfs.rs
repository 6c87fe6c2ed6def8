// SPDX-License-Identifier: GPL-2.0

//! The PMUs look to perf as the C driver's do.

use std::collections::BTreeSet;
use vm_tests::Config;

on_both_drivers!(names_and_cpumasks, formats);

fn files(config: Config, pattern: &str) -> BTreeSet<String> {
    let text =
        format!("cd /sys/bus/event_source/devices; grep '' {pattern} | grep -v ^amd_uncore_");
    config.guest().sh(&text).lines().map(String::from).collect()
}

fn names_and_cpumasks(config: Config) {
    let umcs = (0..24).map(|n| format!("amd_umc_{n}/cpumask:{}", n / 12 * 4));
    let others = ["amd_df/cpumask:0,4", "amd_l3/cpumask:0,2,4,6"].map(String::from);
    assert_eq!(files(config, "amd_*/cpumask"), umcs.chain(others).collect());
}

fn formats(config: Config) {
    let mut expected = BTreeSet::from(
        [
            "amd_df/format/event:config:0-7,32-37",
            "amd_df/format/umask:config:8-15,24-27",
            "amd_l3/format/event:config:0-7",
            "amd_l3/format/umask:config:8-15",
            "amd_l3/format/coreid:config:42-44",
            "amd_l3/format/enallslices:config:46",
            "amd_l3/format/enallcores:config:47",
            "amd_l3/format/sliceid:config:48-50",
            "amd_l3/format/threadmask:config:56-57",
        ]
        .map(String::from),
    );
    for n in 0..24 {
        expected.insert(format!("amd_umc_{n}/format/event:config:0-7"));
        expected.insert(format!("amd_umc_{n}/format/rdwrmask:config:8-9"));
    }
    assert_eq!(files(config, "amd_*/format/*"), expected);
}
