//! The tables that a fragment's stages have made so far.

use std::collections::BTreeMap;

use crate::gpu::fragment::{Stage, Table};

/// By their stages' numbers.
#[derive(Default)]
pub struct Tables {
    /// Of a divided table, the part that is being read.
    pub made: BTreeMap<usize, Table>,
    /// Those that do not fit, each with its sources' rows. Whatever reads one makes it, a part of its keys at a time.
    pub divided: BTreeMap<usize, u64>,
}

impl Tables {
    pub fn made(&self, number: usize) -> &Table {
        &self.made[&number]
    }

    pub fn is_divided(&self, number: usize) -> bool {
        self.divided.contains_key(&number)
    }

    /// `None` if it is divided.
    pub fn whole(&self, number: usize) -> Option<&Table> {
        self.made.get(&number).filter(|_| !self.is_divided(number))
    }

    pub fn rows(&self, number: usize) -> u64 {
        self.whole(number).map_or_else(|| self.divided[&number], |table| table.count.into())
    }

    /// Frees those that no stage from `next` on can need.
    pub fn free_before(&mut self, next: usize, stages: &[Stage]) {
        let readers = Vec::from_iter(self.divided.keys().copied().chain(next..stages.len()));
        self.made.retain(|&number, _| readers.iter().any(|&at| stages[at].reads(number)));
    }
}
