// SPDX-License-Identifier: GPL-2.0

//! The parts of a report, which can become text or the elements of a page.

use super::roofline::Chart;
use serde::Serialize;
use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthStr;

/// The columns that a short answer keeps within.
pub const WIDTH: usize = 80;

#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Block {
    Heading(String),
    Line(String),
    /// The sentence that answers the user's question.
    Verdict(String),
    /// Sentences that are wrapped, where a line is not.
    Paragraph(String),
    /// Names with their values.
    Facts(Vec<(&'static str, String)>),
    /// Lines whose spaces matter.
    Aligned(Vec<String>),
    Table {
        /// The first line has the headings.
        lines: Vec<Vec<String>>,
        /// The microseconds that each further line is about, if the lines are about times.
        spans: Vec<Option<[u64; 2]>>,
    },
    /// Only a page can show it.
    Roofline(Chart),
}

impl Block {
    pub fn table(lines: Vec<Vec<String>>) -> Self {
        let spans = Vec::new();
        Self::Table { lines, spans }
    }

    fn text(&self) -> String {
        match self {
            Self::Heading(line) | Self::Line(line) => format!("{line}\n"),
            Self::Verdict(text) | Self::Paragraph(text) => wrap(text) + "\n",
            Self::Facts(facts) => {
                let lines = facts
                    .iter()
                    .map(|(name, value)| format!("{name:10}{value}\n"));
                Vec::from_iter(lines).concat()
            }
            Self::Aligned(lines) => lines.join("\n") + "\n",
            Self::Table { lines, .. } => align(lines),
            Self::Roofline(_) => String::new(),
        }
    }
}

/// Wraps `text` at [`WIDTH`]. A figure keeps its unit, and options and paths stay whole.
pub fn wrap(text: &str) -> String {
    const NO_BREAK: &str = "\u{a0}";
    let mut joined = String::new();
    for word in text.split_inclusive(' ') {
        match word.strip_suffix(' ') {
            Some(figure) if figure.parse::<f64>().is_ok() => joined.extend([figure, NO_BREAK]),
            _ => joined += word,
        }
    }
    let options = Options::new(WIDTH)
        .subsequent_indent(if text.starts_with("- ") { "  " } else { "" })
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&joined, options).replace(NO_BREAK, " ")
}

/// Returns the spaces that bring `text` to `width`.
pub fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(text.width()))
}

/// Aligns cells in columns: the first to the left, the others to the right. A cell is as wide as a
/// terminal shows it.
pub fn align(lines: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let cells = lines.iter().filter_map(|line| line.get(column));
        cells.map(|cell| cell.width()).max().unwrap_or(0)
    };
    let widths = Vec::from_iter((0..lines.iter().map(Vec::len).max().unwrap_or(0)).map(width));
    let mut text = String::new();
    for line in lines {
        let cells = line.iter().enumerate().map(|(column, cell)| {
            let padding = padding(cell, widths[column]);
            match column {
                0 => format!("{cell}{padding}"),
                _ => format!("  {padding}{cell}"),
            }
        });
        text += cells.collect::<String>().trim_end();
        text.push('\n');
    }
    text
}

/// Returns whether `lines` are within [`WIDTH`] once they are aligned.
pub fn fits(lines: &[Vec<String>]) -> bool {
    align(lines).lines().all(|line| line.width() <= WIDTH)
}

/// Renders sections with an empty line between each two.
pub fn text(sections: &[Vec<Block>]) -> String {
    let section = |blocks: &Vec<Block>| blocks.iter().map(Block::text).collect::<String>();
    Vec::from_iter(sections.iter().map(section)).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_not_parted_from_its_unit() {
        let start = "x".repeat(WIDTH - 6);
        assert_eq!(
            wrap(&format!("{start} 216.0 MB")),
            format!("{start}\n216.0 MB")
        );
    }

    #[test]
    fn wide_and_combining_characters_keep_columns_in_line() {
        let lines = [["行列", "1"], ["cafe\u{301}", "2"], ["plain", "秒"]];
        let lines = lines.map(|line| Vec::from(line.map(String::from)));
        assert_eq!(align(&lines), "行列    1\ncafe\u{301}    2\nplain  秒\n");
    }
}
