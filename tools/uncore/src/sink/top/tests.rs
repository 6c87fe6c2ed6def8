// SPDX-License-Identifier: GPL-2.0

//! The screen, drawn from synthetic samples.

use super::sections::prefixed;
use super::*;
use uncore_core::{catalogue, Counter, Domain, Measured, Measures, Scope};

const SECOND: Duration = Duration::from_secs(1);
const NANOSECONDS: u64 = 1_000_000_000;

/// A second of two sockets with 24 channels and 32 L3s. The `n`th channel reads `n` GB times `load`.
fn server(load: u64) -> Interval {
    let mut events = Vec::new();
    let mut add = |socket, scope: &Scope, quantity, count| {
        let measures = Measures::Quantity(catalogue::quantity(quantity).unwrap());
        let counter = Counter::new("", Domain::Node(socket, 0), scope.clone(), measures);
        let measured = Measured {
            count,
            enabled: NANOSECONDS,
            running: NANOSECONDS,
            gap: 0,
        };
        events.push((counter, measured));
    };
    for n in 0..24 {
        let socket = n / 12;
        let bytes = u64::from(n + 1) * load * 1_000_000_000;
        let scope = &channel(socket, n % 12);
        add(socket, scope, "read_bytes", bytes);
        add(socket, scope, "write_bytes", bytes / 2);
        add(socket, scope, "data_slots", 50);
        add(socket, scope, "memory_clocks", 100);
    }
    for n in 0..32 {
        let socket = n / 16;
        let scope = &cache(n);
        add(socket, scope, "l3_accesses", 100_000_000);
        add(socket, scope, "l3_misses", u64::from(n + 1) * 1_000_000);
        add(socket, scope, "latency_nanoseconds", 1050);
        add(socket, scope, "latency_requests", 10);
    }
    Interval::new(SECOND, SECOND, events)
}

fn channel(socket: u32, number: u32) -> Scope {
    Scope::socket(socket).numbered(Label::CHANNEL, number)
}

fn cache(number: u32) -> Scope {
    Scope::socket(number / 16).numbered(Label::L3, number)
}

fn with(mut sample: Interval, scope: Scope, change: impl Fn(&mut Measured)) -> Interval {
    let events = sample.counters.iter().zip(&mut sample.measured);
    let events = events.filter(|(counter, _)| counter.scope == scope);
    for (_, measured) in events {
        change(measured);
    }
    sample
}

fn view(samples: &[Interval]) -> View {
    let mut view = View::new(&Selection::default(), &[], SECOND);
    for sample in samples {
        view.update(sample, None);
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
fn a_large_server_with_uneven_channels_fits_80_by_24() {
    let screen = view(&[server(0), server(2), server(1)]).lines(80, 24);
    assert!(cell(&screen, "socket1").starts_with("333.0 GB/s 25.0% 222.0 GB/s 111.0 GB/s"));
    assert!(cell(&screen, "socket1").ends_with("105.0 ns _█▄"));
    assert_eq!(cell(&screen, "1.11"), "███▒▒ 36.0 GB/s");
    assert_eq!(cell(&screen, "31"), "32% 32M 105");
    assert!(screen[23].starts_with("- not measured"), "{screen:#?}");
}

#[test]
fn only_the_channels_of_an_even_socket_are_folded() {
    let mut sample = server(1);
    for number in 0..12 {
        sample = with(sample, channel(0, number), |measured| {
            measured.count = 1_000_000_000 + u64::from(number) * 10_000_000;
        });
    }
    let has_channel = |screen: &[String], name| screen.iter().any(|line| line.starts_with(name));
    let mut even = view(&[sample.clone()]);
    let screen = even.lines(80, 24);
    assert!(screen
        .concat()
        .contains("─ Channels ─ socket0: 12 even ─ █"));
    assert!(!has_channel(&screen, "0.0 ") && has_channel(&screen, "1.0 "));
    even.toggle_channels();
    assert!(has_channel(&even.lines(80, 24), "0.0 "));

    let idle = with(sample.clone(), channel(0, 3), |measured| measured.count = 0);
    let cut = with(sample, channel(0, 3), |measured| measured.gap = 1000);
    for sample in [idle, cut] {
        assert!(has_channel(&view(&[sample]).lines(80, 24), "0.0 "));
    }
    let quiet = view(&[server(0)]).lines(80, 24).concat();
    assert!(quiet.contains("socket0: quiet ─ socket1: quiet"), "{quiet}");
}

#[test]
fn what_was_not_measured_is_never_zero() {
    let sample = with(server(1), channel(0, 0), |measured| measured.running = 0);
    let sample = with(sample, channel(0, 1), |measured| measured.count = 0);
    let sample = with(sample, cache(5), |measured| measured.running = 0);
    let screen = view(&[sample]).lines(80, 24);
    assert_eq!(cell(&screen, "0.0"), "-");
    assert_eq!(cell(&screen, "0.1"), "0 B/s");
    assert_eq!(cell(&screen, "5"), "- - -");
    assert_eq!(cell(&screen, "socket0"), "- - - - - -");
}

#[test]
fn scaled_values_and_gaps_are_marked() {
    let sample = with(server(1), channel(0, 0), |measured| measured.running /= 2);
    let sample = with(sample, cache(5), |measured| measured.running /= 2);
    let sample = with(sample, channel(1, 0), |measured| {
        *measured = Measured::nothing(SECOND);
    });
    let screen = view(&[server(1), sample]).lines(80, 24);
    assert_eq!(cell(&screen, "0.0"), "█ 3.0 GB/s*");
    assert_eq!(cell(&screen, "5"), "6%* 12M* 105*");
    assert_eq!(cell(&screen, "1.0"), "-!");
    assert_eq!(cell(&screen, "socket1"), "-! -! -! -! 105.0 ns █!");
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
                let screen = view.lines(width, height);
                assert_eq!(screen.len(), height);
                assert!(screen.iter().all(|line| line.width() <= width));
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
fn a_metric_that_is_chosen_shows_for_each_scope() {
    let metrics = [
        &metrics::MEMORY_WRITE_BYTES,
        &metrics::MEMORY_BUS_UTILISATION,
    ];
    let mut view = View::new(&Selection::new(metrics.into(), Vec::new()), &[], SECOND);
    view.update(&server(1), None);
    let screen = view.lines(80, 40);
    assert_eq!(cell(&screen, "channel1.11"), "12.0 GB");
    assert!(screen.concat().contains("─ memory_bus_utilisation ─"));
    assert!(!screen.concat().contains("Channels"), "{screen:#?}");
}

#[test]
fn a_message_is_cut_by_its_width_and_cannot_drive_the_terminal() {
    let last_line = |message: &str| {
        let mut view = view(&[]);
        view.update(&server(1), Some(message.into()));
        view.lines(80, 24).remove(23)
    };
    assert_eq!(last_line("行列 cafe\u{301}"), "行列 cafe\u{301}");
    assert_eq!(last_line(&"行".repeat(41)), "行".repeat(40));
    assert_eq!(last_line("a\x1b[2J\n"), r"a\u{1b}[2J\n");
}

#[test]
fn a_replay_shows_how_it_stands_and_forgets_what_it_rewinds() {
    let mut view = view(&[server(0), server(2), server(1)]);
    view.forget(2);
    view.update(&server(1), Some("marker: here".into()));
    view.state = State::Paused;
    let screen = view.lines(80, 24);
    assert!(screen[0].contains("paused") && screen[0].contains("←→ seek"));
    assert!(cell(&screen, "socket1").ends_with(" _█"), "{screen:#?}");
    assert_eq!(cell(&screen, "marker:"), "here");
}
