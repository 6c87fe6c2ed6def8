// SPDX-License-Identifier: GPL-2.0

//! Folding the output of `perf script -F comm,period,ip,sym,dso` into a tree of calls.

use anyhow::{ensure, Result};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::take;
use uncore_core::text::{from_bytes, printable};

const UNKNOWN: &str = "[unknown]";
/// It is too long to be the name of a process.
const UNTRACED: &str = "[untraced traffic]";
/// What perf shows for the process of a sample that has none.
const NO_PROCESS: &str = ":-1";
/// perf pads a period to this many columns.
const PERIOD_WIDTH: usize = 10;
/// The most bytes in the name of a process.
const COMM_LENGTH: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Process,
    User,
    Kernel,
    Untraced,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    /// Free of control characters.
    pub name: String,
    pub kind: Kind,
}

/// A function of one process.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    pub process: String,
    pub name: String,
}

#[derive(Default)]
pub struct Node {
    /// Includes the weight of the callees.
    pub weight: u128,
    pub callees: BTreeMap<Frame, Node>,
}

#[derive(Default)]
pub struct Profile {
    /// Its callees are the processes, and the traffic that is traced to none.
    pub root: Node,
    pub samples: u64,
    pub lost: u64,
    /// The weight of the samples that ended in each function.
    own: BTreeMap<Function, u128>,
}

impl Profile {
    /// Returns each function with its own weight, the heaviest first.
    pub fn heaviest(&self) -> Vec<(&Function, u128)> {
        let mut rows: Vec<_> = self
            .own
            .iter()
            .map(|(function, &weight)| (function, weight))
            .collect();
        rows.sort_by_key(|&(_, weight)| Reverse(weight));
        rows
    }

    fn add_own(&mut self, process: &str, name: &str, weight: u128) {
        let function = Function {
            process: process.into(),
            name: name.into(),
        };
        *self.own.entry(function).or_default() += weight;
    }

    /// Adds traffic that no code is known to have caused.
    pub fn add_untraced(&mut self, weight: u128) {
        if weight == 0 {
            return;
        }
        let frame = Frame {
            name: UNTRACED.into(),
            kind: Kind::Untraced,
        };
        self.add_own("", UNTRACED, weight);
        self.root.callees.entry(frame).or_default().weight += weight;
        self.root.weight += weight;
    }

    /// Makes all traffic untraced, for samples that say nothing about its cause.
    pub fn forget_stacks(&mut self) {
        let Self { root, lost, .. } = take(self);
        self.lost = lost;
        self.add_untraced(root.weight);
    }

    fn add(&mut self, sample: Sample, unit: u64) {
        let weight = u128::from(sample.period) * u128::from(unit);
        if sample.is_untraced() {
            return self.add_untraced(weight);
        }
        self.samples += 1;
        if weight == 0 {
            return;
        }
        let leaf = sample.frames.first().map_or(UNKNOWN, |frame| &frame.name);
        self.add_own(&sample.process, leaf, weight);
        let process = Frame {
            name: sample.process,
            kind: Kind::Process,
        };
        let mut node = &mut self.root;
        node.weight += weight;
        for frame in [process].into_iter().chain(sample.frames.into_iter().rev()) {
            node = node.callees.entry(frame).or_default();
            node.weight += weight;
        }
    }
}

struct Sample {
    process: String,
    period: u64,
    /// The innermost first.
    frames: Vec<Frame>,
}

impl Sample {
    /// Returns whether the module wrote it for untraced traffic. A task that is exiting has no id
    /// either, but has callers. The frame's name is no test, since kernel symbols can be hidden.
    fn is_untraced(&self) -> bool {
        self.process == NO_PROCESS
            && matches!(&self.frames[..], [only] if only.kind == Kind::Kernel)
    }
}

