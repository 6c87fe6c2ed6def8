// SPDX-License-Identifier: GPL-2.0

//! The section of the channels. Those of a socket are folded into its heading while they are even.

use super::figures::{Figures, Part};
use super::grid::{Contents, Grid};
use super::sections::{bar, percent};
use crate::sink::table;
use std::collections::BTreeMap;
use uncore_core::catalogue::metrics::{
    MEMORY_BANDWIDTH, MEMORY_BUS_UTILISATION, MEMORY_WRITE_BANDWIDTH,
};
use uncore_core::{Label, Peak};
use unicode_width::UnicodeWidthStr;

const CELL_WIDTH: usize = 26;
/// Channels are even while the busiest carries at most this many times what the least busy does.
const EVEN: f64 = 1.25;
/// Below this many bytes a second in a socket, its channels differ by chance.
const QUIET: f64 = 1e9;

fn socket_of(channel: Part<'_>) -> u32 {
    channel.scope.number(&Label::SOCKET).unwrap_or(0)
}

/// Returns a few words for each socket whose channels have no more to tell.
pub fn folded(figures: &Figures, peak: &Peak) -> BTreeMap<u32, String> {
    let mut sockets = BTreeMap::<u32, Vec<Option<f64>>>::new();
    for channel in figures.of_kind(Label::CHANNEL) {
        if let Some(row) = channel.row(&MEMORY_BANDWIDTH) {
            let rate = row.value.filter(|_| !row.gap).map(|rate| rate.as_f64());
            sockets.entry(socket_of(channel)).or_default().push(rate);
        }
    }
    let fold = |(socket, rates): (u32, Vec<Option<f64>>)| {
        let mut rates = rates.into_iter().collect::<Option<Vec<_>>>()?;
        rates.sort_by(|one, other| other.total_cmp(one));
        let (present, _) = peak.count_channels(socket, &rates);
        let words = if rates.iter().sum::<f64>() < QUIET {
            "quiet".into()
        } else if rates[0] <= EVEN * rates[present - 1] {
            format!("{present} even")
        } else {
            return None;
        };
        Some((socket, words))
    };
    sockets.into_iter().filter_map(fold).collect()
}

/// Shows the channels of each socket that is not `folded`.
pub fn section(figures: &Figures, folded: BTreeMap<u32, String>) -> Option<Grid<'_>> {
    let channels = figures.numbered(Label::CHANNEL);
    let shown = channels.filter(|&(channel, _)| !folded.contains_key(&socket_of(channel)));
    let shown = Vec::from_iter(shown);
    let is_empty = shown.is_empty() && folded.is_empty();
    (!is_empty && figures.has(&MEMORY_BANDWIDTH)).then(|| Grid {
        cells: shown.len(),
        least: CELL_WIDTH,
        write: Box::new(move |width| contents(figures, &shown, &folded, width)),
    })
}

fn contents(
    figures: &Figures,
    shown: &[(Part<'_>, u32)],
    folded: &BTreeMap<u32, String>,
    width: usize,
) -> Contents {
    let peak = figures.peak(Label::CHANNEL);
    let (full, line) = peak.map_or((figures.channel_peak, ""), |peak| (peak, "┆"));
    let with_bus = figures.has(&MEMORY_BUS_UTILISATION) && width >= CELL_WIDTH + 10;
    let cell = |&(channel, number): &(Part<'_>, u32)| {
        let mut text = format!("{:>12}", channel.full(&MEMORY_BANDWIDTH));
        if with_bus {
            text.extend([" ", &channel.brief(&MEMORY_BUS_UTILISATION, percent)]);
        }
        let name = format!("{:4} ", format!("{}.{number}", socket_of(channel)));
        let length = width.saturating_sub(name.width() + text.width() + line.width());
        let total = channel.number(&MEMORY_BANDWIDTH).unwrap_or(0.0);
        let written = channel.number(&MEMORY_WRITE_BANDWIDTH).unwrap_or(0.0);
        name + &bar(total, written, full, length) + line + &text
    };
    let cells = Vec::from_iter(shown.iter().map(cell));

    let mut heading = vec!["Channels".to_string()];
    for (socket, words) in folded {
        heading.push(format!("socket{socket}: {words}"));
    }
    if !cells.is_empty() {
        if figures.has(&MEMORY_WRITE_BANDWIDTH) {
            heading.push("█ read ▒ write".into());
        }
        if full > 0.0 {
            let word = if peak.is_some() {
                "┆ peak"
            } else {
                "full bar"
            };
            heading.push(format!("{word} {}/s", table::bytes(full)));
        }
        if with_bus {
            heading.push("% of bus".into());
        }
    }
    if !folded.is_empty() {
        heading.push("c unfolds".into());
    }
    Contents { heading, cells }
}
