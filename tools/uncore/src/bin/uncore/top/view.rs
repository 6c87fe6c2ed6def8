// SPDX-License-Identifier: GPL-2.0

//! What `uncore top` shows, as lines of text.

use crate::table;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;
use uncore::{rows, Metric, Per, Row, Sample, Scope, Selection};

const READ: &str = "memory_read_bandwidth";
const WRITE: &str = "memory_write_bandwidth";
const TOTAL: &str = "memory_bandwidth";
const BUS: &str = "memory_bus_utilisation";
const MISSES: &str = "l3_misses";
const MISS_RATIO: &str = "l3_miss_ratio";
const LATENCY: &str = "l3_miss_latency";

/// The sockets' columns: metric, heading, width, and the narrowest screen that has room for it.
const COLUMNS: [(&str, &str, usize, usize); 6] = [
    (READ, "read", 11, 66),
    (WRITE, "write", 11, 66),
    (TOTAL, "bandwidth", 11, 0),
    (BUS, "bus", 7, 40),
    (MISS_RATIO, "L3 miss", 8, 100),
    (LATENCY, "latency", 13, 100),
];

const LEAST_WIDTH: usize = 26;
const LEAST_HEIGHT: usize = 3;
const CHANNEL_WIDTH: usize = 26;
const CACHE_WIDTH: usize = 19;
/// Past this width, a further column is more use than longer bars.
const AMPLE_WIDTH: usize = 60;
/// More intervals than any screen has columns.
const HISTORY: usize = 1024;

/// Returns whether `metric` has a place on the screen.
pub fn shows(metric: &Metric) -> bool {
    metric.name == MISSES || COLUMNS.iter().any(|column| column.0 == metric.name)
}

/// One interval of a scope's bandwidth.
#[derive(Clone, Copy)]
enum Point {
    Rate(f64),
    Gap,
    NotMeasured,
}

impl Point {
    fn rate(&self) -> Option<f64> {
        match *self {
            Self::Rate(rate) => Some(rate),
            _ => None,
        }
    }
}

/// The latest figures, the history, and how far the user has scrolled.
#[derive(Default)]
pub struct View {
    interval: Duration,
    time: Duration,
    span: Duration,
    rows: BTreeMap<Scope, Vec<Row>>,
    /// Newest first.
    history: BTreeMap<Scope, VecDeque<Point>>,
    /// The highest bandwidth of any channel so far, which fills a bar.
    channel_peak: f64,
    notice: Option<String>,
    scrolled: usize,
}

impl View {
    pub fn new(interval: Duration) -> Self {
        Self {
            interval,
            ..Self::default()
        }
    }

    /// Takes in the next interval, and why any of it was not measured.
    pub fn update(&mut self, sample: &Sample, selection: &Selection, notice: Option<String>) {
        (self.time, self.span, self.notice) = (sample.time, sample.span, notice);
        self.rows.clear();
        for row in rows(sample, selection, &[Per::Channel, Per::L3]) {
            let rate = row.value.map(|value| value.as_f64());
            match row.scope {
                _ if row.metric != TOTAL => {}
                Scope::Channel(..) => {
                    self.channel_peak = self.channel_peak.max(rate.unwrap_or(0.0));
                }
                scope => {
                    let history = self.history.entry(scope).or_default();
                    history.push_front(match rate {
                        _ if row.gap => Point::Gap,
                        Some(rate) => Point::Rate(rate),
                        None => Point::NotMeasured,
                    });
                    history.truncate(HISTORY);
                }
            }
            self.rows.entry(row.scope).or_default().push(row);
        }
    }

    pub fn scroll(&mut self, lines: isize) {
        self.scrolled = self.scrolled.saturating_add_signed(lines);
    }

    /// Returns exactly `height` lines, none of them wider than `width`.
    pub fn render(&mut self, width: usize, height: usize) -> Vec<String> {
        let mut lines = if width < LEAST_WIDTH || height < LEAST_HEIGHT {
            // A clipped number would be a wrong one.
            vec![format!("Needs {LEAST_WIDTH}x{LEAST_HEIGHT}")]
        } else {
            self.screen(width, height)
        };
        lines.resize(height, String::new());
        lines.iter().map(|line| clip(line, width)).collect()
    }

    fn screen(&mut self, width: usize, height: usize) -> Vec<String> {
        let room = height - 2;
        let body = self.body(width, room);
        let hidden = body.len().saturating_sub(room);
        self.scrolled = self.scrolled.min(hidden);

        let mut lines = vec![self.title(width)];
        lines.extend(body.into_iter().skip(self.scrolled).take(room));
        lines.resize(height - 1, String::new());
        let more = (hidden > 0).then(|| format!("↑↓ {hidden} more"));
        let key = "- not measured   * scaled up   ! has a gap";
        let message = self.notice.as_deref().unwrap_or(key);
        lines.push(more.map_or(message.into(), |more| format!("{more}   {message}")));
        lines
    }

