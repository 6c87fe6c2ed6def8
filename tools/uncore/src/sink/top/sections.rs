// SPDX-License-Identifier: GPL-2.0

//! The parts of the screen's body. A figure that does not fit is left out, never clipped.

use super::figures::{Figures, Part, Point};
use super::grid::{clip, rule, Contents, Grid};
use crate::sink::blocks::padding;
use crate::sink::table;
use crate::sink::users::{self, Order};
use uncore_core::catalogue::metrics::{
    L3_MISSES, L3_MISS_LATENCY, L3_MISS_RATIO, MEMORY_BANDWIDTH, MEMORY_BUS_UTILISATION,
    MEMORY_PEAK_RATIO,
};
use uncore_core::catalogue::{Metric, METRICS};
use uncore_core::Label;
use unicode_width::UnicodeWidthStr;

/// What the cell of a cache shows.
pub static CACHE_METRICS: [&Metric; 3] = [&L3_MISS_RATIO, &L3_MISSES, &L3_MISS_LATENCY];

/// How many users are in each list.
const LEAST_USERS: usize = 3;
const MOST_USERS: usize = 12;
const HISTORY_TITLE: &str = " history";
const NAME_WIDTH: usize = 8;
pub const CACHE_WIDTH: usize = 19;

/// A column of the sockets' table.
struct SocketColumn {
    heading: &'static str,
    width: usize,
    cells: Vec<String>,
}

/// Returns the columns that `parts` have figures for, as far as there is `room` on a screen of this
/// `width`.
fn socket_columns(
    figures: &Figures,
    parts: &[Part<'_>],
    mut room: usize,
    width: usize,
) -> Vec<SocketColumn> {
    // The share of the peak says the same, where there is one.
    let share = figures.of_system(MEMORY_PEAK_RATIO.name);
    let has_share = share.is_some_and(|row| row.value.is_some());
    let mut candidates = Vec::from_iter(METRICS.iter().filter_map(|metric| {
        let column = metric.top_column?;
        let is_repeat = *metric == MEMORY_BUS_UTILISATION && has_share;
        let is_counted = parts.iter().any(|part| part.row(metric).is_some());
        (is_counted && !is_repeat && column.least_screen <= width).then_some((metric, column))
    }));
    candidates.sort_by_key(|(_, column)| column.rank);

    let mut columns = Vec::new();
    for (metric, column) in candidates {
        let cells = Vec::from_iter(parts.iter().map(|part| part.full(metric)));
        let widths = cells.iter().map(|cell| cell.width() + 1);
        let needed = widths.fold(column.width, usize::max);
        if needed <= room {
            columns.push(SocketColumn {
                heading: column.heading,
                width: needed,
                cells,
            });
            room -= needed;
        }
    }
    columns
}

pub fn sockets(figures: &Figures, width: usize) -> Option<Vec<String>> {
    let is_shown = |part: &Part<'_>| part.scope.kind().is_none_or(|kind| *kind == Label::SOCKET);
    let parts = Vec::from_iter(figures.parts().filter(is_shown));
    with_history(figures, &parts, Label::SOCKET, width)
}

pub fn nodes(figures: &Figures, width: usize) -> Option<Vec<String>> {
    let parts = Vec::from_iter(figures.of_kind(Label::NUMA));
    with_history(figures, &parts, Label::NUMA, width)
}

/// Returns a table of `parts`, with the history of those of this `kind` on one scale.
fn with_history(
    figures: &Figures,
    parts: &[Part<'_>],
    kind: Label,
    width: usize,
) -> Option<Vec<String>> {
    let names = Vec::from_iter(parts.iter().map(|part| part.scope.to_string()));
    let name_width = names.iter().map(|name| name.width()).max()?.max(NAME_WIDTH);
    let room = width.saturating_sub(name_width);
    let columns = socket_columns(figures, parts, room, width);
    if columns.is_empty() {
        return None;
    }
    let left = room - columns.iter().map(|column| column.width).sum::<usize>();

    // The system's history would need a scale of its own, so it has none.
    let history = |part: &Part<'_>| figures.history(part.scope, left.saturating_sub(1));
    let rates = parts.iter().flat_map(history).filter_map(Point::rate);
    let limit = figures.peak(kind);
    let peak = limit.unwrap_or_else(|| rates.fold(0.0, f64::max));
    let word = if limit.is_some() { "peak" } else { "history," };
    let scale = format!(" {word} █ {}/s", table::bytes(peak));

    let mut headings = " ".repeat(name_width);
    for SocketColumn { heading, width, .. } in &columns {
        headings.extend([&padding(heading, width - 1), *heading, " "]);
    }
    if figures.has(&MEMORY_BANDWIDTH) {
        let titles = [&scale, HISTORY_TITLE].into_iter();
        let mut titles = titles.skip((peak == 0.0).into());
        headings.extend(titles.find(|title| title.width() <= left));
    }
    let mut lines = vec![headings];
    for (place, (part, mut line)) in parts.iter().zip(names).enumerate() {
        line += &padding(&line, name_width);
        for column in &columns {
            let cell = column.cells[place].as_str();
            line.extend([&padding(cell, column.width), cell]);
        }
        line.extend((left > 0).then_some(' '));
        line.extend(history(part).map(|point| point.draw(peak)));
        lines.push(line);
    }
    Some(lines)
}

/// Lists as many users as fit in `room` lines, but never too few to say who reads.
pub fn users(figures: &Figures, order: Order, width: usize, room: usize) -> Option<Vec<String>> {
    if figures.users.is_empty() {
        return None;
    }
    let heading = [
        "Users".into(),
        format!("by {}", order.name()),
        "s sorts".into(),
    ];
    let list = |most| users::lines(&figures.users, order, most, width);
    let mut lists = (LEAST_USERS + 1..=MOST_USERS.min(room)).rev().map(list);
    let fitting = lists.find(|lines| lines.len() < room);
    let listed = fitting.unwrap_or_else(|| list(LEAST_USERS));
    let mut lines = vec![rule(&heading, width)];
    lines.extend(listed.iter().map(|line| clip(line, width).into()));
    Some(lines)
}

/// Returns the heading of the users, with the `reason` that there are none.
pub fn no_users(reason: &str, width: usize) -> Vec<String> {
    // A narrow screen then still has the first part.
    let parts = ["Users"].into_iter().chain(reason.split(": "));
    vec![rule(&Vec::from_iter(parts.map(table::printable)), width)]
}

pub fn caches(figures: &Figures) -> Option<Grid<'_>> {
    if !CACHE_METRICS.iter().any(|metric| figures.has(metric)) {
        return None;
    }
    let mut caches = Vec::from_iter(figures.numbered(Label::L3));
    caches.sort_by_key(|(_, number)| *number);
    let digits = caches.last()?.1.to_string().len().max(2);
    let least = CACHE_WIDTH + digits - 2;
    let cells = caches.len();

    let write = move |width: usize| {
        let per_second = |misses| prefixed(misses / figures.span.as_secs_f64());
        let cells = caches.iter().map(|&(cache, number)| {
            let mut cell = format!("{number:<digits$} ");
            if width >= least + 6 {
                let ratio = cache.number(&L3_MISS_RATIO).unwrap_or(0.0);
                cell.extend([&bar(ratio, 0.0, 1.0, width - least - 1), " "]);
            }
            cell.extend([&cache.brief(&L3_MISS_RATIO, percent), " "]);
            cell + &cache.brief(&L3_MISSES, per_second) + &cache.brief(&L3_MISS_LATENCY, prefixed)
        });
        let latency = figures.of_system(L3_MISS_LATENCY.name);
        let mut heading = vec!["L3".to_string(), "miss ratio".into(), "misses/s".into()];
        heading.extend(latency.map(|row| format!("latency in {}", row.unit)));
        let cells = cells.collect();
        Contents { heading, cells }
    };
    Some(Grid {
        cells,
        least,
        write: Box::new(write),
    })
}

pub fn sources(figures: &Figures) -> Option<Grid<'_>> {
    values(L3_MISS_LATENCY.name, figures.of_kind(Label::SOURCE))
}

