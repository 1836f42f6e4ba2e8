//! The kernels and their emulator alone, without a worker or a Parquet file.

mod budget;
mod codecs;
mod emulator;
mod zstd_and_gzip;
