//! The rate of each fixed kernel on the first GPU, on pages of TPC-H lineitem: `cargo bench --bench kernels`.
//! Arguments keep only the cases whose names contain one of them.

use std::error::Error;
use std::io::Write;
use std::time::Duration;

use pagescan_kernels::abi::{CompressedPage, Conversion, Layout, PageTask, Ptr, Span};
use pagescan_kernels::{Codec, Device, Lane, LaneMemory, PageEncoding, gpus};
use pagescan_tests::by_hand;
use tpchgen::generators::{LineItem, LineItemGenerator};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Row = LineItem<'static>;

const PAGE_ROWS: usize = 20_000;
/// A batch repeats these, each time in memory of its own.
const DIFFERENT_PAGES: usize = 16;
const BATCHES: [usize; 4] = [1, 128, 1024, 4416];
const RUNS: usize = 3;

/// Bit-packed runs of 504 values, as writers make of values that do not repeat.
fn packed(values: &[u64], width: usize) -> Vec<u8> {
    let run = |run: &[u64]| [vec![(run.len().div_ceil(8) << 1 | 1) as u8], by_hand::packed(run, width)].concat();
    values.chunks(504).flat_map(run).collect()
}

fn comments(rows: &[Row]) -> Vec<&[u8]> {
    rows.iter().map(|row| row.l_comment.as_bytes()).collect()
}

fn numbers(rows: &[Row]) -> Vec<u8> {
    rows.iter().flat_map(|row| row.l_partkey.to_le_bytes()).collect()
}

fn text(rows: &[Row]) -> Vec<u8> {
    rows.iter()
        .flat_map(|row| [&(row.l_comment.len() as u32).to_le_bytes(), row.l_comment.as_bytes()].concat())
        .collect()
}

/// Each code is also its dictionary's entry.
fn codes(rows: &[Row]) -> Vec<u8> {
    [vec![12], packed(&Vec::from_iter(rows.iter().map(|row| row.l_partkey as u64 % 4096)), 12)].concat()
}

fn booleans(rows: &[Row]) -> Vec<u8> {
    let runs = packed(&Vec::from_iter(rows.iter().map(|row| row.l_partkey as u64 % 2)), 1);
    [&(runs.len() as u32).to_le_bytes(), runs.as_slice()].concat()
}

struct Bench {
    lane: Lane,
    rows: Vec<Row>,
    wanted: Vec<String>,
}

/// What a case has queued: the bytes that it reads and writes, and what the start of its last page's output must be.
struct Queued {
    read: usize,
    written: usize,
    output: Ptr,
    expected: Vec<u8>,
}

impl Bench {
    fn pages(&self, encode: impl Fn(&[Row]) -> Vec<u8>) -> Vec<Vec<u8>> {
        self.rows.chunks(PAGE_ROWS).map(encode).collect()
    }

    fn measure(&mut self, case: &str, kernel: &str, queue: impl Fn(&mut Lane, usize) -> Result<Queued>) -> Result<()> {
        let name = format!("{kernel} {case}");
        if !self.wanted.is_empty() && !self.wanted.iter().any(|wanted| name.contains(wanted)) {
            return Ok(());
        }
        for batch in BATCHES {
            let (mut times, mut sizes) = (Vec::new(), (0, 0));
            for _ in 0..RUNS {
                self.lane.begin()?;
                self.lane.start_timing()?;
                let Queued { read, written, output, expected } = queue(&mut self.lane, batch)?;
                // SAFETY: every case's output is at least as long as what it expects there.
                let actual = unsafe { self.lane.download(&[(output, expected.len())]) }?;
                assert!(actual[0].typed::<u8>() == expected, "{name} gave wrong bytes");
                let timings = self.lane.stop_timing()?.into_iter().filter(|timing| timing.name.contains(kernel));
                times.push(timings.map(|timing| timing.end - timing.start).sum::<Duration>().as_secs_f64());
                sizes = (read, written);
            }
            times.sort_by(f64::total_cmp);
            let (seconds, rate) = (times[RUNS / 2], |bytes: usize| bytes as f64 / times[RUNS / 2] / 1e9);
            println!("{name:<28}{batch:>6}{:>9.3}{:>10.1}{:>10.1}", seconds * 1e3, rate(sizes.0), rate(sizes.1));
        }
        Ok(())
    }

