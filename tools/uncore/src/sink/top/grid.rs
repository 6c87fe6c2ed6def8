// SPDX-License-Identifier: GPL-2.0

//! Cells in columns, under a rule with a heading.

use crate::sink::blocks::padding;
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

/// Returns as much of `text` as fits in `width`.
pub fn clip(text: &str, width: usize) -> &str {
    if text.len() <= width || text.width() <= width {
        return text;
    }
    text.unicode_truncate(width).0
}

/// Returns a rule with as many of the first parts of `heading` as fit.
pub fn rule(heading: &[String], width: usize) -> String {
    let (mut line, mut left) = (String::new(), width);
    for part in heading {
        let Some(rest) = left.checked_sub(part.width() + 3) else {
            break;
        };
        line.extend(["─ ", part, " "]);
        left = rest;
    }
    line + &"─".repeat(left)
}

/// Returns how many columns of `least` characters fit in `width`.
pub fn most_columns(width: usize, least: usize) -> usize {
    ((width + 1) / (least + 1)).max(1)
}

pub struct Contents {
    pub heading: Vec<String>,
    pub cells: Vec<String>,
}

/// The columns are filled downwards. Its height is known without its text, so trying a number of
/// columns is cheap.
pub struct Grid<'a> {
    pub cells: usize,
    /// The least width of a cell.
    pub least: usize,
    /// It is given the width of a cell.
    pub write: Box<dyn Fn(usize) -> Contents + 'a>,
}

impl Grid<'_> {
    fn columns(&self, width: usize, most: usize) -> usize {
        most.min(most_columns(width, self.least))
    }

    /// Returns how many lines it takes in up to `most` columns.
    pub fn height(&self, width: usize, most: usize) -> usize {
        self.cells.div_ceil(self.columns(width, most)) + 1
    }

    pub fn lines(&self, width: usize, most: usize) -> Vec<String> {
        let cell_width = (width + 1) / self.columns(width, most) - 1;
        let Contents { heading, cells } = (self.write)(cell_width);
        let rows = self.height(width, most) - 1;
        let mut lines = vec![rule(&heading, width)];
        for row in 0..rows {
            let mut line = String::new();
            for (place, cell) in cells.iter().enumerate().skip(row).step_by(rows) {
                let cell = clip(cell, cell_width);
                line += cell;
                if place + rows < cells.len() {
                    line.extend([&padding(cell, cell_width), "│"]);
                }
            }
            lines.push(line);
        }
        lines
    }
}
