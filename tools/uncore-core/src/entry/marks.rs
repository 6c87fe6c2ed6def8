// SPDX-License-Identifier: GPL-2.0

//! The moments at which programs begin and end their regions.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How many users' losses are kept apart.
const MOST_LOSSES: usize = 4096;
/// How many marks may wait for their interval. The recording user has as many again beyond that.
const MOST_WAITING: usize = 256 * 1024;

/// The beginning or the end of one call of a region.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Mark {
    /// When it was made, in nanoseconds on `CLOCK_MONOTONIC`.
    pub time: u64,
    /// Whether the call begins.
    pub begins: bool,
    /// The region's name, which is users' text.
    pub name: String,
    /// Who made it, unless that is the user who records.
    #[serde(skip)]
    pub user: Option<u32>,
}

impl Mark {
    /// Makes a mark of the user who records.
    pub fn new(time: u64, begins: bool, name: &str) -> Self {
        Self {
            time,
            begins,
            name: name.into(),
            user: None,
        }
    }
}

/// Why marks are missing. Recordings hold these numbers.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum LossCause {
    /// They were overwritten before they could be read.
    Overwritten = 0,
    /// The recorder was held up until programs stopped marking.
    Lapsed = 1,
    /// A program's file had been removed, and could not be opened.
    Removed = 2,
    /// There were more files than a recorder follows.
    TooManyFiles = 3,
    /// Another user had taken the file's name, which only programs with the first header need.
    NameTaken = 4,
}

impl LossCause {
    pub(crate) const ALL: [Self; 5] = [
        Self::Overwritten,
        Self::Lapsed,
        Self::Removed,
        Self::TooManyFiles,
        Self::NameTaken,
    ];

    /// Returns whether it counts among [`Marks::lost`]. Anyone can take a name, and must not be
    /// able to put others' figures in doubt.
    pub(crate) fn is_counted(self) -> bool {
        self != Self::NameTaken
    }
}

/// The marks of a stretch of time.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Marks {
    /// How many others were lost. A loss of unknown size counts as one.
    pub lost: u64,
    /// In the order of their times.
    pub list: Vec<Mark>,
    /// The losses by their [`Mark::user`] and their cause, as far as those are known.
    #[serde(skip)]
    pub losses: BTreeMap<(Option<u32>, LossCause), u64>,
}

impl Marks {
    /// Returns whether there is nothing to tell.
    pub fn is_empty(&self) -> bool {
        self.lost == 0 && self.list.is_empty() && self.losses.is_empty()
    }

    /// Notes a loss of `user`'s marks.
    pub fn lose(&mut self, user: Option<u32>, cause: LossCause, count: u64) {
        if cause.is_counted() {
            self.lost = self.lost.saturating_add(count);
        }
        self.explain(user, cause, count);
    }

    /// Returns whether `mark` may join so many that are `waiting`, and notes its loss if not.
    pub(crate) fn has_room_for(&mut self, mark: &Mark, waiting: usize) -> bool {
        let most = match mark.user {
            Some(_) => MOST_WAITING,
            None => 2 * MOST_WAITING,
        };
        if waiting >= most {
            self.lose(mark.user, LossCause::Overwritten, 1);
        }
        waiting < most
    }

    /// Says what caused a part of [`Marks::lost`].
    pub(crate) fn explain(&mut self, user: Option<u32>, cause: LossCause, count: u64) {
        let key = (user, cause);
        if count > 0 && (self.losses.len() < MOST_LOSSES || self.losses.contains_key(&key)) {
            let sum = self.losses.entry(key).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// Adds the losses of `other`.
    pub(crate) fn add_losses(&mut self, other: &Self) {
        self.lost = self.lost.saturating_add(other.lost);
        for (&(user, cause), &count) in &other.losses {
            self.explain(user, cause, count);
        }
    }

    /// Returns how many lost marks may have been anyone's.
    pub(crate) fn unexplained(&self) -> u64 {
        self.losses
            .iter()
            .filter(|((_, cause), _)| cause.is_counted())
            .fold(self.lost, |rest, (_, &count)| rest.saturating_sub(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_users_flood_costs_only_their_own_marks() {
        let mut losses = Marks::default();
        let own = Mark::new(0, true, "a");
        let other = Mark {
            user: Some(7),
            ..own.clone()
        };
        assert!(!losses.has_room_for(&other, MOST_WAITING));
        assert!(losses.has_room_for(&own, MOST_WAITING));
        assert_eq!((losses.lost, losses.unexplained()), (1, 0));
    }
}