    fn title(&self, width: usize) -> String {
        const QUIT: &str = " q quits";
        let time = self.time.as_secs_f64();
        let room = width - QUIT.len();
        let title = format!("uncore top   {time:.1} s   every {:?}", self.interval);
        let title = if title.len() > room {
            "uncore top"
        } else {
            &title
        };
        format!("{title:room$}{QUIT}")
    }

    /// Uses as few columns, and so as long bars, as let everything fit in `room` lines.
    fn body(&self, width: usize, room: usize) -> Vec<String> {
        if self.rows.is_empty() {
            return vec!["Counting...".into()];
        }
        let sockets = self.sockets(width);
        let mut body = Vec::new();
        for columns in (width / AMPLE_WIDTH).max(1)..=most_columns(width, CACHE_WIDTH) {
            let parts = [
                sockets.clone(),
                self.channels(width, columns),
                self.caches(width, columns),
            ];
            let parts: Vec<_> = parts.into_iter().filter(|p| !p.is_empty()).collect();
            let spaced = parts.join(&String::new());
            body = if spaced.len() <= room {
                spaced
            } else {
                parts.concat()
            };
            if body.len() <= room {
                break;
            }
        }
        body
    }

    fn row(&self, scope: Scope, metric: &str) -> Option<&Row> {
        let rows = self.rows.get(&scope)?;
        rows.iter().find(|row| row.metric == metric)
    }

    fn number(&self, scope: Scope, metric: &str) -> Option<f64> {
        Some(self.row(scope, metric)?.value?.as_f64())
    }

    fn has(&self, metric: &str) -> bool {
        self.row(Scope::System, metric).is_some()
    }

    /// Writes a value with its unit and its mark.
    fn full(&self, scope: Scope, metric: &str) -> String {
        let marked = |row| format!("{}{}", table::value(row), table::mark(row));
        self.row(scope, metric).map_or("- ".into(), marked)
    }

    /// Writes a value in four columns, and its mark.
    fn brief(&self, scope: Scope, metric: &str, write: impl Fn(f64) -> String) -> String {
        let text = self.number(scope, metric).map_or("-".into(), write);
        let mark = self.row(scope, metric).map_or(' ', table::mark);
        format!("{text:>4}{mark}")
    }

    fn sockets(&self, width: usize) -> Vec<String> {
        let columns = || COLUMNS.iter().filter(|c| self.has(c.0) && c.3 <= width);
        let mut heading = " ".repeat(8);
        heading.extend(columns().map(|(_, name, cell, _)| format!("{name:>0$} ", *cell)));
        let length = width.saturating_sub(heading.len() + 1);

        let points = |scope| self.history.get(&scope).into_iter().flatten().take(length);
        let highest = |scope| points(scope).filter_map(Point::rate).fold(0.0, f64::max);
        let sockets = || self.rows.keys().filter(|s| matches!(s, Scope::Socket(_)));
        let peak = sockets().map(|&socket| highest(socket)).fold(0.0, f64::max);
        if self.has(TOTAL) {
            let scaled = format!(" history, █ {}/s", table::bytes(peak));
            let fits = |text: &&str| text.chars().count() <= length + 1;
            let mut choices = [&*scaled, " history"]
                .into_iter()
                .skip((peak == 0.0).into());
            heading += choices.find(fits).unwrap_or_default();
        }

        let line = |&scope: &Scope| {
            let mut line = format!("{:8}", scope.to_string());
            line.extend(columns().map(|c| format!("{:>1$}", self.full(scope, c.0), c.2 + 1)));
            // The system's history would need a scale of its own.
            if scope != Scope::System {
                let newest_first: Vec<_> = points(scope).map(|&point| spark(point, peak)).collect();
                line.push(' ');
                line.extend(newest_first.iter().rev());
            }
            line
        };
        let scopes = [&Scope::System].into_iter().chain(sockets());
        [heading].into_iter().chain(scopes.map(line)).collect()
    }

    fn channels(&self, width: usize, columns: usize) -> Vec<String> {
        let channels = self.rows.keys().filter_map(|&scope| match scope {
            Scope::Channel(socket, channel) => Some((scope, format!("{socket}.{channel}"))),
            _ => None,
        });
        let (columns, cell_width) = divide(width, columns, CHANNEL_WIDTH);
        let with_bus = self.has(BUS) && cell_width >= CHANNEL_WIDTH + 10;
        let cells = channels.map(|(scope, name)| {
            let mut figures = format!("{:>12}", self.full(scope, TOTAL));
            if with_bus {
                figures += &format!(" {}", self.brief(scope, BUS, percent));
            }
            let name = format!("{name:4} ");
            let length = cell_width.saturating_sub(name.len() + figures.len());
            let total = self.number(scope, TOTAL).unwrap_or(0.0);
            let written = self.number(scope, WRITE).unwrap_or(0.0);
            name + &bar(total, written, self.channel_peak, length) + &figures
        });

        let mut heading = vec!["Channels".to_string()];
        heading.extend(self.has(READ).then(|| "█ read ▒ write".into()));
        if self.channel_peak > 0.0 {
            heading.push(format!("full bar {}/s", table::bytes(self.channel_peak)));
        }
        heading.extend(with_bus.then(|| "% of bus".into()));
        grid(&heading, cells.collect(), columns, width)
    }

