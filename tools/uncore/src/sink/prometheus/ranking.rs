// SPDX-License-Identifier: GPL-2.0

//! A bounded number of series for a list of users: the heaviest, and the rest together.
//!
//! A scrape gives the bytes since the last one either to a user's own series or to the rest, and
//! never moves them afterwards. So no total falls, and every rate is true.

use super::{Family, Labels};
use std::collections::BTreeMap;
use uncore_core::{Owner, Reads, Sockets};

/// How many users of each kind keep their totals while they are not among the heaviest.
const REMEMBERED: usize = 4096;
/// What a scrape leaves of a user's weight, so that a pause does not cost it its series.
const DECAY: f64 = 0.75;

/// One of a user's counters, with its socket if it has one, and an amount for it.
pub(super) type Increase = ((Family, Option<u32>), f64);

#[derive(Default)]
struct User {
    /// A few months' cycles or FLOPs are too many for the 64 bits of [`Reads`].
    totals: Vec<Increase>,
    /// Where it has ever run.
    sockets: Sockets,
    /// Since the last scrape.
    new: Reads,
    weight: f64,
    /// It stands for the tasks outside all pods or jobs, which must not pass for the lighter ones.
    is_outside: bool,
}

impl User {
    fn settle(&mut self, increases: impl Fn(&Reads) -> Vec<Increase>) {
        self.sockets += self.new.sockets;
        for (counter, amount) in increases(&std::mem::take(&mut self.new)) {
            match self.totals.iter_mut().find(|(known, _)| *known == counter) {
                Some((_, total)) => *total += amount,
                None => self.totals.push((counter, amount)),
            }
        }
        // A flat counter would read as idle.
        if self.sockets.each().next().is_none() {
            self.totals.retain(|((_, socket), _)| socket.is_none());
        }
    }
}

/// The users of one list.
#[derive(Default)]
pub(super) struct Ranking {
    users: BTreeMap<Labels, User>,
    rest: User,
}

impl Ranking {
    /// Notes `reads` of the user with these `labels`. A job whose user turns up late stays one series.
    pub(super) fn add(&mut self, labels: Labels, reads: Reads, is_outside: bool) {
        let earlier = match labels.split_last() {
            Some(((name, _), rest)) if name == Owner::USER => self.users.remove(rest),
            _ => None,
        };
        let user = self.users.entry(labels);
        let user = user.or_insert_with(|| earlier.unwrap_or_default());
        user.new += reads;
        user.is_outside = is_outside;
    }

    pub(super) fn add_to_rest(&mut self, reads: Reads) {
        self.rest.new += reads;
    }

    /// Gives out the new reads. Returns the totals of the `most` heaviest users, and then those of the
    /// `rest`.
    pub(super) fn settle(
        &mut self,
        most: usize,
        rest: Labels,
        increases: impl Fn(&Reads) -> Vec<Increase>,
    ) -> Vec<(Labels, Vec<Increase>)> {
        let mut users = Vec::from_iter(std::mem::take(&mut self.users));
        for (_, user) in &mut users {
            user.weight = (user.new.bytes as f64).max(user.weight * DECAY);
        }
        users.sort_by(|(_, a), (_, b)| b.weight.total_cmp(&a.weight));
        users.sort_by_key(|(_, user)| !user.is_outside);
        let most = most + users.iter().filter(|(_, user)| user.is_outside).count();
        let mut series = Vec::new();
        for (labels, user) in &mut users {
            if series.len() < most {
                user.settle(&increases);
                series.push((labels.clone(), user.totals.clone()));
            } else {
                self.rest.new += std::mem::take(&mut user.new);
            }
        }
        self.rest.settle(&increases);
        series.push((rest, self.rest.totals.clone()));
        // One whose counters have never moved has nothing to lose.
        users.retain(|(_, user)| user.totals.iter().any(|&(_, total)| total > 0.0));
        self.users = users.into_iter().take(REMEMBERED).collect();
        series
    }
}

#[cfg(test)]
mod tests {
    use super::super::label;
    use super::*;

    const BYTES: (Family, Option<u32>) = (("bytes", ""), None);

    fn heaviest(ranking: &mut Ranking) -> (Labels, Vec<Increase>) {
        let increases = |reads: &Reads| vec![(BYTES, reads.bytes as f64)];
        let mut series = ranking.settle(5, Labels::new(), increases);
        assert_eq!(series.len(), 2);
        series.remove(0)
    }

    #[test]
    fn a_job_keeps_its_total_when_its_user_turns_up() {
        let mut ranking = Ranking::default();
        let job = label(Owner::JOB, 850);
        let named = vec![job.clone(), label(Owner::USER, "ada")];
        ranking.add(vec![job], Reads::new(1, 0), false);
        heaviest(&mut ranking);
        ranking.add(named.clone(), Reads::new(10, 0), false);
        assert_eq!(heaviest(&mut ranking), (named, vec![(BYTES, 11.0)]));
    }

    #[test]
    fn a_socket_has_no_series_once_a_user_has_run_on_one_that_is_unknown() {
        let mut ranking = Ranking::default();
        let increases = |reads: &Reads| {
            let each = reads.sockets.each();
            Vec::from_iter(each.map(|(socket, bytes)| ((BYTES.0, Some(socket)), bytes as f64)))
        };
        for (socket, count) in [(0, 1), (1, 2), (700, 0), (0, 0)] {
            let mut reads = Reads::new(64, 0);
            reads.sockets = Sockets::only(socket, 64);
            ranking.add_to_rest(reads);
            assert_eq!(
                ranking.settle(5, Labels::new(), increases)[0].1.len(),
                count
            );
        }
    }
}
