// SPDX-License-Identifier: GPL-2.0

//! The summary of a recording, for people.

use super::Source;
use crate::table::{self, align, bytes};
use anyhow::Result;
use std::collections::BTreeMap;
use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};
use uncore::recording::summary::{bursts, Summary, BURSTS};
use uncore::recording::{Losses, Timeline};
use uncore::{rows, Per, Row, Scope, Selection};

fn rate(bytes_per_second: f64) -> String {
    bytes(bytes_per_second) + "/s"
}

fn marked(figure: String, scaled: bool) -> String {
    figure + if scaled { "*" } else { " " }
}

fn line<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).into()
}

/// Says in one line how many samples there are, and what happened to the rest.
pub fn describe_losses(losses: &Losses) -> String {
    let mut text = format!("{} samples, {} lost", losses.delivered, losses.lost);
    if losses.slowed > 0 {
        text += &format!(
            ", {} at a longer interval to limit their cost",
            losses.slowed
        );
    }
    if losses.final_rings > losses.initial_rings {
        let sizes = [losses.initial_rings, losses.final_rings].map(|size| bytes(size as f64));
        text += &format!("; the rings grew from {} to {}", sizes[0], sizes[1]);
    }
    if losses.interrupted_lanes > 0 {
        text += &format!(
            "; gaps where a domain went offline: {}",
            losses.interrupted_lanes
        );
    }
    text
}

fn heading(timeline: &Timeline<File>, summary: &Summary) -> String {
    let header = timeline.header();
    let began = timeline.began();
    let unix = Duration::from_nanos(began.saturating_add(header.realtime_offset_ns));
    // A file's text must not be able to drive the terminal.
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.into(),
    };
    let command = header
        .command
        .join(" ")
        .chars()
        .map(escape)
        .collect::<Vec<_>>()
        .concat();
    let mut text = match command.is_empty() {
        true => String::new(),
        false => format!("Command   {command}\n"),
    };
    text += &format!(
        "Started   {}, at {:.6} s on CLOCK_MONOTONIC\nLength    {:.6} s in {} intervals of {:?}\n\
         Samples   {}\n",
        humantime::format_rfc3339_seconds(UNIX_EPOCH + unix),
        began as f64 / 1e9,
        summary.totals.span.as_secs_f64(),
        summary.intervals,
        Duration::from_nanos(header.period_ns),
        describe_losses(&summary.losses),
    );
    text
}

fn bandwidth(summary: &Summary, totals: &[Row]) -> String {
    let mut lines = vec![line(["Bandwidth", "mean ", "p50 ", "p99 ", "peak "])];
    let wide = |row: &&Row| matches!(row.scope, Scope::System | Scope::Socket(_));
    for row in totals
        .iter()
        .filter(wide)
        .filter(|row| row.metric == "memory_bandwidth")
    {
        let rates = summary.bandwidth.get(&row.scope).map(|distribution| {
            [
                distribution.quantile(0.5),
                distribution.quantile(0.99),
                distribution.peak.rate,
            ]
            .map(|value| marked(rate(value), distribution.scaled))
        });
        let [p50, p99, peak] = rates.unwrap_or(["- "; 3].map(String::from));
        let mean = format!("{}{}", table::value(row), table::mark(row));
        lines.push(vec![row.scope.to_string(), mean, p50, p99, peak]);
    }
    match summary.bandwidth.values().any(|it| it.scaled) {
        true => align(&lines) + "* scaled up: channels took turns on the counters\n",
        false => align(&lines),
    }
}

fn largest_bursts(
    source: &Source<'_>,
    timeline: &Timeline<File>,
    summary: &Summary,
) -> Result<String> {
    let Some(system) = summary.bandwidth.get(&Scope::System) else {
        return Ok("Largest bursts: the whole system's bandwidth was never measured\n".into());
    };
    let threshold = system.burst_threshold();
    let found = match &summary.bursts {
        Some(found) => found.clone(),
        None => source.read(|afresh| bursts(afresh, threshold, BURSTS))?,
    };
    if found.is_empty() {
        return Ok("Largest bursts: none rose to twice the median\n".into());
    }
    let mut lines = vec![line(["", "start", "length", "data ", "peak "])];
    lines.extend(found.iter().zip(1..).map(|(burst, rank): (_, u32)| {
        vec![
            rank.to_string(),
            format!(
                "{:.6} s",
                burst.start.saturating_sub(timeline.began()) as f64 / 1e9
            ),
            format!("{:.3} ms", (burst.end - burst.start) as f64 / 1e6),
            marked(bytes(burst.bytes), burst.scaled),
            marked(rate(burst.rate), burst.scaled),
        ]
    }));
    Ok(format!(
        "Largest bursts, above {}\n{}",
        rate(threshold),
        align(&lines)
    ))
}

fn imbalance(totals: &[Row]) -> String {
    let mut sockets = BTreeMap::<u32, Vec<_>>::new();
    for row in totals.iter().filter(|row| row.metric == "memory_bytes") {
        if let Scope::Channel(socket, _) = row.scope {
            let channel = row.value.map(|value| (value.as_f64(), row.scope));
            sockets.entry(socket).or_default().push(channel);
        }
    }
    let mut lines = vec![line([
        "Channel imbalance",
        "busiest/mean",
        "busiest",
        "idlest",
    ])];
    for (socket, channels) in sockets {
        let mut channels: Vec<_> = channels
            .into_iter()
            .collect::<Option<_>>()
            .unwrap_or_default();
        channels.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mean = channels.iter().map(|(data, _)| data).sum::<f64>() / channels.len() as f64;
        let name = |(data, scope): &(f64, Scope)| format!("{scope} {}", bytes(*data));
        let socket = Scope::Socket(socket).to_string();
        lines.push(
            match channels.last().zip(channels.first()).filter(|_| mean > 0.0) {
                Some((most, least)) => vec![
                    socket,
                    format!("{:.2}", most.0 / mean),
                    name(most),
                    name(least),
                ],
                None => line([&socket, "-", "-", "-"]),
            },
        );
    }
    align(&lines)
}

/// Renders the `summary` of `timeline`, reading `source` again if it lacks the bursts.
pub(super) fn render(
    source: &Source<'_>,
    timeline: &Timeline<File>,
    summary: &Summary,
    per: &[Per],
) -> Result<String> {
    let totals = |per| rows(&summary.totals, &Selection::default(), per);
    let bursts = largest_bursts(source, timeline, summary)?;
    let mut sections = vec![heading(timeline, summary)];
    if timeline
        .probes()
        .iter()
        .any(|probe| probe.quantity.is_memory())
    {
        let channels = totals(&[Per::Channel]);
        sections.extend([bandwidth(summary, &channels), bursts, imbalance(&channels)]);
    }
    sections.push(format!("Totals\n{}", table::render(&totals(per))));
    Ok(sections.join("\n"))
}
