// SPDX-License-Identifier: GPL-2.0

//! The screen of `uncore top`.

mod channels;
mod figures;
mod grid;
mod sections;
pub mod terminal;
#[cfg(test)]
mod tests;

use super::blocks::padding;
use super::users::Order;
use figures::Figures;
use grid::{clip, most_columns, Grid};
use sections::{CACHE_METRICS, CACHE_WIDTH};
use std::collections::BTreeMap;
use std::time::Duration;
use uncore_core::analysis::Evaluator;
use uncore_core::catalogue::{metrics, Metric};
use uncore_core::text::printable;
use uncore_core::{Interval, Joiner, Label, Peak, Selection};
use unicode_width::UnicodeWidthStr;

const LEAST_WIDTH: usize = 26;
const LEAST_HEIGHT: usize = 3;
/// Past this width, a further column is more use than longer bars.
const AMPLE_WIDTH: usize = 60;
/// The users get this many lines, even if the sections below them then need scrolling.
const LEAST_FOR_USERS: usize = 10;

/// Returns whether `metric` is on the usual screen.
pub fn has_place_for(metric: &Metric) -> bool {
    metric.top_column.is_some()
        || CACHE_METRICS.contains(&metric)
        || *metric == metrics::MEMORY_PEAK_BANDWIDTH
}

/// Drops the metrics that only restate those of the usual screen, as bytes do bandwidth.
pub fn without_repeats(mut selection: Selection) -> Selection {
    let mut shown = selection.metrics.clone();
    shown.retain(|metric| has_place_for(metric));
    selection.metrics.retain(|metric| {
        let mut quantities = metric.formula.sums().concat().into_iter();
        let is_new = |quantity| !shown.iter().any(|other| other.uses(quantity));
        has_place_for(metric) || quantities.any(is_new)
    });
    selection
}

fn height(sections: &[Vec<String>]) -> usize {
    sections.iter().map(Vec::len).sum()
}

/// Whether the figures are live, and how a replay stands.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Live,
    Playing,
    Paused,
    /// It holds whether the file was whole.
    Ended(bool),
}

/// The figures, and how far the user has scrolled.
pub struct View {
    pub state: State,
    /// What the last line says when an interval has no message.
    pub unmeasured: Option<String>,
    /// What stands in the place of the users, if they were wanted and are not counted.
    pub why_no_users: Option<String>,
    interval: Duration,
    peak: Peak,
    folds_channels: bool,
    evaluator: Evaluator,
    joiner: Joiner,
    /// The last join, which stays on the screen until the next is complete.
    joined: Option<Interval>,
    /// The metrics and raw events that get a section of their own.
    others: Vec<String>,
    time: Duration,
    figures: Figures,
    message: Option<String>,
    scrolled: usize,
    order: Order,
}

impl View {
    pub fn new(selection: &Selection, per: &[Label], interval: Duration) -> Self {
        // Without the bandwidth, nothing else would show these for each channel.
        let has_bandwidth = selection
            .wanted()
            .any(|metric| *metric == metrics::MEMORY_BANDWIDTH);
        let is_shown = |metric: &Metric| {
            CACHE_METRICS.contains(&metric) || (has_bandwidth && has_place_for(metric))
        };
        let others = selection.metrics.iter().filter(|metric| !is_shown(metric));
        let others = others
            .map(|metric| metric.name.into())
            .chain(selection.events.clone());
        let mut kinds = [per, &[Label::CHANNEL, Label::L3]].concat();
        if selection.numa.is_shown(per) {
            kinds.push(Label::NUMA);
        }
        Self {
            state: State::Live,
            unmeasured: None,
            why_no_users: None,
            interval,
            peak: selection.peak.clone(),
            folds_channels: !per.contains(&Label::CHANNEL),
            evaluator: Evaluator::new(selection, &kinds),
            joiner: Joiner::default(),
            joined: None,
            others: others.collect(),
            time: Duration::ZERO,
            figures: Figures::default(),
            message: None,
            scrolled: 0,
            order: Order::default(),
        }
    }

    /// Takes in the next interval, and a message for the last line.
    pub fn update(&mut self, interval: &Interval, message: Option<String>) {
        self.time = interval.time();
        self.message = message.or(self.unmeasured.clone());
        if let Some(joined) = self.joiner.add(interval) {
            self.joined = Some(joined.clone());
        }
        let shown = self.joined.as_ref().unwrap_or(interval);
        self.figures
            .update(interval.span(), self.evaluator.rows(shown));
    }

    /// Drops the newest `count` intervals from the history.
    pub fn forget(&mut self, count: usize) {
        self.figures.forget(count);
        self.joiner = Joiner::default();
        self.joined = None;
    }

    /// Returns whether the latest interval has counters for `metric`.
    pub fn has(&self, metric: &str) -> bool {
        let of_tasks = || self.figures.users.iter().any(|row| *row.metric == *metric);
        self.figures.of_system(metric).is_some() || of_tasks()
    }

