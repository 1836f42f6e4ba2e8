//! Launchers for the levels of nested columns, and the offsets and nulls that are made of them.

use crate::Result;
use crate::abi::{EntryArgs, LevelArgs, LevelTask, PageTask, RowStarts, TILE};
use crate::runtime::lane::Lane;

impl Lane {
    /// Waits for the rows that start in each of these pages of a list.
    ///
    /// # Safety
    /// Each task's data and levels are as [`PageTask`] says.
    pub unsafe fn count_rows(&mut self, tasks: &[PageTask]) -> Result<Vec<RowStarts>> {
        // SAFETY: the caller's promise.
        unsafe { self.ask_of_pages("count_rows", tasks) }
    }

    /// # Safety
    /// Each page meets what [`PageTask`] says, and its `values` has [`crate::abi::Levels`] for all its levels.
    pub unsafe fn decode_levels(&mut self, tasks: &[LevelTask]) -> Result<()> {
        let args = LevelArgs { tasks: self.upload(tasks)?, status: self.status };
        // SAFETY: the caller's promise, with a block for each task.
        unsafe { self.launch_fixed("decode_levels", tasks.len(), args) }
    }

    /// Blocks for the kernels that take [`EntryArgs`].
    pub fn tiles_for(levels: u32) -> usize {
        levels.div_ceil(TILE) as usize
    }

    /// # Safety
    /// There are `count` levels, and `own.starts` has an element for each tile of them.
    pub unsafe fn count_entries(&mut self, args: EntryArgs) -> Result<()> {
        let args = EntryArgs { status: self.status, ..args };
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("count_entries", Self::tiles_for(args.count), args) }
    }

    /// # Safety
    /// The depths' starts are the running totals of the counts downloaded from [`Self::count_entries`] for these
    /// levels, and the outputs have the sizes that [`EntryArgs`] says.
    pub unsafe fn write_entries(&mut self, args: EntryArgs) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("write_entries", Self::tiles_for(args.count), args) }
    }
}
