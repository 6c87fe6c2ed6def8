// SPDX-License-Identifier: GPL-2.0

//! The heaviest users of memory, for people. Their names come last, where they can wrap.

mod names;

use super::table::{self, align, find};
use names::Who;
use std::cmp::Reverse;
use uncore_core::analysis::{Row, Value};
use uncore_core::catalogue::{metrics, Metric, METRICS, READ_BYTES, WRITE_BYTES};
use uncore_core::Label;
use unicode_width::UnicodeWidthStr;

/// Without it, a list that is sorted by reads would pass for one of all traffic.
const ONLY_READS: &str = "Writes cannot be traced, so a task that only writes looks idle here.";
const NO_RESCTRL: &str =
    "Tracing writes takes --resctrl and Zen 4, so a pure writer looks idle here.";
const SOME_WRITES: &str =
    "Writes are traced only to the heaviest cgroups. The rest are unattributed.";

/// The narrowest screen that has the share of remote reads, and the sockets.
const LEAST_FOR_REMOTE: usize = 70;
/// A name that would get fewer columns than this goes below its figures.
const LEAST_FOR_NAMES: usize = 16;

/// How a list is sorted.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    Reads,
    Remote,
    /// The heaviest are still the ones that are listed.
    Name,
}

impl Order {
    pub fn next(self) -> Self {
        match self {
            Self::Reads => Self::Remote,
            Self::Remote => Self::Name,
            Self::Name => Self::Reads,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Reads => "reads",
            Self::Remote => "remote reads",
            Self::Name => "name",
        }
    }
}

/// One user in the list.
struct Entry {
    rows: Vec<Row>,
    who: Who,
}

#[derive(Clone, Copy)]
enum Column {
    Of(&'static Metric),
    /// The share of the reads that came from another NUMA node.
    Remote,
    /// Where it ran.
    Sockets,
}

impl Column {
    fn heading(self) -> &'static str {
        match self {
            Self::Of(metric) => metric
                .task_column
                .map_or(metric.heading, |column| column.heading),
            Self::Remote => "remote",
            Self::Sockets => "socket",
        }
    }

    fn cell(self, rows: &[Row]) -> String {
        match self {
            Self::Of(metric) => table::cell(find(rows, metric)),
            Self::Remote => table::cell(remote_share(rows).as_ref()),
            Self::Sockets => match rows.first().and_then(Row::sockets) {
                Some(sockets) => Vec::from_iter(sockets.iter().map(u32::to_string)).join(",") + " ",
                None => table::cell(None),
            },
        }
    }
}

fn remote_share(rows: &[Row]) -> Option<Row> {
    let all = find(rows, &metrics::MEMORY_READ_BYTES)?.value?.as_f64();
    let mut row = find(rows, &metrics::MEMORY_REMOTE_READ_BYTES)?.clone();
    let remote = row.value.filter(|_| all > 0.0);
    row.value = remote.map(|remote| Value::Real(remote.as_f64() / all));
    row.unit = "ratio";
    row.deviation = None;
    Some(row)
}

/// Returns the entry that adds up `users`, of which there must be some.
fn sum(users: &[&[Row]]) -> Entry {
    let mut rows = users[0].to_vec();
    for row in &mut rows {
        let additive = row.entry().filter(|metric| metric.is_additive());
        let values = users
            .iter()
            .map(|user| Some(find(user, additive?)?.value?.as_f64()));
        row.value = values.sum::<Option<f64>>().map(Value::Real);
        row.user = None;
        row.deviation = None;
    }
    Entry {
        rows,
        who: Who::Named(format!("{} more", users.len())),
    }
}

/// Returns an entry for each of the `most` heaviest of some users of one list, and one for the rest.
fn entries(mut users: Vec<&[Row]>, order: Order, most: usize) -> Vec<Entry> {
    if order == Order::Remote {
        users.sort_by_key(|user| {
            let remote = find(user, &metrics::MEMORY_REMOTE_READ_BYTES).and_then(|row| row.value);
            Reverse(remote.map(|bytes| bytes.as_f64() as u64))
        });
    }
    let rest = users.split_off(most.min(users.len()));
    if order == Order::Name {
        users.sort_by_cached_key(|user| Who::of(&user[0]).key());
    }
    let mut entries = Vec::from_iter(users.iter().map(|user| Entry {
        rows: user.to_vec(),
        who: Who::of(&user[0]),
    }));
    if !rest.is_empty() {
        entries.push(sum(&rest));
    }
    entries
}

/// Returns the columns that some of `users` have and that fit in `width`, from left to right.
fn columns(users: &[&[Row]], width: usize) -> Vec<Column> {
    let has = |metric| users.iter().any(|user| find(user, metric).is_some());
    let fits = |metric: &Metric| {
        metric
            .task_column
            .is_none_or(|column| column.least_screen <= width)
    };
    let mut columns = Vec::from_iter(METRICS.iter().filter(|metric| fits(metric) && has(metric)));
    // A machine that counts reads and writes only together has nothing to put under writes.
    if has(&metrics::MEMORY_BYTES) {
        columns.retain(|metric| !metric.uses(&WRITE_BYTES) || metric.uses(&READ_BYTES));
    }
    columns.sort_by_key(|metric| metric.task_column.map_or(u8::MAX, |column| column.rank));
    let mut columns = Vec::from_iter(columns.into_iter().map(Column::Of));
    if width >= LEAST_FOR_REMOTE && has(&metrics::MEMORY_REMOTE_READ_BYTES) {
        columns.insert(columns.len().min(1), Column::Remote);
    }
    if width >= LEAST_FOR_REMOTE && users.iter().any(|user| user[0].sockets().is_some()) {
        columns.push(Column::Sockets);
    }
    columns
}

