//! A typed launcher for each kernel, as a method of [`Lane`], with a file for each folder of kernels in `cuda/`.
//!
//! Kernels trust the pointers and sizes in their arguments, which is why launchers are unsafe. They do not
//! trust the bytes of a page. A fault shows at the lane's next download.

pub mod arrays;
pub mod codecs;
pub mod encodings;
mod nested;
pub mod operators;
mod query;
pub mod tiles;

use bytemuck::Pod;

use crate::Result;
use crate::abi::{DecodeArgs, PageTask, SECTION_BYTES, THREADS};
use crate::runtime::lane::Lane;

/// How many sections a chain of this many bytes has.
fn sections_in(bytes: u32) -> usize {
    (bytes / SECTION_BYTES) as usize + 1
}

impl Lane {
    /// Blocks for a kernel that gives each row a thread.
    pub fn blocks_for(rows: usize) -> usize {
        rows.div_ceil(THREADS as usize)
    }

    /// # Safety
    /// As [`Self::launch`].
    unsafe fn launch_fixed(&mut self, name: &'static str, blocks: usize, args: impl Pod) -> Result<()> {
        let function = self.device.fixed_kernel(name)?;
        // SAFETY: the caller's promise.
        unsafe { self.launch(name, function, blocks, args) };
        Ok(())
    }

    /// # Safety
    /// The kernel needs only a page's data and levels, and writes a `T` to its `values`.
    unsafe fn ask_of_pages<T: Pod>(&mut self, name: &'static str, tasks: &[PageTask]) -> Result<Vec<T>> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let answers = self.allocate(tasks.len() * size_of::<T>())?;
        let asking = |(at, task): (usize, &PageTask)| PageTask { values: answers.plus(at * size_of::<T>()), ..*task };
        let tasks: Vec<PageTask> = tasks.iter().enumerate().map(asking).collect();
        let args = DecodeArgs { tasks: self.upload(&tasks)?, status: self.status };
        // SAFETY: the caller's promise, and each page has room for its answer.
        unsafe {
            self.launch_fixed(name, tasks.len(), args)?;
            Ok(self.download(&[(answers, tasks.len() * size_of::<T>())])?[0].typed().to_vec())
        }
    }
}
