// SPDX-License-Identifier: GPL-2.0

//! Postcard's encoding of an [`Entry::Step`](super::Entry::Step), done directly.
//!
//! Nearly every entry is a step, and the general code spends most of its time on allocating and
//! on copying a few bytes at a time. It remains the definition, which a test holds this to.

use super::Step;

/// The index of the variant.
const KIND: u8 = 2;
/// The most bytes that a number takes.
const LONGEST: usize = 10;
/// The bit that says that another byte follows.
const MORE: u8 = 0x80;

/// Returns a bound on the length of the encoding.
pub fn most_bytes(step: &Step) -> usize {
    LONGEST * (8 + step.counts.len() + step.waited.len())
}

/// Writes `number` at the start of `room`, and returns the rest.
#[inline(always)]
fn put(room: &mut [u8], mut number: u64) -> &mut [u8] {
    assert!(room.len() >= LONGEST);
    for index in 0..LONGEST - 1 {
        if number < MORE.into() {
            room[index] = number as u8;
            return &mut room[index + 1..];
        }
        room[index] = number as u8 | MORE;
        number >>= 7;
    }
    room[LONGEST - 1] = number as u8;
    &mut room[LONGEST..]
}

#[inline(always)]
fn put_list<'a>(room: &'a mut [u8], list: &[u64]) -> &'a mut [u8] {
    let room = put(room, list.len() as u64);
    list.iter().fold(room, |room, &number| put(room, number))
}

/// Writes `step` at the start of `buffer`, which has [`most_bytes`], and returns its length.
#[inline]
pub fn encode(step: &Step, buffer: &mut [u8]) -> usize {
    let size = buffer.len();
    buffer[0] = KIND;
    let room = put(&mut buffer[1..], step.lane.into());
    let room = put(room, step.nanoseconds);
    room[0] = step.doublings;
    let room = put(&mut room[1..], step.lost);
    let room = put(room, step.blind);
    let room = put_list(room, &step.counts);
    size - put_list(room, &step.waited).len()
}

/// Takes a number of at most `N` bytes, if there are that many left.
#[inline(always)]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for (index, &byte) in bytes.first_chunk::<N>()?.iter().enumerate() {
        number |= u64::from(byte & !MORE) << (7 * index);
        if byte < MORE {
            *bytes = &bytes[index + 1..];
            return Some(number);
        }
    }
    None
}

/// Takes a number that cannot overflow.
#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    take::<{ LONGEST - 1 }>(bytes)
}

#[inline(always)]
fn take_list(bytes: &mut &[u8], list: &mut Vec<u64>) -> Option<()> {
    list.resize(take::<2>(bytes)? as usize, 0);
    for number in list {
        *number = take_number(bytes)?;
    }
    Some(())
}

/// Overwrites `step` with the one that `bytes` start with, and returns the rest.
///
/// Returns `None` for all that is unusual, which the general code must judge: another kind of
/// entry, a huge number or list, damage, and the last few bytes of a frame.
#[inline]
pub fn decode<'a>(bytes: &'a [u8], step: &mut Step) -> Option<&'a [u8]> {
    let mut bytes = bytes.strip_prefix(&[KIND])?;
    step.lane = take::<4>(&mut bytes)? as u32;
    step.nanoseconds = take_number(&mut bytes)?;
    (step.doublings, bytes) = (*bytes.first()?, &bytes[1..]);
    step.lost = take_number(&mut bytes)?;
    step.blind = take_number(&mut bytes)?;
    take_list(&mut bytes, &mut step.counts)?;
    take_list(&mut bytes, &mut step.waited)?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::{super::Entry, *};

    #[test]
    fn it_agrees_with_postcard() {
        let (mut reused, mut decoded) = (Step::default(), 0);
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let lengths = [random.usize(..140), random.usize(..3)];
            let least_shift = random.u32(..3);
            let mut number = || random.u64(..) >> random.u32(least_shift..64);
            let step = Step {
                lane: (number() >> 32) as u32,
                nanoseconds: number(),
                doublings: number() as u8,
                lost: number(),
                blind: number(),
                counts: (0..lengths[0]).map(|_| number()).collect(),
                waited: (0..lengths[1]).map(|_| number()).collect(),
            };
            let mut bytes = vec![0; most_bytes(&step)];
            let length = encode(&step, &mut bytes);
            let expected = postcard::to_stdvec(&Entry::Step(step)).unwrap();
            assert_eq!(bytes[..length], expected, "seed {seed}");

            if random.bool() {
                bytes[random.usize(..length)] = random.u8(..);
            }
            if let Some(rest) = decode(&bytes, &mut reused) {
                let found = Ok((Entry::Step(reused.clone()), rest));
                assert_eq!(postcard::take_from_bytes(&bytes), found, "seed {seed}");
                decoded += 1;
            }
        }
        assert!(decoded > 2500);
    }
}
