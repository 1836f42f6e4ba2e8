//! The flags that say how a scan prunes, reads and decodes.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use pagescan_worker::{DeviceChoice, Io, Settings};

use super::size;

#[derive(Debug, Args)]
#[command(next_help_heading = "Pruning")]
pub struct PruningArgs {
    /// Promise that no float column holds NaN, so that ranges such as x > 5 can prune
    #[arg(long, env = "PAGESCAN_ASSUME_NO_NAN")]
    pub assume_no_nan: bool,
    /// Trust no statistics, bloom filter or dictionary, and test every row
    #[arg(long, env = "PAGESCAN_NO_PRUNING")]
    pub no_pruning: bool,
}

impl PruningArgs {
    pub fn settings(&self, metadata_cache: u64) -> pagescan_coordinator::Settings {
        pagescan_coordinator::Settings {
            metadata_cache: metadata_cache as usize,
            pruning: !self.no_pruning,
            assume_no_nan: self.assume_no_nan,
            ..Default::default()
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading and decoding")]
pub struct DecodingArgs {
    /// Where pages are decoded
    #[arg(long, value_enum, default_value_t = Device::Auto, env = "PAGESCAN_DEVICE")]
    pub device: Device,
    /// How pages are read
    #[arg(long, value_enum, default_value_t = ReadMode::Buffered, env = "PAGESCAN_IO")]
    pub io: ReadMode,
    /// Merge two reads that are at most this far apart
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_COALESCE_GAP", value_parser = size::parse, default_value = size::exact(Settings::default().coalesce_gap))]
    pub coalesce_gap: u64,
    /// The longest read
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_MAX_READ", value_parser = size::parse, default_value = size::exact(Settings::default().max_read))]
    pub max_read: u64,
    /// Each pipeline's GPU memory for decoding, and as much again for joins, groups and sorts [default: a quarter of the GPU's memory up to 16GiB, and 60%, shared by its pipelines]
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_GPU_MEMORY", value_parser = size::parse)]
    pub gpu_memory: Option<u64>,
    /// The most table data that each pipeline keeps on its GPU, and 0 for none [default: most of the free memory, and none for one statement]
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_GPU_CACHE", value_parser = size::parse)]
    pub gpu_cache: Option<u64>,
    /// Memory for footers and page indexes, in the coordinator and in each worker
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_METADATA_CACHE", value_parser = size::parse, default_value = size::exact(Settings::default().metadata_cache))]
    pub metadata_cache: u64,
    /// Where sidecar indexes are, if not beside their files
    #[arg(long, value_name = "DIR", env = "PAGESCAN_INDEX_DIR")]
    pub index_dir: Option<PathBuf>,
    /// A TOML file that names Iceberg REST catalogs, whose tables are then CATALOG.NAMESPACE.TABLE
    #[arg(long, value_name = "FILE", env = "PAGESCAN_CATALOG_FILE")]
    pub catalog_file: Option<PathBuf>,
    /// Keep what is fetched from object stores in this folder
    #[arg(long, value_name = "DIR", env = "PAGESCAN_DISK_CACHE")]
    pub disk_cache: Option<PathBuf>,
    /// The most to keep there
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_DISK_CACHE_SIZE", value_parser = size::parse, default_value = size::exact(Settings::default().disk_cache_size))]
    pub disk_cache_size: u64,
    /// A file with the keys of encrypted Parquet files
    #[arg(long, value_name = "FILE", env = "PAGESCAN_KEY_FILE")]
    pub key_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Device {
    /// A GPU, if there is one and the work is large enough
    Auto,
    /// A GPU for every page that it can decode. Fails if there is none
    Gpu,
    /// The CPU
    Cpu,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum ReadMode {
    /// Through the page cache, without read-ahead
    Buffered,
    /// Past the page cache
    Direct,
    /// Past the page cache, and straight into the GPU's memory with GPUDirect Storage
    Gds,
}

impl DecodingArgs {
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.device = match self.device {
            Device::Auto => DeviceChoice::Auto,
            Device::Gpu => DeviceChoice::Gpu,
            Device::Cpu => DeviceChoice::Cpu,
        };
        settings.io = match self.io {
            ReadMode::Buffered => Io::Buffered,
            ReadMode::Direct => Io::Direct,
            ReadMode::Gds => Io::Gds,
        };
        settings.coalesce_gap = self.coalesce_gap;
        settings.max_read = self.max_read;
        settings.gpu_memory = self.gpu_memory;
        settings.gpu_cache = self.gpu_cache;
        settings.metadata_cache = self.metadata_cache;
        settings.index_dir = self.index_dir.clone();
        settings.catalog_file = self.catalog_file.clone();
        settings.disk_cache = self.disk_cache.clone();
        settings.disk_cache_size = self.disk_cache_size;
        settings.key_file = self.key_file.clone();
        settings
    }
}
