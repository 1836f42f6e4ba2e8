//! The format that a file's name asks for.

use std::path::Path;

use anyhow::{Result, bail};
use pagescan_protocol::paths::PARQUET_EXTENSIONS;

use crate::args::{Format, ResultArgs};

pub fn choose(args: &ResultArgs) -> Result<Format> {
    let path = args.output.as_deref().unwrap_or(Path::new(""));
    let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
    Ok(match (args.format, extension.as_deref()) {
        (_, Some("gz" | "zst" | "bz2" | "xz" | "lz4" | "br" | "zip")) => bail!(
            "{} names a compressed file, which pagescan does not write; give --format, and pipe the result to the \
             compressor",
            path.display()
        ),
        (Some(format), _) => format,
        (None, None | Some("txt" | "table")) => Format::Table,
        (None, Some("csv")) => Format::Csv,
        (None, Some("tsv")) => Format::Tsv,
        (None, Some("json")) => Format::Json,
        (None, Some("jsonl" | "ndjson")) => Format::Jsonl,
        (None, Some("arrow" | "arrows")) => Format::Arrow,
        (None, Some("feather")) => Format::Feather,
        (None, Some(extension)) if PARQUET_EXTENSIONS.contains(&extension) => Format::Parquet,
        (None, Some(other)) => bail!(
            "no format has the extension .{other}; give --format, or end the name in .parquet, .csv, .tsv, .json, \
             .jsonl, .arrow, .feather or .txt"
        ),
    })
}
