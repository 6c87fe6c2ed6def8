// SPDX-License-Identifier: GPL-2.0

//! Dividing an exact total in the shares that estimates of its two parts have.

use crate::catalogue::counter::Counter;
use crate::catalogue::{Formula, Terms, METRICS};
use std::collections::BTreeSet;

/// The estimates may miss their totals by this share of the whole. Beyond it, the traffic came in
/// bursts that the turns did not sample fairly.
const MOST_MISS: f64 = 0.2;

/// A total, with estimates of the part that is wanted and of the rest.
#[derive(Clone, Copy)]
pub(crate) struct Parts {
    /// The total.
    pub total: u128,
    /// The estimate of the wanted part.
    pub part: u128,
    /// The estimate of the rest.
    pub rest: u128,
}

/// Returns the wanted part of each total, or `None` if the estimates do not fit the totals.
///
/// With the parts and the rests exchanged, it returns exactly what is left of each total.
pub(crate) fn split(all: &[Parts]) -> Option<Vec<u128>> {
    let sum = |figure: fn(&Parts) -> Option<u128>| {
        let mut all = all.iter();
        all.try_fold(0u128, |sum, parts| sum.checked_add(figure(parts)?))
    };
    let miss = sum(|parts| Some(parts.part.checked_add(parts.rest)?.abs_diff(parts.total)))?;
    if miss as f64 > MOST_MISS * sum(|parts| Some(parts.total))? as f64 {
        return None;
    }
    let overall = (
        sum(|parts| Some(parts.part))?,
        sum(|parts| Some(parts.rest))?,
    );
    let wanted = |&Parts { total, part, rest }: &Parts| {
        // A total too small to be seen in any turn goes as the others do.
        let (part, rest) = if part + rest > 0 {
            (part, rest)
        } else {
            overall
        };
        let smaller = (total.checked_mul(part.min(rest))?).checked_div(part.checked_add(rest)?);
        let smaller = smaller.unwrap_or(0);
        Some(if part > rest {
            total - smaller
        } else {
            smaller
        })
    };
    all.iter().map(wanted).collect()
}

/// Replaces the `amounts` of the counters that only split a total by their parts of it, socket by socket.
pub(crate) fn apply(counters: &[Counter], amounts: &mut [Option<u128>]) {
    let splits = |counter: &&Counter| {
        let quantity = counter.measures.quantity();
        quantity.is_some_and(|quantity| quantity.splits.is_some())
    };
    let sockets = counters
        .iter()
        .filter(splits)
        .map(|counter| counter.domain.socket());
    for socket in BTreeSet::from_iter(sockets) {
        let estimates = amounts.to_vec();
        let places = |terms: Terms| {
            let is_term = move |counter: &Counter| {
                counter.domain.socket() == socket && counter.measures_any(terms)
            };
            (0..counters.len()).filter(move |&place| is_term(&counters[place]))
        };
        let parts = |terms: &[Terms; 3]| {
            let sum = |terms| {
                places(terms)
                    .map(|place| estimates[place])
                    .sum::<Option<u128>>()
            };
            Some(Parts {
                total: sum(terms[0])?,
                part: sum(terms[1])?,
                rest: sum(terms[2])?,
            })
        };
        for metric in METRICS {
            let Formula::Split(items) = metric.formula else {
                continue;
            };
            let all = items.iter().map(parts).collect::<Option<Vec<_>>>();
            let wanted = all.and_then(|all| split(&all));
            for (index, [_, part, _]) in items.iter().enumerate() {
                for (rank, place) in places(part).enumerate() {
                    let amount = |wanted: &Vec<u128>| if rank == 0 { wanted[index] } else { 0 };
                    amounts[place] = wanted.as_ref().map(amount);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(all: &[[u128; 3]]) -> Option<Vec<u128>> {
        let parts = |&[total, part, rest]: &[u128; 3]| Parts { total, part, rest };
        split(&Vec::from_iter(all.iter().map(parts)))
    }

    #[test]
    fn the_two_parts_add_up_to_each_total() {
        assert_eq!(of(&[[6400, 4400, 1400], [64, 0, 70]]), Some(vec![4856, 0]));
        assert_eq!(of(&[[6400, 1400, 4400], [64, 70, 0]]), Some(vec![1544, 64]));
        assert_eq!(of(&[[6400, 6000, 0], [64, 0, 0]]), Some(vec![6400, 64]));
        assert_eq!(of(&[[0, 0, 0]]), Some(vec![0]));
    }

    #[test]
    fn estimates_that_miss_the_total_give_nothing() {
        assert_eq!(of(&[[83_200, 88_192, 12_800]]), None);
        assert_eq!(of(&[[64_000, 0, 0]]), None);
        assert_eq!(of(&[[64_000, 88_192, 0], [19_200, 0, 0]]), None);
    }
}
