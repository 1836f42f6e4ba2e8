//! Launchers that pack decoded arrays into the cache's tiles, and unpack them again.

use crate::Result;
use crate::abi::{
    PackSizes, PackTask, PackTileArgs, Plane, PlaneForm, Ptr, THREADS, TILE, Tile, TileSource, UnpackArgs,
    UnpackTarget, View,
};
use crate::runtime::lane::Lane;

/// Text is kept as codes if it has at most this many different values, and one for every [`ROWS_PER_ENTRY`] rows.
const MAX_ENTRIES: u32 = 1 << 16;
const ROWS_PER_ENTRY: u32 = 4;
/// More blocks would only contend for the same few entries.
const FINDING_BLOCKS: u32 = 32;

/// A decoded column's part in one segment. It has some rows, and under 2^26.
#[derive(Debug, Clone, Copy)]
pub struct Decoded {
    pub values: Ptr,
    /// A byte for each row, or null.
    pub valid: Ptr,
    pub rows: u32,
    /// A power of two, up to 32.
    pub value_bytes: u32,
    /// Whether the values are views.
    pub is_text: bool,
}

/// How many planes values of this size take.
pub fn planes_for(value_bytes: u32, is_text: bool) -> usize {
    if is_text { 1 } else { value_bytes.div_ceil(8) as usize }
}

/// A segment whose packed size is known. It lasts until its lane's next batch.
#[derive(Debug, Clone, Copy)]
pub struct Measured {
    task: PackTask,
    sizes: PackSizes,
}

impl Measured {
    fn is_text(&self) -> bool {
        self.task.table != Ptr::NULL
    }

    fn has_tiles(&self) -> bool {
        self.sizes.different <= self.task.max_entries
    }

    fn tile_bytes(&self) -> usize {
        self.task.rows.div_ceil(TILE) as usize * size_of::<Tile>()
    }

    /// The bytes of its tiles, words, validity, offsets and text.
    fn parts(&self) -> [usize; 5] {
        let (PackSizes { words, text_bytes, different, has_nulls, .. }, rows) = (self.sizes, self.task.rows);
        let entries = if self.has_tiles() { different } else { rows };
        [
            usize::from(self.has_tiles()) * planes_for(self.task.value_bytes, self.is_text()) * self.tile_bytes(),
            4 * (words as usize + 3),
            (has_nulls * rows.next_multiple_of(TILE) / 8) as usize,
            usize::from(self.is_text()) * 4 * (entries as usize + 1),
            text_bytes as usize,
        ]
        .map(|bytes| bytes.next_multiple_of(16))
    }

    /// The memory that it needs, or `None` if its text is too long for offsets of 32 bits.
    pub fn bytes(&self) -> Option<usize> {
        i32::try_from(self.sizes.text_bytes).ok().map(|_| self.parts().iter().sum())
    }

    /// Whether all its values, taken as signed integers, have at most [`SMALL_BITS`](crate::abi::SMALL_BITS).
    pub fn is_small(&self) -> bool {
        !self.is_text() && self.sizes.has_large_numbers == 0
    }

    fn first_plane(&self, mut memory: Ptr) -> Plane {
        let [tiles, words, valid, offsets, bytes] = self.parts().map(|bytes| {
            let start = memory;
            memory = memory.plus(bytes);
            start
        });
        let valid = if self.sizes.has_nulls == 0 { Ptr::NULL } else { valid };
        let [offsets, bytes] = if self.is_text() { [offsets, bytes] } else { [Ptr::NULL; 2] };
        let form = if self.has_tiles() { PlaneForm::Tiles } else { PlaneForm::RowNumbers } as u32;
        Plane { tiles, words, valid, offsets, bytes, form, ..Plane::default() }
    }
}

fn most_tiles(tasks: &[PackTask]) -> u32 {
    tasks.iter().map(|task| task.rows.div_ceil(TILE)).max().unwrap_or(0)
}

fn entry_limits(rows: u32) -> (u32, u32) {
    let max_entries = (rows / ROWS_PER_ENTRY).clamp(1, MAX_ENTRIES);
    (max_entries, (2 * rows.min(max_entries + FINDING_BLOCKS * THREADS)).next_power_of_two())
}

