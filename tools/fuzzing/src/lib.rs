// SPDX-License-Identifier: GPL-2.0

//! Fuzzing for the tests of parsers, whose names all start with `fuzz_`.
//!
//! Such a test gives [`run`] some seeds and a *target*, which takes any bytes and asserts what must
//! hold of them. An ordinary build tries a few mutations, which are the same each time. In the
//! build of `scripts/fuzz`, libFuzzer drives the target. If `UNCORE_FUZZ_INPUT` names a file, the
//! target takes only that.

mod libfuzzer;
mod mutation;
pub mod recording;
mod totals_check;

pub use fastrand::Rng;
pub use mutation::{mutate, number};
pub use totals_check::TotalsCheck;

use nix::sys::resource::{getrusage, UsageWho};
use nix::sys::time::TimeValLike;
use std::env;
use std::panic::{catch_unwind, AssertUnwindSafe};

/// What one input may take: the CPU's time, and pages that it touches first.
const MOST_SECONDS: i64 = 10;
const MOST_PAGES: i64 = (256 << 20) / 4096;

/// Runs `target` on the `seeds`, and on so many `rounds` of mutations.
///
/// The target returns whether it has accepted its input. Both outcomes must occur among the
/// mutations, or they are too weak or too strong.
pub fn run(rounds: u64, seeds: &[impl AsRef<[u8]>], mut target: impl FnMut(&[u8]) -> bool) {
    let seeds = Vec::from_iter(seeds.iter().map(|seed| seed.as_ref().to_vec()));
    let mut target = |input: &[u8]| within_limits(|| target(input));
    if let Some(path) = env::var_os("UNCORE_FUZZ_INPUT") {
        target(&std::fs::read(path).expect("UNCORE_FUZZ_INPUT"));
        return;
    }
    // Only that build links libFuzzer.
    if cfg!(fuzzing) {
        if let Ok(options) = env::var("UNCORE_FUZZ_OPTIONS") {
            return libfuzzer::run(&options, seeds, &mut target);
        }
    }

    let mut accepts = |input: &[u8]| {
        let outcome = catch_unwind(AssertUnwindSafe(|| target(input)));
        outcome.unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
    };
    let sound = seeds.iter().filter(|seed| accepts(seed)).count();
    assert!(sound > 0, "no seed was accepted");
    let mut accepted = 0;
    for round in 0..rounds {
        let rng = &mut Rng::with_seed(round);
        let mut input = seeds[rng.usize(..seeds.len())].clone();
        for _ in 0..rng.usize(1..4) {
            mutation::change(&mut input, &seeds, rng);
        }
        accepted += u64::from(accepts(&input));
    }
    assert!(
        (rounds / 20..rounds).contains(&accepted),
        "{accepted} of {rounds} were accepted"
    );
}

/// The thread's own figures do not depend on other tests, or on how busy the host is.
fn within_limits(work: impl FnOnce() -> bool) -> bool {
    let used = || {
        let usage = getrusage(UsageWho::RUSAGE_THREAD).unwrap();
        let time = usage.user_time() + usage.system_time();
        (time, usage.minor_page_faults())
    };
    let (time_before, pages_before) = used();
    let outcome = work();
    let (time, pages) = used();
    let seconds = (time - time_before).num_seconds();
    let pages = pages - pages_before;
    assert!(seconds < MOST_SECONDS, "it took {seconds} s");
    assert!(pages < MOST_PAGES, "it touched {pages} pages");
    outcome
}

/// Returns the whole words of `bytes`.
pub fn words(bytes: &[u8]) -> Vec<u64> {
    let word = |bytes: &[u8]| u64::from_ne_bytes(bytes.try_into().unwrap());
    bytes.chunks_exact(8).map(word).collect()
}

/// Returns the bytes of `words`.
pub fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}