    pub fn scroll(&mut self, lines: isize) {
        self.scrolled = self.scrolled.saturating_add_signed(lines);
    }

    /// Sorts the users in the next order.
    pub fn sort(&mut self) {
        self.order = self.order.next();
    }

    /// Shows all channels, or folds the even ones again.
    pub fn toggle_channels(&mut self) {
        self.folds_channels = !self.folds_channels;
    }

    fn title(&self, width: usize) -> String {
        let state = match self.state {
            State::Live | State::Playing => "",
            State::Paused => "   paused",
            State::Ended(true) => "   end",
            State::Ended(false) => "   cut short",
        };
        let decimals = if self.interval.subsec_millis() % 100 == 0 {
            1
        } else {
            3
        };
        let time = format!("{:.decimals$} s", self.time.as_secs_f64());
        let long = format!("uncore top   {time}   every {:?}{state}", self.interval);
        let short = match self.state {
            State::Live => "uncore top".into(),
            _ => time + state,
        };
        let choices = [
            (&long, " space pauses  ←→ seek  q quits"),
            (&long, " q quits"),
            (&short, " q quits"),
            (&short, ""),
        ];
        let fits = |(title, keys): &(&String, &str)| title.width() + keys.width() <= width;
        let mut choices = choices.into_iter().skip((self.state == State::Live).into());
        match choices.find(fits) {
            Some((title, keys)) => format!("{title}{}{keys}", padding(title, width - keys.width())),
            None => " ".repeat(width),
        }
    }

    /// Returns the sections that follow the users.
    fn details(&self) -> Vec<Grid<'_>> {
        let figures = &self.figures;
        let folded = if self.folds_channels {
            channels::folded(figures, &self.peak)
        } else {
            BTreeMap::new()
        };
        let usual = [
            sections::sources(figures),
            channels::section(figures, folded),
            sections::caches(figures),
        ];
        let others = self.others.iter();
        let others = others.map(|name| sections::values(name, figures.parts()));
        usual.into_iter().chain(others).flatten().collect()
    }

    /// Returns all sections, with as few columns, and so as long bars, as fit in `room` lines.
    fn sections(&self, width: usize, room: usize) -> Vec<Vec<String>> {
        let details = self.details();
        let height_in = |columns| -> usize {
            let heights = details.iter().map(|grid| grid.height(width, columns));
            heights.sum()
        };
        let most = most_columns(width, CACHE_WIDTH);
        let mut sections = Vec::from_iter(sections::sockets(&self.figures, width));
        sections.extend(sections::nodes(&self.figures, width));
        let spare = room.saturating_sub(height(&sections) + height_in(most));
        sections.extend(match &self.why_no_users {
            Some(reason) => Some(sections::no_users(reason, width)),
            None => sections::users(&self.figures, self.order, width, spare.max(LEAST_FOR_USERS)),
        });

        let left = room.saturating_sub(height(&sections));
        let fitting = ((width / AMPLE_WIDTH).max(1)..most).find(|&count| height_in(count) <= left);
        let columns = fitting.unwrap_or(most);
        sections.extend(details.iter().map(|grid| grid.lines(width, columns)));
        sections
    }

    /// Returns the whole body, which can have more lines than there is `room` for.
    fn body(&self, width: usize, room: usize) -> Vec<String> {
        if self.time.is_zero() {
            return vec!["Counting...".into()];
        }
        let sections = self.sections(width, room);
        let is_spaced = height(&sections) + sections.len() <= room + 1;
        let mut lines = Vec::new();
        for section in sections {
            lines.extend((is_spaced && !lines.is_empty()).then(String::new));
            lines.extend(section);
        }
        lines
    }

    /// Returns the `height` lines of a screen. The first is the title, and none is over `width`.
    pub fn lines(&mut self, width: usize, height: usize) -> Vec<String> {
        if width < LEAST_WIDTH || height < LEAST_HEIGHT {
            // A clipped number would be a wrong one.
            let needs = format!("Needs {LEAST_WIDTH}x{LEAST_HEIGHT}");
            let mut lines = vec![clip(&needs, width).into()];
            lines.resize(height, String::new());
            return lines;
        }
        let room = height - 2;
        let body = self.body(width, room);
        let hidden = body.len().saturating_sub(room);
        self.scrolled = self.scrolled.min(hidden);
        let mut lines = Vec::with_capacity(height);
        lines.push(self.title(width));
        lines.extend(body.into_iter().skip(self.scrolled).take(room));
        lines.resize(height - 1, String::new());

        let key = "- not measured   * scaled up   ~ estimate   ! has a gap";
        let more = (hidden > 0).then(|| format!("↑↓ {hidden} more   "));
        let message = printable(self.message.as_deref().unwrap_or(key));
        lines.push(clip(&(more.unwrap_or_default() + &message), width).into());
        lines
    }
}