    fn caches(&self, width: usize, columns: usize) -> Vec<String> {
        let caches = self.rows.keys().filter_map(|&scope| match scope {
            Scope::L3(number) => Some((scope, number)),
            _ => None,
        });
        let caches: BTreeSet<_> = caches.collect();
        let digits = caches.last().map_or(0, |last| last.1.to_string().len());
        let digits = digits.max(2);
        let least = CACHE_WIDTH + digits - 2;
        let (columns, cell_width) = divide(width, columns, least);
        let with_bar = cell_width >= least + 6;

        let per_second = |misses| prefixed(misses / self.span.as_secs_f64());
        let cells = caches.iter().map(|&(scope, number)| {
            let mut cell = format!("{number:<digits$} ");
            if with_bar {
                let ratio = self.number(scope, MISS_RATIO).unwrap_or(0.0);
                cell += &(bar(ratio, 0.0, 1.0, cell_width - least - 1) + " ");
            }
            cell += &self.brief(scope, MISS_RATIO, percent);
            cell += &format!(" {}", self.brief(scope, MISSES, per_second));
            cell += &self.brief(scope, LATENCY, prefixed);
            format!("{cell:cell_width$}")
        });

        let latency = self.row(Scope::System, LATENCY);
        let mut heading = vec!["L3".to_string(), "miss ratio".into(), "misses/s".into()];
        heading.extend(latency.map(|row| format!("latency in {}", row.unit)));
        grid(&heading, cells.collect(), columns, width)
    }
}

fn clip(line: &str, width: usize) -> String {
    match line.chars().count() {
        length if length <= width => line.into(),
        _ => {
            let kept = line.chars().take(width.saturating_sub(1));
            kept.chain(['…']).take(width).collect()
        }
    }
}

fn most_columns(width: usize, least: usize) -> usize {
    ((width + 1) / (least + 1)).max(1)
}

/// Returns up to `columns` columns of at least `least` characters, and how wide each is.
fn divide(width: usize, columns: usize, least: usize) -> (usize, usize) {
    let columns = columns.min(most_columns(width, least));
    (columns, (width + 1) / columns - 1)
}

/// Fills columns downwards, under a rule with as much of `heading` as fits.
fn grid(heading: &[String], cells: Vec<String>, columns: usize, width: usize) -> Vec<String> {
    if cells.is_empty() {
        return Vec::new();
    }
    let mut rule = String::new();
    for part in heading {
        let longer = format!("{rule}─ {part} ");
        if longer.chars().count() > width {
            break;
        }
        rule = longer;
    }
    let height = cells.len().div_ceil(columns);
    let line = |row| {
        let across: Vec<_> = cells.iter().skip(row).step_by(height).cloned().collect();
        across.join("│")
    };
    let rule = format!("{rule:─<width$}");
    [rule].into_iter().chain((0..height).map(line)).collect()
}

/// Draws `total` out of `full`, the last `shaded` of it in a lighter tone.
fn bar(total: f64, shaded: f64, full: f64, length: usize) -> String {
    // Nothing out of nothing is NaN, which converts to 0.
    let cells = |amount: f64| ((amount / full * length as f64).round() as usize).min(length);
    let solid = cells(total - shaded);
    let drawn = "█".repeat(solid) + &"▒".repeat(cells(total).saturating_sub(solid));
    format!("{drawn:length$}")
}

fn spark(point: Point, peak: f64) -> char {
    const LEVELS: [char; 9] = ['_', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    match point {
        Point::Rate(rate) => LEVELS[((rate / peak * 8.0).ceil() as usize).min(8)],
        Point::Gap => '!',
        Point::NotMeasured => '-',
    }
}

fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}

/// Writes a number in at most four characters: `105`, `1.2k`, `340M`.
pub fn prefixed(mut number: f64) -> String {
    let mut prefixes = ["k", "M", "G", "T", "P", "E"].into_iter();
    let mut prefix = "";
    while let Some(next) = prefixes.next().filter(|_| number >= 999.5) {
        (number, prefix) = (number / 1000.0, next);
    }
    let decimals = usize::from(number > 0.0 && number < 9.95);
    format!("{number:.decimals$}{prefix}")
}
