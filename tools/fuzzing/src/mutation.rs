// SPDX-License-Identifier: GPL-2.0

//! Changes to an input that suit our formats: words, postcard's numbers, JSON and typed text.

use fastrand::Rng;
use std::ops::Range;

/// Numbers in text that are no `u64`.
const ODD_NUMBERS: [&str; 6] = ["-1", "0.5", "1e308", "1e-320", "1e999", "null"];

/// Favours the edges, which evenly drawn numbers never reach.
pub fn number(rng: &mut Rng) -> u64 {
    match rng.u8(..6) {
        0 => rng.u64(..4),
        1 => 1 << rng.u8(..64),
        2 => u64::MAX >> rng.u8(..64),
        3 => rng.u64(..),
        _ => rng.u64(..) >> rng.u8(32..64),
    }
}

/// Changes, removes or repeats a few stretches of `items`.
pub fn mutate<T: Clone>(items: &mut Vec<T>, rng: &mut Rng, change: impl Fn(&mut T, &mut Rng)) {
    for _ in 0..rng.usize(1..4) {
        let Some(start) = rng.choice(0..items.len()) else {
            return;
        };
        let stretch = start..items.len().min(start + rng.usize(1..12));
        match rng.u8(..6) {
            0 => drop(items.drain(stretch)),
            1 => {
                let copy = items[stretch].to_vec();
                let place = rng.usize(..items.len());
                items.splice(place..place, copy);
            }
            _ => change(&mut items[start], rng),
        }
    }
}

/// Returns the first run of bytes that all `belong`, from a random place on. It can be empty.
fn stretch(bytes: &[u8], rng: &mut Rng, belongs: impl Fn(&u8) -> bool) -> Range<usize> {
    let place = rng.usize(..=bytes.len());
    let is_other = |byte: &&u8| !belongs(byte);
    let inside = place + bytes[place..].iter().take_while(is_other).count();
    let is_own = |byte: &&u8| belongs(byte);
    let before = bytes[..inside].iter().rev().take_while(is_own).count();
    let after = bytes[inside..].iter().take_while(is_own).count();
    inside - before..inside + after
}

/// Makes one change to `input`. The `seeds` lend their names.
pub(crate) fn change(input: &mut Vec<u8>, seeds: &[Vec<u8>], rng: &mut Rng) {
    let (old, new) = match rng.u8(..6) {
        0 if input.len() >= 8 => {
            let start = 8 * rng.usize(..input.len() / 8);
            let word = crate::words(&input[start..][..8])[0];
            let kept = if rng.bool() { word } else { 0 };
            (start..start + 8, crate::bytes(&[kept ^ number(rng)]))
        }
        1 if !input.is_empty() => {
            let start = rng.usize(..input.len());
            let last = input[start..].iter().position(|&byte| byte < 0x80);
            let wild = postcard::to_stdvec(&number(rng)).unwrap();
            (start..start + last.unwrap_or(0) + 1, wild)
        }
        2 => {
            let wild = match rng.u8(..4) {
                0 => ODD_NUMBERS[rng.usize(..ODD_NUMBERS.len())].into(),
                _ => number(rng).to_string(),
            };
            (stretch(input, rng, u8::is_ascii_digit), wild.into())
        }
        3 => {
            let is_of_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
            let lender = &seeds[rng.usize(..seeds.len())];
            let name = &lender[stretch(lender, rng, is_of_name)];
            (stretch(input, rng, is_of_name), name.into())
        }
        _ => return mutate(input, rng, |byte, rng| *byte = number(rng) as u8),
    };
    input.splice(old, new);
}