    fn decompress(&mut self, case: &str, codec: Codec, pages: &[Vec<u8>]) -> Result<()> {
        let compress = |page: &Vec<u8>| match codec {
            Codec::Snappy => Ok(snap::raw::Encoder::new().compress_vec(page)?),
            Codec::Lz4 => Ok(lz4_flex::compress(page)),
            Codec::Zstd => zstd::bulk::compress(page, 1),
            Codec::Gzip => {
                let mut member = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                member.write_all(page).and_then(|()| member.finish())
            }
        };
        let kernel = match codec {
            Codec::Snappy => "snappy",
            Codec::Lz4 => "decompress_lz4",
            Codec::Zstd => "zstd",
            Codec::Gzip => "decompress_gzip",
        };
        let stored = pages.iter().map(compress).collect::<std::io::Result<Vec<_>>>()?;
        self.measure(case, kernel, |lane, batch| {
            let mut tasks = Vec::new();
            for (stored, page) in stored.iter().zip(pages).cycle().take(batch) {
                let (input, output) = (lane.upload(stored)?, lane.allocate(page.len())?);
                let (input_bytes, output_bytes) = (stored.len() as u32, page.len() as u32);
                tasks.push(CompressedPage { input, output, input_bytes, output_bytes, ..CompressedPage::default() });
            }
            // SAFETY: the pages are valid, and were allocated above at these sizes.
            unsafe { lane.decompress(codec, tasks.clone()) }?;
            Ok(Queued {
                read: tasks.iter().map(|task| task.input_bytes as usize).sum(),
                written: tasks.iter().map(|task| task.output_bytes as usize).sum(),
                output: tasks[batch - 1].output,
                expected: pages[(batch - 1) % pages.len()].clone(),
            })
        })
    }
}

/// Queues the decoding of a batch, and returns its array and the bytes that it reads.
fn decode(lane: &mut Lane, encoding: PageEncoding, pages: &[Vec<u8>], batch: usize) -> Result<(Ptr, usize)> {
    let (conversion, source_bytes, target_bytes) = match encoding {
        PageEncoding::PlainByteArray | PageEncoding::DeltaLength | PageEncoding::DeltaPrefix => {
            (Conversion::View, 0, 16)
        }
        PageEncoding::RleBoolean => (Conversion::Bool, 0, 1),
        _ => (Conversion::Signed, 8, 8),
    };
    let shared = PageTask {
        layout: Layout { conversion: conversion as u32, source_bytes, target_bytes, parameter: 64 },
        values: lane.allocate(batch * PAGE_ROWS * target_bytes as usize)?,
        dictionary: lane.upload(&Vec::from_iter(0..4096_u64))?,
        dictionary_entries: 4096,
        span_count: 1,
        level_count: PAGE_ROWS as u32,
        ..PageTask::default()
    };
    let mut tasks = Vec::new();
    for (at, page) in pages.iter().cycle().take(batch).enumerate() {
        // The last page comes first in the array.
        let spans =
            lane.upload(&[Span { start: 0, end: PAGE_ROWS as u32, target: ((batch - 1 - at) * PAGE_ROWS) as u32 }])?;
        tasks.push(PageTask { data: lane.upload(page)?, data_bytes: page.len() as u32, spans, ..shared });
    }
    // SAFETY: the array has an element for each row of each page, and prefixes get the room that they ask for.
    unsafe {
        if encoding == PageEncoding::DeltaPrefix {
            for (prefixes, task) in lane.size_prefixes(&tasks)?.into_iter().zip(&mut tasks) {
                task.scratch_bytes = prefixes as u32 + task.data_bytes;
                task.scratch = lane.allocate(task.scratch_bytes as usize)?;
            }
        }
        lane.decode(encoding, &tasks)?;
    }
    Ok((shared.values, tasks.iter().map(|task| task.data_bytes as usize).sum()))
}

/// Queues the packing of decoded text, and returns its bytes and their number.
fn gather(lane: &mut Lane, views: Ptr, rows: usize) -> Result<(Ptr, usize)> {
    // SAFETY: there are that many views, and the arrays are sized from them.
    unsafe {
        let sizes = lane.size_strings(views, rows)?;
        let sizes = lane.download(&[(sizes, Lane::blocks_for(rows) * 8)])?.remove(0);
        let mut total = 0;
        let start = |size: &u64| {
            total += size;
            total - size
        };
        let starts: Vec<u64> = sizes.typed().iter().map(start).collect();
        let (offsets, bytes) = (lane.allocate((rows + 1) * 4)?, lane.allocate(total as usize)?);
        lane.gather_strings(views, rows, &starts, offsets, bytes)?;
        Ok((bytes, total as usize))
    }
}

