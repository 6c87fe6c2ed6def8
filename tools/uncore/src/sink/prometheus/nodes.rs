// SPDX-License-Identifier: GPL-2.0

//! The series of NUMA nodes. They repeat the channels' traffic, so they have names of their own, and a
//! sum over any one name counts nothing twice.

use super::{label, Exposition, Family, Labels, Page};
use uncore_core::analysis::Row;
use uncore_core::catalogue::{metrics, Quantity, MEMORY_BYTES, READ_BYTES, WRITE_BYTES};
use uncore_core::{Counter, Label, Scope, Selection};

static TRAFFIC: [(&Quantity, Family); 3] = [
    (
        &READ_BYTES,
        ("numa_read_bytes", "Data read from a NUMA node's DRAM."),
    ),
    (
        &WRITE_BYTES,
        ("numa_write_bytes", "Data written to a NUMA node's DRAM."),
    ),
    (
        &MEMORY_BYTES,
        (
            "numa_bytes",
            "Data read from and written to a NUMA node's DRAM.",
        ),
    ),
];
const PEAK: Family = (
    "numa_peak_bandwidth",
    "What a NUMA node's channels could carry at most.",
);
const SATURATION: Family = (
    "numa_saturation_seconds",
    "Time in each state, for a NUMA node that has only some of its socket's channels.",
);

fn labels(node: &Scope) -> Labels {
    let parts = node.labels().iter();
    parts
        .map(|(part, which)| label(part.name(), which))
        .collect()
}

/// Returns the node's series that repeats what `counter` adds to `family`, if there is one.
pub fn series(
    family: Family,
    counter: &Counter,
    selection: &Selection,
) -> Option<(Family, Labels)> {
    let mut traffic = TRAFFIC
        .iter()
        .filter(|_| selection.numa.is_shown(&selection.per));
    let (_, own) = traffic.find(|(quantity, _)| quantity.series == family.0)?;
    let node = selection.numa.node_of(&counter.scope)?;
    Some((*own, labels(&node.scope())))
}

impl Exposition {
    /// Writes each node's peak, and the time that it has spent near that.
    pub(super) fn write_nodes(&self, latest: &[Row], page: &mut Page) {
        if !self.evaluator.selection().numa.is_shown(&self.per) {
            return;
        }
        for row in latest.iter().filter(|row| row.scope.is(&Label::NUMA)) {
            let own = row.scope.number(&Label::SOCKET);
            let mut passed = self.passed_peaks();
            let is_disproved = passed.any(|socket| own.is_none_or(|own| own == socket));
            let is_peak = row.is(&metrics::MEMORY_PEAK_BANDWIDTH) && !row.gap && !is_disproved;
            if let Some(peak) = row.value.filter(|_| is_peak) {
                page.set_gauge(PEAK, labels(&row.scope), peak.as_f64());
            }
        }
        for (node, pressure, seconds) in self.saturation.seconds_of_nodes() {
            let mut labels = labels(node);
            labels.push(label("state", pressure.name()));
            page.set(SATURATION, labels, seconds);
        }
    }
}
