//! Writes a small TPC-H lineitem table into a folder: `tpch-lineitem FOLDER`.

use std::error::Error;
use std::fs::File;
use std::path::PathBuf;

use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tpchgen::generators::LineItemGenerator;
use tpchgen_arrow::LineItemArrow;

/// 1.2 million rows, as one large row group in each file.
const SCALE: f64 = 0.2;
const FILES: i32 = 2;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: tpch-lineitem FOLDER")?);
    std::fs::create_dir_all(&folder)?;
    for part in 1..=FILES {
        let file = File::create(folder.join(format!("part-{part}.parquet")))?;
        let properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_dictionary_page_size_limit(64 << 10);
        let mut writer = ArrowWriter::try_new(file, LineItemArrow::schema_ref(), Some(properties.build()))?;
        for batch in LineItemArrow::new(LineItemGenerator::new(SCALE, part, FILES)) {
            writer.write(&batch?)?;
        }
        writer.close()?;
    }
    Ok(())
}