fn main() -> Result<()> {
    let device = Device::open(gpus()?.first().ok_or("no GPU is visible")?)?;
    device.compile_rare_kernels()?;
    let memory = LaneMemory { device_bytes: 16 << 30, piece_bytes: 4 << 20, separate_allocations: false };
    let mut bench = Bench {
        lane: Lane::new(device.clone(), memory)?,
        rows: LineItemGenerator::new(30.0, 1, 1).iter().take(DIFFERENT_PAGES * PAGE_ROWS).collect(),
        wanted: std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect(),
    };
    println!("{:<28}{:>6}{:>9}{:>10}{:>10}", "kernel", "pages", "ms", "GB/s in", "GB/s out");
    let (numbers, text, codes, booleans) =
        (bench.pages(numbers), bench.pages(text), bench.pages(codes), bench.pages(booleans));
    for codec in [Codec::Snappy, Codec::Lz4, Codec::Zstd, Codec::Gzip] {
        for (case, pages) in [("numbers", &numbers), ("text", &text), ("codes", &codes)] {
            bench.decompress(case, codec, pages)?;
        }
    }

    let entries = bench.pages(|rows| rows.iter().flat_map(|row| (row.l_partkey % 4096).to_le_bytes()).collect());
    let flags = bench.pages(|rows| rows.iter().map(|row| row.l_partkey as u8 % 2).collect());
    let bits: Vec<Vec<u8>> = flags
        .iter()
        .map(|page| page.chunks(8).map(|byte| byte.iter().rfold(0, |all, bit| all << 1 | bit)).collect())
        .collect();
    let strings = bench.pages(|rows| rows.iter().flat_map(|row| row.l_comment.bytes()).collect());
    let last = |pages: &[Vec<u8>], batch: usize| pages[(batch - 1) % pages.len()].clone();
    let deltas =
        |key: fn(&Row) -> i64| bench.pages(|rows| by_hand::deltas(&Vec::from_iter(rows.iter().map(key)), 128, 4));
    let (wide, narrow) = (deltas(|row| row.l_partkey), deltas(|row| row.l_orderkey));
    let sorted = bench.pages(|rows| rows.iter().flat_map(|row| row.l_orderkey.to_le_bytes()).collect());
    let split =
        bench.pages(|rows| (0..8).flat_map(|at| rows.iter().map(move |row| row.l_partkey.to_le_bytes()[at])).collect());
    for (case, encoding, pages, expected) in [
        ("", PageEncoding::Plain, &numbers, &numbers),
        ("", PageEncoding::Dictionary, &codes, &entries),
        ("", PageEncoding::RleBoolean, &booleans, &flags),
        ("random", PageEncoding::DeltaBinary, &wide, &numbers),
        ("sorted", PageEncoding::DeltaBinary, &narrow, &sorted),
        ("", PageEncoding::Split, &split, &numbers),
    ] {
        bench.measure(case, encoding.kernel_name(), |lane, batch| {
            let (output, read) = decode(lane, encoding, pages, batch)?;
            Ok(Queued { read, written: batch * expected[0].len(), output, expected: last(expected, batch) })
        })?;
    }
    bench.measure("", "pack_bits", |lane, batch| {
        let (rows, (bytes, _)) = (batch * PAGE_ROWS, decode(lane, PageEncoding::RleBoolean, &booleans, batch)?);
        let output = lane.allocate(rows.div_ceil(32) * 4)?;
        // SAFETY: both arrays are sized for these rows.
        unsafe { lane.pack_bits(bytes, output, rows) }?;
        Ok(Queued { read: rows, written: rows / 8, output, expected: last(&bits, batch) })
    })?;
    bench.measure("", "fill_constant", |lane, batch| {
        let output = lane.zeroed((batch * PAGE_ROWS * 2) as u32)?;
        Ok(Queued { read: 0, written: batch * PAGE_ROWS * 8, output, expected: vec![0; PAGE_ROWS * 8] })
    })?;
    let lengths = bench.pages(|rows| by_hand::delta_lengths(&comments(rows)));
    let in_order = |rows: &[Row], encode: fn(&[&[u8]]) -> Vec<u8>| {
        let mut values = comments(rows);
        values.sort_unstable();
        encode(&values)
    };
    let prefixed = bench.pages(|rows| in_order(rows, by_hand::delta_prefixes));
    let ordered = bench.pages(|rows| in_order(rows, |values| values.concat()));
    for (kernel, encoding, pages, expected) in [
        ("decode_byte_array", PageEncoding::PlainByteArray, &text, &strings),
        ("decode_delta_length", PageEncoding::DeltaLength, &lengths, &strings),
        ("delta_prefix", PageEncoding::DeltaPrefix, &prefixed, &ordered),
        ("size_strings", PageEncoding::PlainByteArray, &text, &strings),
        ("gather_strings", PageEncoding::PlainByteArray, &text, &strings),
    ] {
        bench.measure("", kernel, |lane, batch| {
            // An array of strings holds under 2 GiB.
            let rows = batch.min(if kernel.ends_with("strings") { 3000 } else { 1 }) * PAGE_ROWS;
            let (views, stored) = decode(lane, encoding, pages, batch)?;
            let (output, bytes) = gather(lane, views, rows)?;
            let (read, written) = match kernel {
                "size_strings" => (rows * 16, Lane::blocks_for(rows) * 8),
                "gather_strings" => (rows * 16 + bytes, rows * 4 + bytes),
                "delta_prefix" => (stored, batch * (PAGE_ROWS * 16 + bytes)),
                _ => (stored, batch * PAGE_ROWS * 16),
            };
            Ok(Queued { read, written, output, expected: last(expected, batch) })
        })?;
    }
    Ok(())
}