/// Parses `COMM PERIOD `.
fn heading(line: &str) -> Option<Sample> {
    let line = line.strip_suffix(' ')?;
    let (_, digits) = line.rsplit_once(' ')?;
    let process = line.strip_suffix(&format!(" {digits:>PERIOD_WIDTH$}"))?;
    Some(Sample {
        process: printable(process),
        period: digits.parse().ok()?,
        frames: Vec::new(),
    })
}

/// Splits `SYMBOL (OBJECT)`, where either may hold brackets and spaces.
fn symbol_and_object(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_suffix(')')?;
    let start = text.find(" (/").or_else(|| text.rfind(" ("))?;
    Some((&text[..start], &text[start + 2..]))
}

/// Parses `ADDRESS SYMBOL (OBJECT)`.
fn frame(line: &str) -> Option<Frame> {
    let (address, rest) = line.strip_prefix('\t')?.trim_start().split_once(' ')?;
    let is_kernel = u64::from_str_radix(address, 16).ok()? >> 63 == 1;
    let name = match symbol_and_object(rest).unwrap_or((rest, UNKNOWN)) {
        (UNKNOWN, object) if object.starts_with('[') => object.into(),
        (UNKNOWN, object) => format!("[{}]", object.rsplit('/').next()?),
        (symbol, _) => symbol.into(),
    };
    Some(Frame {
        name: printable(&name),
        kind: if is_kernel { Kind::Kernel } else { Kind::User },
    })
}

/// Takes perf's output a line at a time, so that memory grows only with distinct stacks.
pub struct Folder {
    /// The weight of a period of 1.
    unit: u64,
    profile: Profile,
    sample: Option<Sample>,
    /// The start of a heading whose process has a line break in its name.
    pending: Vec<u8>,
}

impl Folder {
    pub fn new(unit: u64) -> Self {
        Self {
            unit,
            profile: Profile::default(),
            sample: None,
            pending: Vec::new(),
        }
    }

