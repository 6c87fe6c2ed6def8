// SPDX-License-Identifier: GPL-2.0

//! A part of a source's intervals, perhaps joined into longer ones.

use super::builder::Builder;
use super::notes::MOST_NOTES;
use crate::entry::marks::Marks;
use crate::entry::notice::Notice;
use crate::entry::Losses;
use crate::interval::Totals;
use std::collections::BTreeSet;
use std::time::Duration;

/// Which intervals are wanted. Times count from when measuring began, and move to the nearest sample.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Window {
    /// Where the first starts.
    pub from: Duration,
    /// Where the last ends.
    pub to: Option<Duration>,
    /// How long each is, at least.
    pub step: Option<Duration>,
    /// The last is the first from `to` on that says what tasks have read.
    pub ends_with_tasks: bool,
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// Where an interval lies in a window.
pub(super) enum Place {
    Before,
    Within,
    /// It completes a step.
    Last,
    After,
}

/// The intervals of the current step.
#[derive(Default)]
pub(super) struct Joined {
    pub(super) window: Window,
    pub(super) totals: Totals,
    pub(super) is_empty: bool,
    pub(super) markers: Vec<(u64, String)>,
    pub(super) marks: Marks,
    pub(super) notices: BTreeSet<Notice>,
    /// The losses before the window.
    pub(super) earlier: Losses,
    pub(super) has_ended: bool,
    awaits_tasks: bool,
}

impl Joined {
    pub(super) fn new(window: Window) -> Self {
        Self {
            window,
            ..Self::default()
        }
    }

    /// Says where the builder's interval lies.
    pub(super) fn place(&self, builder: &Builder) -> Place {
        let interval = &builder.interval;
        let start = interval.start.saturating_sub(interval.began);
        let end = interval.end.saturating_sub(interval.began);
        // Samples are a little early or late, and belong to the nearest point of the schedule.
        let slack = builder.header.period_ns / 2;
        let from = nanoseconds(self.window.from);
        let step = self.window.step.map_or(1, nanoseconds).max(1);
        let step_of = |time: u64| time.saturating_add(slack).saturating_sub(from) / step;
        let starts_after = |to| start.saturating_add(slack) >= nanoseconds(to);
        if from > 0 && end <= from.saturating_add(slack) {
            Place::Before
        } else if !self.awaits_tasks && self.window.to.is_some_and(starts_after) {
            Place::After
        } else if self.window.step.is_none() || step_of(end) > step_of(start) {
            Place::Last
        } else {
            Place::Within
        }
    }

    pub(super) fn clear(&mut self) {
        self.is_empty = true;
        self.markers.clear();
        self.marks = Marks::default();
        self.notices.clear();
    }

    pub(super) fn add(&mut self, builder: &mut Builder) {
        if std::mem::take(&mut self.is_empty) {
            self.totals = Totals::default();
        }
        self.totals.add(&builder.interval);
        self.awaits_tasks = self.window.ends_with_tasks && builder.interval.tasks.is_none();
        self.markers.append(&mut builder.notes.passed_markers);
        self.markers.truncate(MOST_NOTES);
        self.marks.add_losses(&builder.notes.passed_marks);
        for mark in builder.notes.passed_marks.list.drain(..) {
            if self.marks.has_room_for(&mark, self.marks.list.len()) {
                self.marks.list.push(mark);
            }
        }
        if self.notices.is_empty() && builder.may_have_notices() {
            self.notices = builder.notices();
        }
    }
}
