//! Files from many writers give the same rows on a GPU as on the CPU, and it is the GPU that decodes them.
//!
//! The files are test files of apache/parquet-testing, cuDF and fastparquet, in a folder for each project. They are
//! not part of this repository, so these tests are ignored, and `scripts/test-corpus FOLDER` runs them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use pagescan_kernels::{Device, testing};
use pagescan_worker::Stats;

use crate::rig::Rig;

/// The files of the public corpus that not even the CPU reads.
const REFUSED: &[&str] =
    &["fastparquet/non-std-kvm.fp-0.8.2.parquet", "parquet-testing/data/dict-page-offset-zero.parquet"];

/// The host decompresses such pages for the GPU, as `docs/sql.md` says under "What runs where". It also takes over when
/// a codec's kernel fails, so allowing any other reason would hide a fault.
const HOST_REASONS: [&str; 1] = ["Brotli has no GPU decoder"];

#[test]
#[ignore = "needs the corpus: scripts/test-corpus FOLDER"]
fn on_the_emulator() {
    compare_with_the_cpu(testing::emulated);
}

#[test]
#[ignore = "needs a GPU and the corpus: scripts/test-corpus FOLDER"]
fn on_a_gpu() {
    compare_with_the_cpu(testing::gpu);
}

fn parquet_files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { parquet_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "parquet")).collect()
}

fn joined(batches: &[RecordBatch]) -> Option<RecordBatch> {
    batches.first().map(|first| concat_batches(&first.schema(), batches).unwrap())
}

fn compare_with_the_cpu(device: fn() -> Arc<Device>) {
    let corpus = PathBuf::from(std::env::var_os("PAGESCAN_CORPUS").expect("PAGESCAN_CORPUS should name the corpus"));
    let mut files = parquet_files(&corpus);
    files.sort();
    let rig = Rig::new();
    let (cpu, gpu) = (rig.client(None), rig.client(Some(&device())));
    let (mut refused, mut faults, mut total) = (Vec::new(), Vec::new(), Stats::default());
    for (number, path) in files.iter().enumerate() {
        let name = path.strip_prefix(&corpus).unwrap().to_str().unwrap();
        std::fs::copy(path, rig.path(format!("t{number}"))).unwrap();
        let sql = format!("select * from t{number}");
        let Ok((expected, on_cpu)) = cpu.try_batches(&sql) else {
            refused.push(name);
            continue;
        };
        match gpu.try_batches(&sql) {
            Err(error) => faults.push(format!("{name}: {error}")),
            Ok((batches, _)) if joined(&batches) != joined(&expected) => faults.push(format!("{name}: other rows")),
            Ok((_, stats)) if stats.pages_decoded_cpu > 0 || stats.pages_decoded_gpu < on_cpu.pages_decoded_cpu => {
                faults.push(format!("{name}: the GPU should decode {} pages: {stats:?}", on_cpu.pages_decoded_cpu));
            }
            Ok((_, stats)) if !stats.host_reasons.keys().all(|reason| HOST_REASONS.contains(&reason.as_str())) => {
                faults.push(format!("{name}: the host decompressed {:?}", stats.host_reasons));
            }
            Ok((_, stats)) => total.add(&stats),
        }
    }
    let (pages, by_host) = (total.pages_decoded_gpu, total.host_reasons);
    println!("{} files, {pages} pages decoded on the GPU, decompressed by the host: {by_host:?}", files.len());
    assert!(faults.is_empty(), "{faults:#?}");
    assert_eq!(refused, Vec::from_iter(REFUSED.iter().copied().filter(|name| corpus.join(name).exists())));
    assert!(pages > 0, "{} has no pages", corpus.display());
}
