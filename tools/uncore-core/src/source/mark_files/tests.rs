// SPDX-License-Identifier: GPL-2.0

//! What comes from other users' programs.

use super::*;
use crate::analysis::Regions;
use crate::Interval;
use std::time::Duration;
use uncore_region::layout::LONGEST_NAME;

#[test]
fn a_mark_that_is_never_finished_holds_up_no_other_and_is_counted() {
    let mut file = MarkFile::new(tempfile::tempfile().unwrap(), None);
    file.file.set_len(SIZE).unwrap();
    let write = |bytes: &[u8], at: usize| file.file.write_all_at(bytes, at as u64).unwrap();
    let second = offset_of!(Ring, slots) + SLOT;
    write(&2u64.to_ne_bytes(), offset_of!(Ring, marks));
    write(&2u64.to_ne_bytes(), second + offset_of!(Slot, stamp));
    write(&[BEGIN], second + offset_of!(Slot, kind));
    let readings = [(); 5].map(|()| {
        let mut marks = Marks::default();
        file.read(&mut marks).unwrap();
        (marks.list.len(), marks.lost)
    });
    assert_eq!(readings, [(1, 0), (0, 0), (0, 0), (0, 1), (0, 0)]);
}

#[test]
fn a_reader_that_was_held_up_reports_a_loss_if_a_program_marks() {
    let mut file = MarkFile::new(tempfile::tempfile().unwrap(), None);
    file.file.set_len(SIZE).unwrap();
    let mut marks = Marks::default();
    file.until = Some(now() - 1);
    file.read(&mut marks).unwrap();
    assert!(marks.is_empty());

    nix::fcntl::posix_fallocate(&file.file, 0, SIZE as i64).unwrap();
    file.until = Some(now() - 1);
    for _ in 0..2 {
        file.read(&mut marks).unwrap();
        assert_eq!(marks.losses, [((None, LossCause::Lapsed), 1)].into());
    }
}

#[test]
fn each_recorder_follows_a_removed_file_until_its_last_program_ends() {
    for count in [1, 2] {
        let directory = tempfile::tempdir().unwrap();
        let start = |_| MarkFiles::start_in(directory.path().into());
        let mut recorders = Vec::from_iter((0..count).map(start));
        let own = recorders[0].own;
        let program = layout::open(directory.path(), own).unwrap();
        fs::remove_file(recorders[0].usual_path(own)).unwrap();
        for files in &mut recorders {
            files.read();
            assert_eq!(files.files.len(), 2);
        }
        let write = |bytes: &[u8], at: usize| program.write_all_at(bytes, at as u64).unwrap();
        let slot = offset_of!(Ring, slots);
        write(&1u64.to_ne_bytes(), offset_of!(Ring, marks));
        write(&1u64.to_ne_bytes(), slot + offset_of!(Slot, stamp));
        write(&[BEGIN], slot + offset_of!(Slot, kind));
        drop(program);
        let mut marks = 0;
        // Another test's child has the descriptor too, until it runs its program.
        let is_released = |_| {
            std::thread::sleep(Duration::from_millis(10));
            for files in &mut recorders {
                marks += files.read().list.len();
            }
            recorders.iter().all(|files| files.files.len() == 1)
        };
        assert!((0..1000).any(is_released));
        assert_eq!(marks, count);
    }
}

#[test]
fn a_removed_file_that_cannot_be_reopened_is_reported_and_let_go() {
    let directory = File::open("/").unwrap();
    let mut file = MarkFile::new(removed::handle_of(&directory).unwrap(), None);
    (file.is_removed, file.is_closed) = (true, true);
    let mut marks = Marks::default();
    assert!(!file.visit(&mut marks));
    assert_eq!(marks.losses, [((None, LossCause::Removed), 1)].into());
}

#[test]
fn a_recorder_that_finds_a_file_abandoned_does_not_shut_out_another() {
    let handle = removed::handle_of(&tempfile::tempfile().unwrap()).unwrap();
    let file = removed::reopen(&handle).unwrap();
    let is_abandoned = |_| {
        std::thread::sleep(Duration::from_millis(10));
        removed::is_abandoned(&file)
    };
    assert!((0..1000).any(is_abandoned));
    removed::reopen(&handle).unwrap();
}

/// An input is steps of four words. Most are the start of a slot, which goes where its stamp says.
/// A stamp of 0 is a reading, with the count of marks, the span, and the file's length unless that is 0.
#[test]
fn fuzz_region_marks() {
    let mark = |number: u64, kind: u8, name: u8| {
        let text = u64::from_ne_bytes([kind, 1, name, 0, 0, 0, 0, 0]);
        [number + 1, 100 * number, text, 0]
    };
    let seed = [
        mark(0, BEGIN, b'a'),
        mark(2, END, b'b'),
        [0, 3, 250, 0],
        mark(1, BEGIN, b'b'),
        mark(3, END, b'a'),
        [0, 4, 250, 0],
    ];
    let shared = tempfile::tempfile().unwrap();
    fuzzing::run(300, &[fuzzing::bytes(seed.as_flattened())], |input| {
        shared.set_len(0).unwrap();
        shared.set_len(SIZE).unwrap();
        let write = |words: &[u64], at| shared.write_all_at(&fuzzing::bytes(words), at as u64);
        let mut file = MarkFile::new(shared.try_clone().unwrap(), Some(7));
        let mut regions = Regions::default();
        let mut now = Duration::ZERO;
        let mut accounted = 0;
        let mut is_orderly = true;
        for step in fuzzing::words(input).chunks_exact(4) {
            let &[0, begun, span, length] = step else {
                let place = (step[0] - 1) as usize % SLOTS;
                write(step, offset_of!(Ring, slots) + place * SLOT).unwrap();
                continue;
            };
            write(&[begun], offset_of!(Ring, marks)).unwrap();
            if length > 0 {
                shared.set_len(length % SIZE).unwrap();
            }
            is_orderly &= length == 0 && begun >= file.next;

            let mut marks = Marks::default();
            file.until = None;
            file.read(&mut marks);
            assert!(marks.list.len() <= SLOTS + MOST_UNFINISHED);
            assert!(file.unfinished.len() <= MOST_UNFINISHED);
            let longest = LONGEST_NAME * r"\x{ff}".len();
            assert!(marks.list.iter().all(|mark| mark.name.len() <= longest));
            // Each mark is delivered, lost or awaited.
            accounted += marks.list.len() as u128 + u128::from(marks.lost);
            let awaited = file.unfinished.len() as u128;
            assert!(!is_orderly || accounted + awaited == begun.into());

            let span = Duration::from_nanos(span % 1000);
            now += span;
            regions.add(&Interval::new(now, span, []), &marks, |_, time| {
                assert!(time.start <= time.end && u128::from(time.end) <= now.as_nanos());
            });
        }
        assert_eq!(regions.scopes().len(), regions.parents().len());
        !regions.regions.is_empty() && regions.lost == 0
    });
}
