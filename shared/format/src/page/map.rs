//! Where a column chunk's pages lie, and which rows they hold.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ids::{ByteRange, PageId};
use crate::rows::RowRanges;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageLocation {
    /// Header and body.
    pub bytes: ByteRange,
    /// How many rows start before this page.
    pub first_row: u64,
    /// Whether it begins with the rest of the row before that one, as a V1 list page may.
    pub continues: bool,
}

impl PageLocation {
    fn first_touched(&self) -> u64 {
        self.first_row.saturating_sub(self.continues.into())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageMap {
    pub dictionary: Option<ByteRange>,
    pub pages: Vec<PageLocation>,
    /// Rows in the row group.
    pub rows: u64,
    /// Whether the pages' rows are known. For a list without an index, only its levels can tell them.
    pub numbered: bool,
    /// Whether every page's header has been seen to use the dictionary.
    pub all_coded: bool,
}

impl PageMap {
    /// The map that an offset index gives for the chunk at `chunk`, or `None` if the two disagree in any way.
    pub fn from_offset_index(pages: Vec<PageLocation>, chunk: ByteRange, rows: u64) -> Option<Self> {
        let (first, last) = (pages.first()?, pages.last()?);
        let in_order = |pair: &[PageLocation]| {
            pair[0].bytes.end() == pair[1].bytes.offset && pair[0].first_row <= pair[1].first_row
        };
        let sound = first.first_row == 0
            && first.bytes.offset >= chunk.offset
            && last.first_row <= rows
            && last.bytes.end() == chunk.end()
            && pages.windows(2).all(in_order);
        if !sound {
            return None;
        }
        let before = ByteRange { offset: chunk.offset, length: first.bytes.offset - chunk.offset };
        Some(Self { dictionary: (before.length > 0).then_some(before), pages, rows, numbered: true, all_coded: false })
    }

    pub fn ids(&self) -> impl Iterator<Item = PageId> + use<> {
        (0..self.pages.len() as u32).map(PageId)
    }

    /// The rows that a page holds or, if the pages are not numbered, may hold.
    pub fn rows_of(&self, page: PageId) -> Range<u64> {
        if !self.numbered {
            return 0..self.rows;
        }
        let end = self.pages.get(page.index() + 1).map_or(self.rows, |next| next.first_row);
        self.pages[page.index()].first_touched()..end
    }

    /// The pages needed to decode these rows, in order.
    pub fn pages_holding(&self, rows: &RowRanges) -> Vec<PageId> {
        if !self.numbered {
            return if rows.is_empty() { Vec::new() } else { self.ids().collect() };
        }
        let span = rows.span();
        let first = self.pages.partition_point(|page| page.first_row <= span.start).saturating_sub(1);
        let end = self.pages.partition_point(|page| page.first_touched() < span.end);
        let candidates = (first as u32..end as u32).map(PageId);
        candidates.filter(|&page| !rows.overlapping(&self.rows_of(page)).is_empty()).collect()
    }

    /// Whether each page is known to hold whole rows.
    pub fn is_aligned(&self) -> bool {
        self.numbered && !self.pages.iter().any(|page| page.continues)
    }

    pub fn stored_bytes(&self, pages: &[PageId]) -> u64 {
        pages.iter().map(|page| self.pages[page.index()].bytes.length).sum()
    }
}
