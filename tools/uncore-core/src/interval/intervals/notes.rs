// SPDX-License-Identifier: GPL-2.0

//! The entries other than samples, which wait for the interval that has their time.

use crate::entry::command_counts::CommandCounts;
use crate::entry::marks::{Mark, Marks};
use crate::entry::notice::Notice;
use crate::entry::task_reads::{TaskReads, MOST_TASKS};
use crate::interval::Interval;
use std::collections::{BTreeSet, VecDeque};

/// It keeps a hostile file from taking all memory.
pub(crate) const MOST_NOTES: usize = 1024;

/// Removes the first of `queue` if it `is_due`.
#[inline(always)]
fn pop_due<T>(queue: &mut VecDeque<T>, is_due: impl Fn(&T) -> bool) -> Option<T> {
    if is_due(queue.front()?) {
        queue.pop_front()
    } else {
        None
    }
}

#[derive(Default)]
pub(crate) struct Notes {
    /// Some region has been marked.
    pub has_marks: bool,
    /// Those that are in no interval yet, each with its time.
    markers: VecDeque<(u64, String)>,
    notices: VecDeque<(u64, Notice)>,
    pub tasks: VecDeque<TaskReads>,
    command: VecDeque<CommandCounts>,
    marks: VecDeque<Mark>,
    /// It has only losses.
    lost_marks: Marks,
    /// Those of the current interval.
    pub passed_marks: Marks,
    pub passed_markers: Vec<(u64, String)>,
    pub passed_notices: BTreeSet<Notice>,
}

impl Notes {
    /// Returns the time of the first that waits of each kind, apart from the marks.
    #[inline]
    pub fn first_times(&self) -> impl Iterator<Item = u64> {
        let times = [
            self.markers.front().map(|&(time, _)| time),
            self.notices.front().map(|&(time, _)| time),
            self.tasks.front().map(|tasks| tasks.time),
            self.command.front().map(|counts| counts.end),
        ];
        times.into_iter().flatten()
    }

    /// Moves the markers, notices, marks and readings up to `time` into `interval`, or among the passed.
    #[inline]
    pub fn pass(&mut self, time: u64, interval: &mut Interval) {
        self.passed_markers.clear();
        while let Some(marker) = pop_due(&mut self.markers, |&(at, _)| at <= time) {
            self.passed_markers.push(marker);
        }
        if !self.passed_notices.is_empty() {
            self.passed_notices.clear();
        }
        while let Some((_, notice)) = pop_due(&mut self.notices, |&(at, _)| at <= time) {
            self.passed_notices.insert(notice);
        }
        if !self.passed_marks.is_empty() || !self.lost_marks.is_empty() {
            self.passed_marks = std::mem::take(&mut self.lost_marks);
        }
        while let Some(mark) = pop_due(&mut self.marks, |mark| mark.time <= time) {
            self.passed_marks.list.push(mark);
        }
        interval.tasks = None;
        while let Some(tasks) = pop_due(&mut self.tasks, |tasks| tasks.time <= time) {
            match &mut interval.tasks {
                Some(sum) => sum.add(&tasks),
                None => interval.tasks = Some(tasks),
            }
        }
        interval.command = None;
        while let Some(counts) = pop_due(&mut self.command, |counts| counts.end <= time) {
            counts.add_to(&mut interval.command);
        }
    }

    /// Readings are joined if too many wait for a silent stream.
    pub fn queue_command(&mut self, counts: &CommandCounts) {
        let mut last = None;
        if self.command.len() >= MOST_NOTES {
            last = self.command.pop_back();
        }
        counts.add_to(&mut last);
        self.command.extend(last);
    }

    /// Spans are joined if too many wait for a silent stream.
    pub fn queue_tasks(&mut self, reads: &TaskReads) {
        let waiting: usize = self.tasks.iter().map(TaskReads::size).sum();
        let is_full = self.tasks.len() >= MOST_NOTES || waiting > MOST_TASKS;
        match self.tasks.back_mut() {
            Some(last) if is_full || last.time >= reads.time => last.add(reads),
            _ => self.tasks.push_back(reads.clone()),
        }
    }

    pub fn queue_marker(&mut self, time: u64, name: &str) {
        if self.markers.len() < MOST_NOTES {
            self.markers.push_back((time, name.into()));
        }
    }

    pub fn queue_notice(&mut self, time: u64, notice: &Notice) {
        if self.notices.len() < MOST_NOTES {
            self.notices.push_back((time, notice.clone()));
        }
    }

    pub fn queue_marks(&mut self, marks: &Marks) {
        self.has_marks = true;
        self.lost_marks.add_losses(marks);
        for mark in &marks.list {
            if self.lost_marks.has_room_for(mark, self.marks.len()) {
                self.marks.push_back(mark.clone());
            }
        }
    }
}