impl Lane {
    /// Waits for the size that each segment will have.
    ///
    /// # Safety
    /// Each segment's arrays have an element for each of its rows.
    pub unsafe fn measure_tiles(&mut self, segments: &[Decoded]) -> Result<Vec<Measured>> {
        let texts = || segments.iter().filter(|segment| segment.is_text);
        let sizes = self.upload(&vec![PackSizes::default(); segments.len()])?;
        let mut tables = self.zeroed(texts().map(|text| entry_limits(text.rows).1).sum())?;
        let mut tasks = Vec::with_capacity(segments.len());
        for (at, &Decoded { values, valid, rows, value_bytes, is_text }) in segments.iter().enumerate() {
            let (sizes, tile_count) = (sizes.plus(at * size_of::<PackSizes>()), rows.div_ceil(TILE) as usize);
            let tiles = self.allocate(planes_for(value_bytes, is_text) * tile_count * size_of::<Tile>())?;
            let mut task = PackTask { values, valid, sizes, tiles, rows, value_bytes, ..PackTask::default() };
            if is_text {
                (task.max_entries, task.table_size) = entry_limits(rows);
                let table_bytes = 4 * task.table_size as usize;
                (task.table, tables) = (tables, tables.plus(table_bytes));
                (task.codes, task.slots) = (self.allocate(table_bytes)?, self.allocate(4 * rows as usize)?);
                task.entries = self.allocate(task.max_entries as usize * size_of::<View>())?;
                task.text_starts = self.allocate(tile_count * size_of::<u64>())?;
            }
            tasks.push(task);
        }
        let (uploaded, status) = (self.upload(&tasks)?, self.status);
        let finding = if texts().next().is_some() { FINDING_BLOCKS.min(most_tiles(&tasks)) } else { 0 };
        // SAFETY: the caller's promise, and all else has just been given its size.
        let found = unsafe {
            for (name, blocks) in [("find_entries", finding), ("measure_tiles", most_tiles(&tasks)), ("place_tiles", 1)]
            {
                let args = PackTileArgs { tasks: uploaded, status, blocks_per_task: blocks, unused: 0 };
                self.launch_fixed(name, tasks.len() * blocks as usize, args)?;
            }
            self.download(&[(sizes, tasks.len() * size_of::<PackSizes>())])?
        };
        Ok(tasks.into_iter().zip(found[0].typed()).map(|(task, &sizes)| Measured { task, sizes }).collect())
    }

    /// Packs each segment into its memory, waits, and returns their planes.
    ///
    /// # Safety
    /// The segments are from one call of [`Self::measure_tiles`] in this batch, and in its order. Each one's memory has
    /// its [`Measured::bytes`], and is aligned to 16.
    pub unsafe fn write_tiles(&mut self, segments: &[(Measured, Ptr)]) -> Result<Vec<Vec<Plane>>> {
        let tasks = segments.iter().map(|(own, memory)| PackTask { packed: own.first_plane(*memory), ..own.task });
        let tasks: Vec<PackTask> = tasks.collect();
        let (Some(first), Some(last)) = (tasks.first(), tasks.last()) else { return Ok(Vec::new()) };
        let index = |task: &PackTask| (task.sizes.0 - first.sizes.0) as usize / size_of::<PackSizes>();
        let (uploaded, blocks_per_task) = (self.upload(&tasks)?, most_tiles(&tasks));
        let args = PackTileArgs { tasks: uploaded, status: self.status, blocks_per_task, unused: 0 };
        // SAFETY: the caller's promise, by which the sizes lie side by side.
        let found = unsafe {
            self.launch_fixed("write_tiles", tasks.len() * blocks_per_task as usize, args)?;
            self.download(&[(first.sizes, (index(last) + 1) * size_of::<PackSizes>())])?
        };
        let planes = |(task, (own, _)): (&PackTask, &(Measured, Ptr))| {
            let is_ascii = (found[0].typed::<PackSizes>()[index(task)].has_wide_characters == 0).into();
            let plane = |at| Plane { tiles: task.packed.tiles.plus(at * own.tile_bytes()), is_ascii, ..task.packed };
            (0..planes_for(task.value_bytes, own.is_text())).map(plane).collect()
        };
        Ok(tasks.iter().zip(segments).map(planes).collect())
    }

    /// # Safety
    /// The source's work is in rows, and its planes stay allocated until the lane has waited. `selection` is a mask
    /// over those rows and its ranks, or two nulls. Each target has an element for every row that is selected.
    pub unsafe fn unpack_tiles(
        &mut self,
        source: TileSource,
        targets: &[UnpackTarget],
        (mask, ranks): (Ptr, Ptr),
    ) -> Result<()> {
        let (uploaded, target_count) = (self.upload(targets)?, targets.len() as u32);
        let args = UnpackArgs { source, targets: uploaded, mask, ranks, status: self.status, target_count, unused: 0 };
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("unpack_tiles", targets.len() * source.count.div_ceil(TILE) as usize, args) }
    }
}
