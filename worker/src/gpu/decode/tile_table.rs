//! Tells a kernel which rows of which cached segments to read.

use std::ops::Range;
use std::sync::Arc;

use pagescan_format::value::Value;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Plane, PlaneForm, Stretch, THREADS, TILE, TileSource};

use crate::gpu::cache::Packed;
use crate::gpu::stop::Stop;

/// The tiles that a block takes at a time, one for each of its warps.
const STRIDE_TILES: u32 = THREADS / 32;

/// What a kernel counts its work in.
#[derive(Debug, Clone, Copy)]
pub enum Work {
    Rows,
    Strides,
}

/// Each segment is added as its planes, in the same order, followed by its rows. Keep it until the lane has waited,
/// since it holds the segments' memory.
pub struct TileTable {
    work: Work,
    plane_count: usize,
    planes: Vec<Plane>,
    pub stretches: Vec<Stretch>,
    held: Vec<Arc<Packed>>,
    count: u32,
    null: Option<Plane>,
}

impl TileTable {
    pub fn new(work: Work, plane_count: usize) -> Self {
        Self { work, plane_count, planes: Vec::new(), stretches: Vec::new(), held: Vec::new(), count: 0, null: None }
    }

    pub fn add_packed(&mut self, packed: Arc<Packed>) {
        self.planes.extend(&packed.planes);
        self.held.push(packed);
    }

    pub fn add_absent(&mut self, planes: usize) {
        self.planes.extend(std::iter::repeat_n(Plane::default(), planes));
    }

    /// For a column that has this value, or null, in every row. Unless it is text, its elements have `value_bytes`.
    pub fn add_constant(
        &mut self,
        lane: &mut Lane,
        value: Option<&Value>,
        value_bytes: u32,
        planes: usize,
    ) -> Result<(), Stop> {
        let constant = Plane { form: PlaneForm::Constant as u32, ..Plane::default() };
        match value {
            None => {
                if self.null.is_none() {
                    let zeros = lane.upload(&[0_u8; TILE as usize / 8])?;
                    self.null = Some(Plane { valid: zeros, offsets: zeros, bytes: zeros, ..constant });
                }
                self.planes.extend(self.null.into_iter().cycle().take(planes));
            }
            Some(Value::Bytes(text)) => {
                let (offsets, bytes) = (lane.upload(&[0, text.len() as u32])?, lane.upload(text)?);
                self.planes.push(Plane { offsets, bytes, ..constant });
            }
            Some(value) => {
                let mut bytes = value.to_le_bytes(value_bytes as usize);
                bytes.resize(8 * planes, 0);
                let plane = |word: &[u8]| Plane { constant: bytemuck::pod_read_unaligned(word), ..constant };
                self.planes.extend(bytes.chunks(8).map(plane));
            }
        }
        Ok(())
    }

    /// The parts of these ranges that lie in the last segment, which has the rows `within`. All rows together are
    /// fewer than 2^31.
    pub fn add_rows(&mut self, ranges: &[Range<u64>], within: &Range<u64>) {
        let segment = (self.planes.len() / self.plane_count - 1) as u32;
        for range in ranges {
            let [start, end] =
                [range.start.max(within.start), range.end.min(within.end)].map(|row| (row - within.start) as u32);
            self.stretches.push(Stretch { segment, start, end, before: self.count });
            self.count += match self.work {
                Work::Rows => end - start,
                Work::Strides => (end.div_ceil(TILE) - start / TILE).div_ceil(STRIDE_TILES),
            };
        }
    }

    /// Whether this plane has a null in any segment.
    pub fn has_nulls(&self, plane: usize) -> bool {
        self.planes.iter().skip(plane).step_by(self.plane_count).any(|plane| plane.valid.0 != 0)
    }

    pub fn upload(&self, lane: &mut Lane) -> Result<TileSource, Stop> {
        Ok(TileSource {
            stretches: lane.upload(&self.stretches)?,
            planes: lane.upload(&self.planes)?,
            stretch_count: self.stretches.len() as u32,
            plane_count: self.plane_count as u32,
            count: self.count,
            unused: 0,
        })
    }
}
