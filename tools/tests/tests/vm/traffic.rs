// SPDX-License-Identifier: GPL-2.0

//! A real workload's memory accesses are counted.

use crate::events::*;
use vm_tests::Config;

on_both_drivers!(a_stream_shows_on_its_socket);

fn a_stream_shows_on_its_socket(config: Config) {
    let mut guest = config.with("--traffic", "guest").guest();
    for (cpu, busy, idle) in [(1, "S0", "S1"), (6, "S1", "S0")] {
        // Starting programs is traffic too, so that must happen on the same socket.
        let rows = guest.perf_stat_on(
            Some(cpu),
            &format!("--per-socket -e {UMC_READS},{L3_MISSES}"),
            "model stream 64M",
        );
        assert_eq!(rows.len(), 4);
        for row in rows {
            let mebibytes = row.count.unwrap() * 64.0 / f64::from(1 << 20);
            let expected = match row.scope.as_deref() {
                Some(socket) if socket == busy => 60.0..80.0,
                Some(socket) if socket == idle => 0.0..8.0,
                other => panic!("unknown socket {other:?}"),
            };
            assert!(expected.contains(&mebibytes), "{mebibytes} MiB: {row:?}");
        }
    }
}
