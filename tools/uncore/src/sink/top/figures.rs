// SPDX-License-Identifier: GPL-2.0

//! The figures on the screen: those of the latest interval, and the history of the bandwidth.

use crate::sink::table;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;
use uncore_core::analysis::Row;
use uncore_core::catalogue::metrics::{MEMORY_BANDWIDTH, MEMORY_PEAK_BANDWIDTH};
use uncore_core::catalogue::Metric;
use uncore_core::{Label, Scope};

/// More intervals than any screen has columns.
const HISTORY: usize = 1024;

/// One interval of a scope's bandwidth.
#[derive(Clone, Copy)]
pub enum Point {
    Rate(f64),
    Gap,
    NotMeasured,
}

impl Point {
    pub fn rate(self) -> Option<f64> {
        match self {
            Self::Rate(rate) => Some(rate),
            _ => None,
        }
    }

    pub fn draw(self, peak: f64) -> char {
        const LEVELS: [char; 9] = ['_', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        match self {
            Self::Rate(rate) => LEVELS[((rate / peak * 8.0).ceil() as usize).min(8)],
            Self::Gap => '!',
            Self::NotMeasured => '-',
        }
    }
}

/// The rows of one scope.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub scope: &'a Scope,
    rows: &'a [Row],
}

impl<'a> Part<'a> {
    /// Returns the row of a metric or a raw event.
    pub fn named(self, name: &str) -> Option<&'a Row> {
        self.rows.iter().find(|row| *row.metric == *name)
    }

    pub fn row(self, metric: &Metric) -> Option<&'a Row> {
        table::find(self.rows, metric)
    }

    pub fn number(self, metric: &Metric) -> Option<f64> {
        Some(self.row(metric)?.value?.as_f64())
    }

    /// Writes a value with its unit and its mark.
    pub fn full(self, metric: &Metric) -> String {
        table::cell(self.row(metric))
    }

    /// Writes a value in four columns, and its mark.
    pub fn brief(self, metric: &Metric, write: impl Fn(f64) -> String) -> String {
        let text = self.number(metric).map_or_else(|| "-".into(), write);
        let mark = self.row(metric).map_or(' ', table::mark);
        format!("{text:>4}{mark}")
    }
}

#[derive(Default)]
pub struct Figures {
    /// The length of the latest interval.
    pub span: Duration,
    /// The highest bandwidth of any channel so far, which fills a bar.
    pub channel_peak: f64,
    /// The rows of tasks, the heaviest first.
    pub users: Vec<Row>,
    /// The other rows in the order of their scopes, and the places of each scope's.
    rows: Vec<Row>,
    parts: Vec<Range<usize>>,
    /// For each socket and NUMA node, newest first.
    history: BTreeMap<Scope, VecDeque<Point>>,
}

impl Figures {
    /// Takes in the `rows` of an evaluator.
    pub fn update(&mut self, span: Duration, rows: &[Row]) {
        self.span = span;
        let (rows, users) = rows.split_at(rows.partition_point(|row| !row.scope.is_of_tasks()));
        // In a replay, a short step can end between two readings of the tasks.
        if !users.is_empty() {
            self.users = users.to_vec();
        }
        rows.clone_into(&mut self.rows);
        self.parts.clear();
        for own in rows.chunk_by(|a, b| a.scope.is_same(&b.scope) || a.scope == b.scope) {
            let start = self.parts.last().map_or(0, |places| places.end);
            self.parts.push(start..start + own.len());
            if let Some(row) = table::find(own, &MEMORY_BANDWIDTH) {
                self.note_bandwidth(row);
            }
        }
    }

    fn note_bandwidth(&mut self, row: &Row) {
        let rate = row.value.map(|value| value.as_f64());
        if row.scope.is(&Label::CHANNEL) {
            self.channel_peak = self.channel_peak.max(rate.unwrap_or(0.0));
        } else if row.scope.is(&Label::SOCKET) || row.scope.is(&Label::NUMA) {
            let history = self.history.entry(row.scope.clone()).or_default();
            history.push_front(match rate {
                _ if row.gap => Point::Gap,
                Some(rate) => Point::Rate(rate),
                None => Point::NotMeasured,
            });
            history.truncate(HISTORY);
        }
    }

    /// Drops the newest `count` intervals from the history.
    pub fn forget(&mut self, count: usize) {
        for history in self.history.values_mut() {
            history.drain(..count.min(history.len()));
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.parts.iter().map(|places| Part {
            scope: &self.rows[places.start].scope,
            rows: &self.rows[places.clone()],
        })
    }

    /// Returns each part whose narrowest label is `label`.
    pub fn of_kind(&self, label: Label) -> impl Iterator<Item = Part<'_>> {
        self.parts().filter(move |part| part.scope.is(&label))
    }

    /// Does the same, with the number of each.
    pub fn numbered(&self, label: Label) -> impl Iterator<Item = (Part<'_>, u32)> {
        let parts = self.of_kind(label.clone());
        parts.filter_map(move |part| Some((part, part.scope.number(&label)?)))
    }

    /// Returns the newest `length` points of a socket, oldest first.
    pub fn history(&self, scope: &Scope, length: usize) -> impl Iterator<Item = Point> + '_ {
        let history = self.history.get(scope).into_iter();
        history.flat_map(move |points| points.iter().take(length).rev().copied())
    }

    /// Returns the highest peak bandwidth of the scopes of one kind, if it is known.
    pub fn peak(&self, label: Label) -> Option<f64> {
        let parts = self.of_kind(label);
        let peaks = parts.filter_map(|part| part.number(&MEMORY_PEAK_BANDWIDTH));
        peaks.reduce(f64::max)
    }

    /// Returns the whole machine's row of a metric or a raw event.
    pub fn of_system(&self, name: &str) -> Option<&Row> {
        let first = self.parts().next();
        first
            .filter(|part| part.scope.kind().is_none())?
            .named(name)
    }

    pub fn has(&self, metric: &Metric) -> bool {
        self.of_system(metric.name).is_some()
    }
}
