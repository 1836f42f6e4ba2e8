//! ZSTD and gzip through nvCOMP 6, which is loaded at run time if it is there.

use std::ffi::c_void;
use std::sync::LazyLock;

use libloading::Library;

use super::backend::{NvcompBatch, NvcompFormat};
use super::libraries;
use crate::{Error, Result};

/// Other major versions have other signatures, and count as absent.
const LIBRARY: &str = "libnvcomp.so.6";

/// Zeros choose the default backend.
#[repr(C)]
struct Options([u32; 16]);

type Stream = *mut c_void;
type Decompress = unsafe extern "C" fn(u64, u64, u64, u64, usize, u64, usize, u64, Options, u64, Stream) -> u32;
type ScratchSize = unsafe extern "C" fn(usize, usize, Options, *mut usize, usize, Stream) -> u32;

struct Functions {
    scratch_size: ScratchSize,
    decompress: Decompress,
}

pub(crate) struct Nvcomp {
    /// In the order of [`NvcompFormat`].
    formats: [Functions; 2],
    _library: Library,
}

/// Whether ZSTD and gzip can be decompressed on a GPU.
pub fn has_nvcomp() -> bool {
    Nvcomp::get().is_ok()
}

fn checked(status: u32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::Cuda(format!("nvCOMP gave status {status}"))) }
}

impl Nvcomp {
    pub fn get() -> Result<&'static Self> {
        static FOUND: LazyLock<Option<Nvcomp>> = LazyLock::new(|| {
            libraries::preload(&[LIBRARY]);
            Nvcomp::load()
        });
        FOUND.as_ref().ok_or(Error::NoNvcomp)
    }

    fn load() -> Option<Self> {
        // SAFETY: the types are those of `nvcomp/zstd.h` and `nvcomp/gzip.h` in version 6, and the library outlives
        // its functions.
        unsafe {
            let library = Library::new(LIBRARY).ok()?;
            let functions = |format: &str| {
                let name = |call: &str| format!("nvcompBatched{format}Decompress{call}");
                let scratch_size = *library.get(name("GetTempSize")).ok()?;
                Some(Functions { scratch_size, decompress: *library.get(name("Async")).ok()? })
            };
            Some(Self { formats: [functions("Zstd")?, functions("Gzip")?], _library: library })
        }
    }

    pub fn scratch_bytes(
        &self,
        format: NvcompFormat,
        pages: usize,
        largest: usize,
        total: usize,
        stream: Stream,
    ) -> Result<usize> {
        let scratch_size = self.formats[format as usize].scratch_size;
        let (mut bytes, options) = (0, Options([0; 16]));
        // SAFETY: the only pointer is to a live integer, and nothing is queued on the stream.
        checked(unsafe { scratch_size(pages, largest, options, &mut bytes, total, stream) })?;
        Ok(bytes)
    }

    /// # Safety
    /// The batch is as [`NvcompBatch`] says.
    pub unsafe fn decompress(&self, batch: &NvcompBatch, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        checked(unsafe {
            (self.formats[batch.format as usize].decompress)(
                batch.inputs.0,
                batch.input_sizes.0,
                batch.output_sizes.0,
                batch.written.0,
                batch.pages,
                batch.scratch.0,
                batch.scratch_bytes,
                batch.outputs.0,
                Options([0; 16]),
                batch.statuses.0,
                stream,
            )
        })
    }
}