/// Shows any metric or raw event, for each of `parts` that has it.
pub fn values<'a>(name: &'a str, parts: impl Iterator<Item = Part<'a>>) -> Option<Grid<'a>> {
    let rows = parts.filter_map(|part| part.named(name));
    let pairs = Vec::from_iter(rows.map(|row| (row.scope.to_string(), table::marked(row))));
    let least = pairs
        .iter()
        .map(|(scope, value)| scope.width() + 1 + value.width())
        .max()?;
    let cells = pairs.len();
    let write = move |width: usize| {
        let cell = |(scope, value): &(String, String)| match width.checked_sub(scope.width()) {
            Some(room) if room > value.width() => format!("{scope}{value:>room$}"),
            _ => format!("{scope} (too wide)"),
        };
        Contents {
            heading: vec![table::printable(name)],
            cells: pairs.iter().map(cell).collect(),
        }
    };
    Some(Grid {
        cells,
        least,
        write: Box::new(write),
    })
}

/// Draws `total` out of `full`, the last `shaded` of it in a lighter tone.
pub fn bar(total: f64, shaded: f64, full: f64, length: usize) -> String {
    // Nothing out of nothing is NaN, which converts to 0.
    let cells = |amount: f64| ((amount / full * length as f64).round() as usize).min(length);
    let solid = cells(total - shaded);
    let drawn = cells(total).max(solid);
    "█".repeat(solid) + &"▒".repeat(drawn - solid) + &" ".repeat(length - drawn)
}

pub fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}

/// Writes a number in at most four characters: `105`, `1.2k`, `340M`.
pub fn prefixed(mut number: f64) -> String {
    let mut prefixes = ["k", "M", "G", "T", "P", "E"].into_iter();
    let mut prefix = "";
    while let Some(next) = prefixes.next().filter(|_| number >= 999.5) {
        number /= 1000.0;
        prefix = next;
    }
    let decimals = usize::from(number > 0.0 && number < 9.95);
    format!("{number:.decimals$}{prefix}")
}
