// SPDX-License-Identifier: GPL-2.0

//! Having libFuzzer drive a target, in the directory that `scripts/fuzz` has made for it.

use crate::mutation;
use fastrand::Rng;
use nix::sys::signal::{SigSet, Signal};
use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_uint, CString};
use std::panic::{self, catch_unwind, AssertUnwindSafe};
use std::path::Path;
use std::sync::OnceLock;
use std::{fs, slice};

/// What the callback returns for an input that may join the corpus, and for one that may not.
const KEEP: c_int = 0;
const REJECT: c_int = -1;

type Target<'a> = &'a mut dyn FnMut(&[u8]) -> bool;
type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;

extern "C" {
    fn LLVMFuzzerRunDriver(argc: *mut c_int, argv: *mut *mut *mut c_char, test: Callback) -> c_int;
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, max_size: usize) -> usize;
}

static SEEDS: OnceLock<Vec<Vec<u8>>> = OnceLock::new();

/// A panic.
#[derive(Default)]
struct Failure {
    /// The file and the line, as a file's name.
    place: String,
    message: String,
}

thread_local! {
    /// libFuzzer passes no context to its callback.
    static TARGET: RefCell<Option<Target<'static>>> = const { RefCell::new(None) };
    static FAILURE: RefCell<Failure> = RefCell::default();
}

/// Keeps the shortest input that fails in each place.
fn keep(failure: Failure, input: &[u8]) {
    let path = Path::new("failures").join(&failure.place);
    let is_shorter = |known: fs::Metadata| known.len() <= input.len() as u64;
    if !path.metadata().is_ok_and(is_shorter) {
        fs::write(&path, input).unwrap();
        fs::write(path.with_extension("txt"), failure.message).unwrap();
    }
}

/// Runs the target. A panic does not end the run, which can then find further faults.
///
/// # Safety
///
/// `data` must point to `size` bytes.
unsafe extern "C" fn test_one(data: *const u8, size: usize) -> c_int {
    // SAFETY: The caller vouches for it.
    let input = unsafe { slice::from_raw_parts(data, size) };
    let test = || TARGET.with_borrow_mut(|target| target.as_mut().unwrap()(input));
    if catch_unwind(AssertUnwindSafe(test)).is_ok() {
        return KEEP;
    }
    keep(FAILURE.take(), input);
    REJECT
}

/// Makes half of the mutations ours. libFuzzer finds this function by its name.
///
/// # Safety
///
/// `data` must point to `max_size` bytes, of which the first `size` are the input.
#[cfg_attr(fuzzing, export_name = "LLVMFuzzerCustomMutator")]
#[cfg_attr(not(fuzzing), expect(dead_code))]
unsafe extern "C" fn mutate(data: *mut u8, size: usize, max_size: usize, seed: c_uint) -> usize {
    let rng = &mut Rng::with_seed(seed.into());
    if rng.bool() {
        // SAFETY: It asks for the same as this function does.
        return unsafe { LLVMFuzzerMutate(data, size, max_size) };
    }
    // SAFETY: The caller vouches for it.
    let mut input = unsafe { slice::from_raw_parts(data, size) }.to_vec();
    mutation::change(&mut input, SEEDS.get().unwrap(), rng);
    input.truncate(max_size);
    // SAFETY: There is room for `max_size` bytes, and `input` is a copy.
    unsafe { data.copy_from_nonoverlapping(input.as_ptr(), input.len()) };
    input.len()
}

/// Fuzzes `target` with libFuzzer's `options`, and ends the process.
pub(crate) fn run(options: &str, seeds: Vec<Vec<u8>>, target: Target<'_>) {
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(format!("seeds/{number}"), seed).unwrap();
    }
    SEEDS.set(seeds).expect("a process runs one target");
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().unwrap();
        FAILURE.set(Failure {
            place: format!("{}-{}", place.file(), place.line()).replace(['/', '.'], "-"),
            message: format!("{panic}\n"),
        });
    }));
    SigSet::from(Signal::SIGALRM).thread_unblock().unwrap();

    let words = ["libFuzzer"].into_iter().chain(options.split(' '));
    let mut words = Vec::from_iter(words.map(|word| CString::new(word).unwrap().into_raw()));
    let mut argc = words.len() as c_int;
    let mut argv = words.as_mut_ptr();
    // SAFETY: Only the lifetime changes, and the reference is taken back below.
    let target = unsafe { std::mem::transmute::<Target<'_>, Target<'static>>(target) };
    TARGET.set(Some(target));
    // SAFETY: `argv` has `argc` strings, and libFuzzer gives `test_one` what that asks for.
    let status = unsafe { LLVMFuzzerRunDriver(&mut argc, &mut argv, test_one) };
    TARGET.set(None);
    std::process::exit(status);
}
