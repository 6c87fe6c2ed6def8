// SPDX-License-Identifier: GPL-2.0

//! Which generation a part belongs to. Only event names depend on this; counting does not.
//!
//! The model ranges are those of Linux 7.3's `arch/x86/kernel/cpu/amd.c`.

use super::part::Part;

/// A processor generation whose events some source describes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    /// Family 15h, models 00h to 0Fh.
    Bulldozer,
    /// Family 16h.
    Jaguar,
    /// Zen and Zen+.
    Zen1,
    /// Zen 2.
    Zen2,
    /// Zen 3.
    Zen3,
    /// Zen 4.
    Zen4,
    /// Zen 5.
    Zen5,
    /// Zen 6.
    Zen6,
}

impl Part {
    /// Returns the generation, or `None` for Hygon and for models that nobody has listed.
    pub fn generation(&self) -> Option<Generation> {
        Some(match (self.family, self.model) {
            (0x15, 0x00..=0x0f) => Generation::Bulldozer,
            (0x16, _) => Generation::Jaguar,
            (0x17, 0x00..=0x2f | 0x50..=0x5f) => Generation::Zen1,
            (0x17, 0x30..=0x4f | 0x60..=0x7f | 0x90..=0x91 | 0xa0..=0xaf) => Generation::Zen2,
            (0x19, 0x00..=0x0f | 0x20..=0x5f) => Generation::Zen3,
            (0x19, 0x10..=0x1f | 0x60..=0xaf) => Generation::Zen4,
            (0x1a, 0x00..=0x2f | 0x40..=0x4f | 0x60..=0x7f | 0xd0..=0xd7) => Generation::Zen5,
            (0x1a, 0x50..=0x5f | 0x80..=0xaf | 0xc0..=0xcf | 0xd8..=0xef) => Generation::Zen6,
            _ => return None,
        })
    }

    /// Returns whether the part has the fabric of its generation's servers, which is the only one
    /// that the sources describe.
    pub fn has_server_fabric(&self) -> bool {
        matches!(
            (self.family, self.model),
            (0x15 | 0x16, _)
                | (0x17, 0x00..=0x0f | 0x30..=0x3f)
                | (0x19, 0x00..=0x1f | 0xa0..=0xaf)
                | (0x1a, 0x00..=0x1f)
        )
    }
}
