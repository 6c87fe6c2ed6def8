// SPDX-License-Identifier: GPL-2.0

//! A map by lane number that is as quick as an array until a domain goes offline.

/// Sorted by lane. Lanes are numbered from 0, so each is usually at its own number.
#[derive(Default)]
pub struct LaneMap<T>(Vec<(u32, T)>);

impl<T> LaneMap<T> {
    fn search(&self, lane: u32) -> Result<usize, usize> {
        self.0.binary_search_by_key(&lane, |(other, _)| *other)
    }

    #[inline]
    pub fn get_mut(&mut self, lane: u32) -> Option<&mut T> {
        let index = match self.0.get(lane as usize) {
            Some((other, _)) if *other == lane => lane as usize,
            _ => self.search(lane).ok()?,
        };
        Some(&mut self.0[index].1)
    }

    /// Returns what `value` replaces.
    pub fn insert(&mut self, lane: u32, value: T) -> Option<T> {
        match self.search(lane) {
            Ok(index) => return Some(std::mem::replace(&mut self.0[index].1, value)),
            Err(index) => self.0.insert(index, (lane, value)),
        }
        None
    }

    pub fn retain(&mut self, keep: impl Fn(u32, &T) -> bool) {
        self.0.retain(|(lane, value)| keep(*lane, value));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, value)| value)
    }
}
