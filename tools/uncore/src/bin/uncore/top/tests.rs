// SPDX-License-Identifier: GPL-2.0

//! The screen, drawn from synthetic samples.

use super::terminal::{decode, Key};
use super::view::{prefixed, View};
use std::time::Duration;
use uncore::machine::Domain;
use uncore::plan::{Probe, Quantity, Quantity::*};
use uncore::sample::Measured;
use uncore::{Sample, Scope, Selection};

const SECOND: Duration = Duration::from_secs(1);
const NANOSECONDS: u64 = 1_000_000_000;

/// A second of two sockets with 24 channels and 32 L3s. The `n`th channel reads `n` GB times `load`.
fn server(load: u64) -> Sample {
    let mut sample = Sample {
        time: SECOND,
        span: SECOND,
        ..Sample::default()
    };
    let mut add = |socket, scope, quantity: Quantity, count| {
        let probe = Probe {
            pmu: String::new(),
            domain: Domain::Node(socket, 0),
            config: 0,
            quantity,
            factor: 1,
            scope,
        };
        let measured = Measured {
            count,
            enabled: NANOSECONDS,
            running: NANOSECONDS,
            gap: 0,
        };
        sample.events.insert(probe.into(), measured);
    };
    for n in 0..24 {
        let (socket, bytes) = (n / 12, u64::from(n + 1) * load * 1_000_000_000);
        let scope = Scope::Channel(socket, n % 12);
        add(socket, scope, ReadBytes, bytes);
        add(socket, scope, WriteBytes, bytes / 2);
        add(socket, scope, DataSlots, 50);
        add(socket, scope, MemoryClocks, 100);
    }
    for n in 0..32 {
        let (socket, scope) = (n / 16, Scope::L3(n));
        add(socket, scope, L3Accesses, 100_000_000);
        add(socket, scope, L3Misses, u64::from(n + 1) * 1_000_000);
        add(socket, scope, LatencyNanoseconds, 1050);
        add(socket, scope, LatencyRequests, 10);
    }
    sample
}

fn with(mut sample: Sample, scope: Scope, change: impl Fn(&mut Measured)) -> Sample {
    let events = sample.events.iter_mut();
    let events = events.filter(|(probe, _)| probe.scope == scope);
    events.for_each(|(_, measured)| change(measured));
    sample
}

fn view(samples: &[Sample]) -> View {
    let mut view = View::new(SECOND);
    for sample in samples {
        view.update(sample, &Selection::default(), None);
    }
    view
}

/// Returns the words of the cell or line whose first word is `name`.
fn cell(screen: &[String], name: &str) -> String {
    let cells = screen.iter().flat_map(|line| line.split('│'));
    let mut cells = cells.map(|cell| cell.split_whitespace().collect::<Vec<_>>());
    let found = cells.find(|words| words.first() == Some(&name));
    found.unwrap_or_else(|| panic!("no {name} in {screen:#?}"))[1..].join(" ")
}

#[test]
fn a_large_server_fits_80_by_24_as_the_manual_shows() {
    let screen = view(&[server(0), server(2), server(1)]).render(80, 24);
    let lines = screen
        .iter()
        .map(|line| format!("   {}\n", line.trim_end()));
    let example: String = lines.collect();
    let manual = include_str!("../../../../../../Documentation/top.rst");
    assert!(manual.contains(&example), "the manual lacks\n{example}");
}

#[test]
fn what_was_not_measured_is_never_zero() {
    let sample = with(server(1), Scope::Channel(0, 0), |m| m.running = 0);
    let sample = with(sample, Scope::Channel(0, 1), |m| m.count = 0);
    let sample = with(sample, Scope::L3(5), |m| m.running = 0);
    let screen = view(&[sample]).render(80, 24);
    assert_eq!(cell(&screen, "0.0"), "-");
    assert_eq!(cell(&screen, "0.1"), "0 B/s");
    assert_eq!(cell(&screen, "5"), "- - -");
    assert_eq!(cell(&screen, "socket0"), "- - - - -");
}

#[test]
fn scaled_values_and_gaps_are_marked() {
    let sample = with(server(1), Scope::Channel(0, 0), |m| m.running /= 2);
    let sample = with(sample, Scope::L3(5), |m| m.running /= 2);
    let sample = with(sample, Scope::Channel(1, 0), |m| {
        *m = Measured::nothing(SECOND);
    });
    let screen = view(&[server(1), sample]).render(80, 24);
    assert_eq!(cell(&screen, "0.0"), "█ 3.0 GB/s*");
    assert_eq!(cell(&screen, "5"), "6%* 12M* 105*");
    assert_eq!(cell(&screen, "1.0"), "-!");
    assert_eq!(cell(&screen, "socket1"), "-! -! -! -! █!");
}

#[test]
fn no_size_clips_a_figure_or_hides_one_from_scrolling() {
    let mut view = view(&[server(1)]);
    for width in [0, 1, 25, 26, 40, 53, 66, 80, 100, 400] {
        for height in [0_usize, 1, 2, 3, 10, 24, 100] {
            view.scroll(isize::MIN);
            let mut seen = Vec::new();
            let page = height.saturating_sub(2);
            for _ in 0..64_usize.checked_div(page).unwrap_or(0) + 1 {
                let screen = view.render(width, height);
                assert_eq!(screen.len(), height);
                assert!(screen.iter().all(|line| line.chars().count() <= width));
                seen.extend(screen.into_iter().take(height.saturating_sub(1)));
                view.scroll(page as isize);
            }
            if width >= 26 && height >= 3 {
                assert!(!seen.concat().contains('…'), "{width}x{height}");
                assert!(cell(&seen, "1.11").contains("36.0 GB/s"));
                assert!(cell(&seen, "31").ends_with("32% 32M 105"));
            }
        }
    }
}

#[test]
fn numbers_keep_to_four_characters() {
    let numbers = [0.0, 0.4, 9.96, 999.4, 999.6, 1.25e7, 9.9e9];
    let expected = ["0", "0.4", "10", "999", "1.0k", "12M", "9.9G"];
    assert_eq!(numbers.map(prefixed), expected);
}

#[test]
fn keys_are_decoded_and_others_ignored() {
    let keys = decode(b"x\x1b[A\x1bOB\x1bOQj\x03");
    let expected = [Key::Scroll(-1), Key::Scroll(1), Key::Scroll(1), Key::Quit];
    assert_eq!(keys, expected);
}
