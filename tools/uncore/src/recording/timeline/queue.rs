// SPDX-License-Identifier: GPL-2.0

//! The steps of one lane that are in no interval yet, kept without an allocation for each.

use crate::recording::file::Step;

/// A queue gives back its room only beyond this many values, so that it does not allocate anew.
const KEPT_VALUES: usize = 1 << 14;

/// The part of a step that is not lists.
#[derive(Clone, Copy)]
pub struct Head {
    /// When it ends.
    pub time: u64,
    pub nanoseconds: u64,
    pub blind: u64,
    counts: u32,
    waited: u32,
}

/// Steps in the order of their times.
#[derive(Default)]
pub struct Queue {
    heads: Vec<Head>,
    /// The counts and then the waiting times of each step.
    values: Vec<u64>,
    /// How many of each have been popped.
    spent_heads: usize,
    spent_values: usize,
}

impl Queue {
    #[inline]
    pub fn heads(&self) -> &[Head] {
        &self.heads[self.spent_heads..]
    }

    /// Returns a measure of the memory that the steps need, in words.
    #[inline]
    pub fn weight(&self) -> usize {
        16 * self.heads().len() + self.values.len() - self.spent_values
    }

    /// Returns how many steps come before the first whose time is not `is_early`.
    #[inline]
    pub fn leading(&self, is_early: impl Fn(u64) -> bool) -> usize {
        match self.heads() {
            [first, ..] if !is_early(first.time) => 0,
            [_, second, ..] if !is_early(second.time) => 1,
            heads => heads.partition_point(|head| is_early(head.time)),
        }
    }

    #[inline]
    pub fn push(&mut self, time: u64, step: &Step) {
        self.heads.push(Head {
            time,
            nanoseconds: step.nanoseconds,
            blind: step.blind,
            counts: step.counts.len() as u32,
            waited: step.waited.len() as u32,
        });
        self.values.extend_from_slice(&step.counts);
        if !step.waited.is_empty() {
            self.values.extend_from_slice(&step.waited);
        }
    }

    /// Takes the first step, with its counts and its waiting times. There must be one.
    #[inline]
    pub fn pop(&mut self) -> (Head, &[u64], &[u64]) {
        // Moving the rest only when it is the smaller part keeps the cost of a step constant.
        if self.spent_heads > self.heads.len() / 4 * 3 {
            self.drop_spent();
        }
        let head = self.heads[self.spent_heads];
        let (counts, rest) = self.values[self.spent_values..].split_at(head.counts as usize);
        let waited = &rest[..head.waited as usize];
        self.spent_heads += 1;
        self.spent_values += counts.len() + waited.len();
        (head, counts, waited)
    }

    #[cold]
    fn drop_spent(&mut self) {
        self.heads.drain(..std::mem::take(&mut self.spent_heads));
        self.values.drain(..std::mem::take(&mut self.spent_values));
        self.heads.shrink_to(KEPT_VALUES / 16);
        self.values.shrink_to(KEPT_VALUES);
    }

    /// Replaces the steps by their sum.
    pub fn sum(&mut self) {
        let Some(&Head { time, .. }) = self.heads().last() else {
            return;
        };
        let add = |total: &mut u64, more: u64| *total = total.saturating_add(more);
        let mut sum = Step::default();
        while !self.heads().is_empty() {
            let (head, counts, waited) = self.pop();
            add(&mut sum.nanoseconds, head.nanoseconds);
            add(&mut sum.blind, head.blind);
            for (totals, more) in [(&mut sum.counts, counts), (&mut sum.waited, waited)] {
                totals.resize(totals.len().max(more.len()), 0);
                let pairs = totals.iter_mut().zip(more);
                pairs.for_each(|(total, &more)| add(total, more));
            }
        }
        self.drop_spent();
        self.push(time, &sum);
    }
}