    pub fn line(&mut self, line: &[u8]) -> Result<()> {
        if let Some(mut sample) = self.sample.take() {
            if line.is_empty() {
                self.profile.add(sample, self.unit);
            } else {
                // A line that is no frame is the rest of a name with a line break.
                sample.frames.extend(frame(&from_bytes(line)));
                self.sample = Some(sample);
            }
            return Ok(());
        }
        let mut bytes = take(&mut self.pending);
        bytes.extend(line);
        let line = from_bytes(&bytes);
        let lost = line.rsplit_once("PERF_RECORD_LOST lost ");
        if let Some(lost) = lost.and_then(|(_, count)| count.parse::<u64>().ok()) {
            self.profile.lost = self.profile.lost.saturating_add(lost);
        } else if let Some(sample) = heading(&line) {
            self.sample = Some(sample);
        } else {
            ensure!(
                bytes.trim_ascii_start().len() < COMM_LENGTH,
                "cannot understand this line from perf script: {line:?}"
            );
            bytes.push(b'\n');
            self.pending = bytes;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Profile> {
        ensure!(self.sample.is_none(), "perf script stopped within a sample");
        Ok(self.profile)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// perf 7.3's format, with made-up weights and awkward names.
    pub const SCRIPT: &str = include_str!("../../tests/fixtures/perf-script.txt");

    pub fn fold(text: impl AsRef<[u8]>) -> Profile {
        let mut folder = Folder::new(1);
        for line in text.as_ref().split_inclusive(|&byte| byte == b'\n') {
            folder.line(&line[..line.len() - 1]).unwrap();
        }
        folder.finish().unwrap()
    }

    fn heaviest(profile: &Profile) -> Vec<(u128, &str, &str)> {
        let rows = profile.heaviest().into_iter();
        rows.map(|(function, weight)| (weight, &*function.process, &*function.name))
            .collect()
    }

    #[test]
    fn own_weight_goes_to_the_innermost_frame_whatever_the_names() {
        let profile = fold(SCRIPT);
        assert_eq!(
            heaviest(&profile),
            [
                (12_000_000_000, "my dd 2", "read_zero"),
                (
                    4_000_000_000,
                    "<b>&\\u{1b}",
                    "f<void (int)>::operator()(a&) const"
                ),
                (3_000_000_000, "my dd 2", "[libc.so.6]"),
                (999_999_936, "two\\nlines", "[a (b) (deleted)]"),
                (64, "swapper", "[unknown]"),
            ]
        );
        assert_eq!((profile.samples, profile.lost), (6, 12));
        assert_eq!(profile.root.weight, 20_000_000_000);
    }

    #[test]
    fn callers_hold_the_weight_of_their_callees() {
        let profile = fold(SCRIPT);
        let mut node = &profile.root;
        for (name, kind, weight) in [
            ("my dd 2", Kind::Process, 15_000_000_000),
            ("[libc.so.6]", Kind::User, 15_000_000_000),
            ("vfs_read", Kind::Kernel, 12_000_000_000),
            ("read_zero", Kind::Kernel, 12_000_000_000),
        ] {
            node = &node.callees[&Frame {
                name: name.into(),
                kind,
            }];
            assert_eq!(node.weight, weight, "{name}");
        }
    }

    #[test]
    fn names_are_safe_to_show_and_stay_apart() {
        let script = b"a\xff          3 \n\t1 f\xe2\x80\xae (/x)\n\n\
                       a\xfe          2 \n\t1 [unknown] (/\xff)\n\n\
                       \xff\xff\xff\xff\n          1 \n\t1 f (/x)\n\n";
        assert_eq!(
            heaviest(&fold(script)),
            [
                (3, r"a\x{ff}", r"f\u{202e}"),
                (2, r"a\x{fe}", r"[\x{ff}]"),
                (1, r"\x{ff}\x{ff}\x{ff}\x{ff}\n", "f"),
            ]
        );
    }

    #[test]
    fn untraced_samples_make_one_frame_beside_the_processes() {
        let script = ":-1        100 \n\tffffffffc0001000 untraced_traffic ([amd_uncore_rs])\n\n\
                      :-1         20 \n\tffffffffc0001000 [unknown] ([unknown])\n\n\
                      :-1          3 \n\tffffffff81000001 f ([k])\n\tffffffff81000002 do_exit ([k])\n\n";
        let mut profile = fold(script);
        assert_eq!(heaviest(&profile), [(120, "", UNTRACED), (3, ":-1", "f")]);
        assert_eq!((profile.root.weight, profile.samples), (123, 1));
        profile.forget_stacks();
        assert_eq!(heaviest(&profile), [(123, "", UNTRACED)]);
    }

    #[test]
    fn another_format_or_a_cut_sample_is_an_error() {
        let mut folder = Folder::new(1);
        assert!(folder.line(b"dd 123 [000] 1.5: cycles:").is_err());
        folder.line(b"dd         64 ").unwrap();
        assert!(folder.finish().is_err());
    }

    #[test]
    fn lost_samples_do_not_wrap() {
        let script = format!("a PERF_RECORD_LOST lost {}\n", u64::MAX);
        assert_eq!(fold(script.repeat(2)).lost, u64::MAX);
    }

    #[test]
    fn fuzz_perf_script() {
        fuzzing::run(2000, &[SCRIPT], |text| {
            let mut folder = Folder::new(64);
            let mut lines = text.split_inclusive(|&byte| byte == b'\n');
            let folded = lines.try_for_each(|line| folder.line(&line[..line.len() - 1]));
            let Ok(profile) = folded.and_then(|()| folder.finish()) else {
                return false;
            };
            assert_eq!(profile.own.values().sum::<u128>(), profile.root.weight);
            let mut nodes = vec![&profile.root];
            while let Some(node) = nodes.pop() {
                let callees = node.callees.values();
                assert!(callees.clone().map(|callee| callee.weight).sum::<u128>() <= node.weight);
                assert!(!node
                    .callees
                    .keys()
                    .any(|frame| frame.name.contains(char::is_control)));
                nodes.extend(callees);
            }
            true
        });
    }
}
