//! Launchers for flows, and for what is done with their tables: indexing, folding, sorting and taking columns.

use std::sync::Arc;

use crate::Result;
use crate::abi::{
    ClearArgs, ColumnArgs, FlowArgs, FoldArgs, GroupTable, IndexArgs, JoinIndex, KeyedRows, Ptr, Slot, SortArgs,
};
use crate::runtime::device::QueryKernel;
use crate::runtime::lane::Lane;

/// For kernels whose threads each take many rows. It fills a large GPU a few times over.
pub const MAX_BLOCKS: usize = 1584;
/// As in `sort.cu`.
const MERGED: u64 = 8;

/// Enough for each thread to take about sixteen.
fn looping_blocks(items: usize) -> usize {
    Lane::blocks_for(items.div_ceil(16)).min(MAX_BLOCKS)
}

impl Lane {
    /// # Safety
    /// The arguments are those that the kernel was generated for, with scratch memory for this many blocks if it
    /// builds text.
    pub unsafe fn run_flow(&mut self, kernel: &Arc<QueryKernel>, blocks: usize, args: FlowArgs) {
        self.launched.push(kernel.clone());
        // SAFETY: the caller's promise.
        unsafe { self.launch(kernel.name, kernel.function, blocks, FlowArgs { status: self.status, ..args }) }
    }

    /// # Safety
    /// The memory has this many bytes, rounded up to 16.
    pub unsafe fn clear(&mut self, memory: Ptr, bytes: usize) -> Result<()> {
        let count = bytes.div_ceil(size_of::<Slot>());
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("clear_memory", looping_blocks(count), ClearArgs { memory, count: count as u64 }) }
    }

    /// The least and the greatest key, unless all are null.
    ///
    /// # Safety
    /// The table is as it says, and its first key is a signed word.
    pub unsafe fn measure_keys(&mut self, table: KeyedRows) -> Result<Option<[i64; 2]>> {
        let args = IndexArgs { table, answers: self.upload(&[0_u64; 2])?, ..IndexArgs::default() };
        // SAFETY: the caller's promise.
        let answers = unsafe {
            self.launch_fixed("measure_keys", looping_blocks(table.count as usize), args)?;
            self.download(&[(args.answers, 16)])?.remove(0)
        };
        let [least, greatest] = [!answers.typed::<i64>()[1], answers.typed()[0]].map(|number| number ^ i64::MIN);
        Ok((least <= greatest).then_some([least, greatest]))
    }

    /// Returns whether any chain has two rows.
    ///
    /// # Safety
    /// The table is as it says. The index has room for it and for all its keys' positions, and is cleared.
    pub unsafe fn index_rows(&mut self, table: KeyedRows, index: JoinIndex) -> Result<bool> {
        let args = IndexArgs { table, index, answers: self.upload(&[0_u64])? };
        // SAFETY: the caller's promise.
        unsafe {
            self.launch_fixed("index_rows", Self::blocks_for(table.count as usize).min(MAX_BLOCKS), args)?;
            Ok(self.download(&[(args.answers, 8)])?[0].typed::<u64>()[0] != 0)
        }
    }

    /// # Safety
    /// The table has this many groups, whose rows have a word for each of `folds`.
    pub unsafe fn fold_copies(&mut self, table: GroupTable, groups: u32, folds: &[u32]) -> Result<()> {
        let args = FoldArgs { table, folds: self.upload(folds)?, words: folds.len() as u64 };
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("fold_copies", groups.min(table.hot) as usize, args) }
    }

    /// Writes the first `kept` rows to `target`, in order.
    ///
    /// # Safety
    /// The table is as it says, and has that many. Both `entries` have a slot for each of its rows.
    pub unsafe fn sort_rows(&mut self, table: KeyedRows, entries: [Ptr; 2], target: Ptr, kept: u32) -> Result<()> {
        let mut args = SortArgs { table, from: entries[0], to: entries[1], target, length: 1, ..SortArgs::default() };
        let rows = u64::from(table.count);
        // SAFETY: the caller's promise.
        unsafe {
            self.launch_fixed("list_entries", Self::blocks_for(rows as usize), SortArgs { to: args.from, ..args })?;
            while args.length < rows {
                let threads = rows.div_ceil(MERGED.min(2 * args.length));
                self.launch_fixed("merge_runs", Self::blocks_for(threads as usize), args)?;
                args = SortArgs { from: args.to, to: args.from, length: 2 * args.length, ..args };
            }
            let blocks = Self::blocks_for(kept as usize * table.words as usize).min(MAX_BLOCKS);
            self.launch_fixed("gather_rows", blocks, SortArgs { length: kept.into(), ..args })
        }
    }

    /// # Safety
    /// The rows are as it says, and both arrays have an element for each.
    pub unsafe fn take_column(&mut self, args: ColumnArgs) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("take_column", Self::blocks_for(args.count as usize), args) }
    }

    /// Appends the rows that tie with the table's last.
    ///
    /// # Safety
    /// The table is as it says, and the target has room for all its rows.
    pub unsafe fn keep_ties(&mut self, table: KeyedRows, target: Ptr, target_count: Ptr) -> Result<()> {
        let args = SortArgs { table, target, target_count, ..SortArgs::default() };
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("keep_ties", Self::blocks_for(table.count as usize), args) }
    }
}