/// Returns what must be said of the writes in `rows`, if they have any of tasks.
fn note_on_writes(rows: &[Row]) -> Option<&'static str> {
    let of_tasks = || rows.iter().filter(|row| row.scope.is_of_tasks());
    // Those of the users come before the unattributed ones.
    let writes = of_tasks().find(|row| row.is(&metrics::MEMORY_WRITE_BYTES))?;
    let has_resctrl = of_tasks().any(|row| row.is(&metrics::L3_OCCUPANCY_BYTES));
    Some(if !writes.scope.is(&Label::UNATTRIBUTED) {
        SOME_WRITES
    } else if writes.value.is_some() && !has_resctrl {
        // A machine that counts its own writes apart can do so for cgroups.
        NO_RESCTRL
    } else {
        ONLY_READS
    })
}

/// Returns a heading, and a line for each of the `most` heaviest users of each list and for the rest.
/// A name that does not fit in `width` takes further lines. There are no lines if `rows` has no tasks.
pub fn lines(rows: &[Row], order: Order, most: usize, width: usize) -> Vec<String> {
    let users = rows.chunk_by(|a, b| a.scope == b.scope);
    let users = Vec::from_iter(users.filter(|user| user[0].scope.is_of_tasks()));
    if users.is_empty() {
        return Vec::new();
    }
    let columns = columns(&users, width);
    let headings = columns
        .iter()
        .map(|column| format!("{} ", column.heading()));
    let mut cells = vec![Vec::from_iter(headings)];
    let mut names = vec![Who::Named("who".into())];
    for alike in users.chunk_by(|a, b| a[0].scope.list() == b[0].scope.list()) {
        for entry in entries(alike.to_vec(), order, most) {
            let figures = columns.iter().map(|column| column.cell(&entry.rows));
            cells.push(figures.collect());
            names.push(entry.who);
        }
    }

    // An empty first cell keeps the figures to the right, and a last one keeps their marks in line.
    for line in &mut cells {
        line.insert(0, String::new());
        line.push("|".into());
    }
    let mut lines = Vec::new();
    for (figures, who) in align(&cells).lines().zip(names) {
        let mut start = figures[2..figures.len() - 1].to_owned();
        if start.width() + LEAST_FOR_NAMES > width {
            lines.push(std::mem::replace(&mut start, " ".into()));
        }
        let indent = start.width();
        for name in who.lines(width.saturating_sub(indent)) {
            lines.push(format!("{:indent$}{name}", std::mem::take(&mut start)));
        }
    }
    lines.extend(note_on_writes(rows).map(String::from));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use uncore_core::{Label, LabelValue, Scope};

    fn rows() -> Vec<Row> {
        let users = [
            ("9:zip", 4000, 0),
            ("7:cc", 3000, 10),
            ("8:ld", 200, 100),
            ("6:a", 5, 0),
        ];
        let user = |(name, all, remote): (&str, u128, u128)| {
            let scope = Scope::system().with(Label::PROCESS, LabelValue::Text(name.into()));
            let row = |metric, bytes| Row::of(metric, scope.clone(), Some(Value::Count(bytes)));
            [
                row(&metrics::MEMORY_READ_BYTES, all),
                row(&metrics::MEMORY_REMOTE_READ_BYTES, remote),
            ]
        };
        let mut rows = users.map(user).concat();
        rows[0].name = Some("a\x1b.service".into());
        let unattributed = |metric, value| Row::of(metric, Scope::only(Label::UNATTRIBUTED), value);
        rows.push(unattributed(&metrics::MEMORY_READ_BYTES, None));
        rows.push(unattributed(
            &metrics::MEMORY_WRITE_BYTES,
            Some(Value::Count(9000)),
        ));
        rows[2].doubt = Some("a reason");
        rows
    }

    #[test]
    fn the_heaviest_are_listed_and_the_rest_added_up() {
        let expected = [
            "data read   remote   data written   who",
            r"   4.0 kB     0.0%              -   process:9:zip (a\u{1b}.service)",
            "   3.0 kB~    0.3%              -   process:7:cc",
            "    205 B    48.8%              -   2 more",
            "        -        -         9.0 kB   unattributed",
            NO_RESCTRL,
        ];
        assert_eq!(lines(&rows(), Order::Reads, 2, 120), expected);
        assert!(table::render(&rows()).ends_with("~ estimate: a reason\n"));
        assert!(lines(&[], Order::Reads, 2, 80).is_empty());
    }

    #[test]
    fn each_order_has_its_own_first() {
        for (order, first) in [(Order::Remote, "8:ld"), (Order::Name, "7:cc")] {
            assert!(lines(&rows(), order, 2, 80)[1].ends_with(first));
        }
    }

    #[test]
    fn a_name_is_whole_at_any_width() {
        let name = "Kubernetes pod checkout-7d9f8b6c5-x2k4p, container 0123456789ab";
        let path = LabelValue::Text("/kubepods.slice/kubepods-burstable.slice/a.scope".into());
        let scope = Scope::system().with(Label::CGROUP, path);
        let mut row = Row::of(
            &metrics::MEMORY_READ_BANDWIDTH,
            scope,
            Some(Value::Real(2e11)),
        );
        row.name = Some(name.into());
        for width in [26, 40, 80, 200, usize::MAX] {
            let lines = lines(&[row.clone()], Order::Reads, 2, width);
            assert!(lines.iter().all(|line| line.width() <= width), "{lines:#?}");
            let text = lines.concat().replace(' ', "");
            assert!(
                text.contains(&format!("GB/s{}", name.replace(' ', ""))),
                "{lines:#?}"
            );
            assert_eq!(text.contains("(cgroup:/kubepods.slice"), width >= 200);
        }
    }
}
