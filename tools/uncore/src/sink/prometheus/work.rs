// SPDX-License-Identifier: GPL-2.0

//! The series of users' work: a counter for each amount, and a gauge for each ratio.

use super::{Family, Labels, Page};
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;
use uncore_core::analysis::Row;
use uncore_core::catalogue::{Formula, Metric};
use uncore_core::{Label, Reads, TaskReads};

const COVERAGE: Family = (
    "task_work_coverage_ratio",
    "The least share of tasks' time for which their work was counted. Below 1, it is an estimate.",
);

/// Returns the family of `metric` for users of this `kind`. There are few, and they last for ever.
fn family(kind: &Label, metric: &Metric) -> Family {
    static KNOWN: LazyLock<Mutex<BTreeMap<String, Family>>> = LazyLock::new(Mutex::default);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let name = format!("{}_{metric}", kind.name());
    *known
        .entry(name)
        .or_insert_with_key(|name| (name.clone().leak(), format!("{}.", metric.help).leak()))
}

/// Returns the metrics and the values of the work beside `reads`, without the rates.
fn figures(reads: &Reads) -> impl Iterator<Item = (&'static Metric, f64)> {
    let figure = |row: Row| Some((row.entry()?, row.value?.as_f64()));
    let figures = reads
        .work_rows(Duration::ZERO)
        .into_iter()
        .filter_map(figure);
    figures.filter(|(metric, _)| !matches!(metric.formula, Formula::PerSecond(_)))
}

/// Returns the counters of a user of this `kind`, with what the work beside `reads` adds to each.
pub(super) fn amounts<'a>(
    kind: &'a Label,
    reads: &'a Reads,
) -> impl Iterator<Item = (Family, f64)> + 'a {
    let additive = figures(reads).filter(|(metric, _)| metric.is_additive());
    additive.map(|(metric, value)| (family(kind, metric), value))
}

/// Writes the gauges of a user who has done the `latest` work since the last scrape.
pub(super) fn write_ratios(page: &mut Page, kind: &Label, labels: &Labels, latest: &Reads) {
    for (metric, value) in figures(latest).filter(|(metric, _)| !metric.is_additive()) {
        page.set_gauge(family(kind, metric), labels.clone(), value);
    }
}

/// Says how exact the work of `tasks` is, if any was counted.
pub(super) fn write_coverage(page: &mut Page, tasks: &TaskReads) {
    let mut all = Reads::default();
    for process in tasks.processes.values() {
        all += process.total();
    }
    let rows = all.work_rows(Duration::ZERO);
    if let Some(least) = rows.iter().map(|row| row.coverage).reduce(f64::min) {
        page.set_gauge(COVERAGE, Vec::new(), least);
    }
}
