//! How a worker reads and decodes.

mod variables;

use std::path::PathBuf;

pub(crate) use variables::Variables;

use crate::{Error, Result};

/// Where pages are decoded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// On a GPU, if there is one and the work is large enough to gain from it.
    #[default]
    Auto,
    /// On a GPU whenever it can decode them. It is an error if there is none.
    Gpu,
    /// On the CPU.
    Cpu,
}

/// How pages are read from disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Io {
    /// Through the page cache, with the kernel's read-ahead off.
    #[default]
    Buffered,
    /// Past the page cache, with `O_DIRECT`.
    Direct,
    /// Straight into the GPU's memory, through cuFile. What the CPU needs is read as with `Direct`.
    Gds,
}

/// Start from [`Settings::default`] and change the fields that matter to you.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Where pages are decoded.
    pub device: DeviceChoice,
    /// The CUDA ordinal of the GPU to use.
    pub gpu: usize,
    /// Bytes of GPU memory for decoding, 64 MiB or more. By default a quarter of the GPU's, up to 16 GiB.
    pub gpu_memory: Option<u64>,
    /// The most bytes of table data that scans keep on the GPU, and 0 for none. By default they may use most of the
    /// memory that is free. Reads of single pages keep nothing.
    pub gpu_cache: Option<u64>,
    /// How pages are read from disk.
    pub io: Io,
    /// Two reads merge if at most this many bytes lie between them. 4 KiB by default.
    pub coalesce_gap: u64,
    /// No read is longer than this, from 4 KiB to 64 MiB. 4 MiB by default.
    pub max_read: u64,
    /// Bytes of memory for footers and page locations. 1 GiB by default.
    pub metadata_cache: u64,
    /// Where sidecar indexes are, if not beside their files.
    pub index_dir: Option<PathBuf>,
    /// Where to keep what is fetched from object stores. By default nothing is kept.
    pub disk_cache: Option<PathBuf>,
    /// The most bytes to keep there. 16 GiB by default.
    pub disk_cache_size: u64,
    /// The file with the keys of encrypted Parquet files.
    pub key_file: Option<PathBuf>,
    /// The URLs below which a server reads.
    #[doc(hidden)]
    pub stores: Vec<String>,
    /// The paths and URLs below which a server's `COPY` writes.
    #[doc(hidden)]
    pub writable: Vec<String>,
    /// The file that names Iceberg REST catalogs.
    #[doc(hidden)]
    pub catalog_file: Option<PathBuf>,
    /// Whether other libraries in this process use the GPU too. Less of its memory is then taken, and for less long.
    #[doc(hidden)]
    pub shares_gpu: bool,
    pub(crate) reads_any_store: bool,
    pub(crate) store_variables: Option<Variables>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            device: DeviceChoice::Auto,
            gpu: 0,
            gpu_memory: None,
            gpu_cache: None,
            io: Io::Buffered,
            coalesce_gap: 4 << 10,
            max_read: 4 << 20,
            metadata_cache: 1 << 30,
            index_dir: None,
            disk_cache: None,
            disk_cache_size: 16 << 30,
            key_file: None,
            stores: Vec::new(),
            writable: Vec::new(),
            catalog_file: None,
            shares_gpu: false,
            reads_any_store: false,
            store_variables: None,
        }
    }
}

impl Settings {
    /// Takes the stores' endpoints and credentials from these, such as `AWS_REGION`, in place of the process's variables.
    pub fn set_store_variables(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        self.store_variables = Some(Variables(variables.into_iter().collect()));
    }

    /// For a program that runs as its user.
    #[doc(hidden)]
    pub fn with_any_store(&self) -> Self {
        Self { reads_any_store: true, ..self.clone() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(4 << 10..=64 << 20).contains(&self.max_read) {
            return Err(Error::invalid(format!("max-read is {} bytes; choose from 4 KiB to 64 MiB", self.max_read)));
        }
        match self.gpu_memory {
            Some(bytes) if bytes < 64 << 20 => {
                Err(Error::invalid(format!("gpu-memory is {bytes} bytes; choose 64 MiB or more")))
            }
            _ => Ok(()),
        }
    }
}
