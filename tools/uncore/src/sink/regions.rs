// SPDX-License-Identifier: GPL-2.0

//! The regions of a recording, for people.

use super::blocks::Block;
use super::table::{self, printable};
use super::work;
use uncore_core::analysis::{Region, Regions, Row};
use uncore_core::catalogue::{metrics, CountedFor, Metric, METRICS};
use uncore_core::source::LossCause;
use uncore_core::Selection;

/// How many regions get a note of one kind each.
const MOST_NOTES: usize = 10;

/// Says what was lost of a user's marks, and how to avoid it.
fn describe_loss(user: Option<u32>, cause: Option<LossCause>, count: u64) -> String {
    let whose = user.map_or("the recording user".into(), |user| format!("uid {user}"));
    match cause {
        Some(LossCause::Overwritten) => format!(
            "{count} marks were lost, so any region of {whose} can be wrong; mark fewer calls, and \
             do not hold the recorder up"
        ),
        Some(LossCause::Lapsed) => format!(
            "the recorder was held up for over 10 s, so the programs of {whose} stopped marking \
             for a time, and any of their regions can be wrong"
        ),
        Some(LossCause::Removed) => format!(
            "the marks of a program of {whose} are missing, because its shared file was removed, \
             as at a logout, and could not be opened; record as root, or start the program again"
        ),
        Some(LossCause::TooManyFiles) => format!(
            "marks of {whose} are missing, because there were too many shared files; name a new \
             directory in UNCORE_REGIONS, for the program and for the recording"
        ),
        Some(LossCause::NameTaken) => format!(
            "another user had taken the name of the shared file of {whose}, so a program that was \
             built with the first uncore_region.h or crate may have made no marks; build it again"
        ),
        _ => format!(
            "{count} marks were lost, so any region can be wrong; mark fewer calls, use a shorter \
             -I, and do not hold the recorder up"
        ),
    }
}

/// Returns a sentence for each reason to doubt some of `regions`.
pub fn notes(regions: &Regions) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note_each = |is_meant: &dyn Fn(&Region) -> bool, text: &str| {
        let mut meant = regions
            .regions
            .iter()
            .filter(|(_, region)| is_meant(region));
        let first = meant.by_ref().take(MOST_NOTES);
        notes.extend(first.map(|(name, _)| format!("'{}' {text}", printable(name))));
        if let more @ 1.. = meant.count() {
            notes.push(format!("the same holds for {more} more regions"));
        }
    };
    note_each(
        &Region::is_further,
        "adds up the regions that began after the report had run out of room for names; use fewer \
         names, or choose a part with --from",
    );
    note_each(
        &Region::is_too_short,
        "is too short for the period: its calls last under ten intervals. Use a shorter -I, or \
         mark the loop around it",
    );
    // A lost mark leaves a call without an end too, and has its own note.
    note_each(
        &|region| region.is_partial() && !regions.may_lack_marks(region),
        "has a call that began or ended outside this recording, or that its program never ended",
    );
    let losses = regions.losses();
    notes.extend(losses.map(|(user, cause, count)| describe_loss(user, cause, count)));
    if notes.is_empty() && regions.regions.is_empty() {
        notes.push(
            "no region began or ended here; mark some with 'uncore region NAME -- COMMAND'".into(),
        );
    }
    notes
}

/// Returns the machine's rows for each region, and then the command's own.
pub fn rows(regions: &Regions, selection: &Selection) -> Vec<Row> {
    [regions.rows(selection), regions.command_rows()].concat()
}

/// Returns the metrics of `rows` that the table has room for, from left to right.
pub fn columns(rows: &[Row]) -> Vec<&'static Metric> {
    let mut columns = Vec::from_iter(METRICS);
    columns.retain(|metric| {
        metric.region_column.is_some() || metric.is_counted_for(CountedFor::Regions)
    });
    columns.retain(|metric| table::find(rows, metric).is_some());
    columns.sort_by_key(|metric| metric.region_column.map_or(u8::MAX, |column| column.rank));
    columns
}

/// Returns the heading of a column.
pub fn heading(metric: &Metric) -> String {
    let heading = metric
        .region_column
        .map_or(metric.heading, |column| column.heading);
    format!("{heading} ")
}

fn table_of(regions: &Regions, rows: &[Row], began: u64) -> Block {
    let columns = columns(rows);
    let mut headings = vec!["Regions".to_string()];
    headings.extend(columns.iter().map(|metric| heading(metric)));

    let microseconds = |time: u64| time.saturating_sub(began) / 1000;
    let mut lines = vec![headings];
    let mut spans = Vec::new();
    let rows_of_each = rows.chunk_by(|a, b| a.scope == b.scope);
    for ((name, region), own) in regions.regions.iter().zip(rows_of_each) {
        let mut line = vec![printable(name)];
        line.extend(
            columns
                .iter()
                .map(|metric| table::cell(table::find(own, metric))),
        );
        lines.push(line);
        spans.push(
            region
                .extent()
                .map(|extent| [extent.start, extent.end].map(microseconds)),
        );
    }
    Block::Table { lines, spans }
}

/// Returns a table of what the command itself read and did in regions, from its `rows`.
pub fn own_figures(mut rows: Vec<Row>) -> Vec<Block> {
    let reads = &metrics::MEMORY_READ_BYTES;
    rows.retain(|row| row.is(reads) || work::is_shown(row));
    if rows.is_empty() {
        return Vec::new();
    }
    let name = |row: &Row| row.scope.to_string();
    let own = work::table("The command's own", &[reads], &rows, name);
    [vec![own], table::key(&rows)].concat()
}

/// Returns a table of `regions`, and the notes on them. Times count from `began`.
pub fn section(regions: &Regions, selection: &Selection, began: u64) -> Vec<Block> {
    let rows = regions.rows(selection);
    let mut blocks = Vec::new();
    if !rows.is_empty() {
        blocks.push(table_of(regions, &rows, began));
    }
    blocks.extend(own_figures(regions.command_rows()));
    for note in notes(regions) {
        blocks.push(Block::Line(format!("Note: {note}.")));
    }
    blocks
}
