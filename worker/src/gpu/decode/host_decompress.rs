//! Decompresses pages on all the host's cores, for a GPU to decode.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures::executor::block_on_stream;
use futures::{FutureExt, StreamExt, future, stream};
use pagescan_format::ids::ChunkId;

use crate::Result;
use crate::metadata::parquet_file::ParquetFile;
use crate::pages::LoadedPage;
use crate::pages::decompress::Unpacked;
use crate::runtime::pool::{Pool, cores};
use crate::runtime::window;
use crate::runtime::window::Window;

/// A thread takes pages that yield about this much. Less would not be worth waking it for.
const LOT_BYTES: usize = 256 << 10;
/// Decompressed bytes that may wait for one lane to send them.
const UNSENT_BYTES: usize = 32 << 20;

/// Lanes wait for these threads, so they must not be ones that ever wait for a lane.
static THREADS: LazyLock<Result<Pool>> = LazyLock::new(|| Pool::new("decompress", cores()));

pub type StoredPage = (ChunkId, LoadedPage<Bytes>);

/// Yields the pages in order, and works ahead of whoever takes them.
pub fn unpack(file: &Arc<ParquetFile>, pages: Vec<StoredPage>) -> impl Iterator<Item = Result<Unpacked>> + use<> {
    let mut lots: Vec<(usize, Vec<StoredPage>)> = Vec::new();
    for page in pages {
        let bytes = page.1.header.uncompressed_bytes as usize;
        match lots.last_mut() {
            Some((total, lot)) if *total < LOT_BYTES => {
                *total += bytes;
                lot.push(page);
            }
            _ => lots.push((bytes, vec![page])),
        }
    }
    let (file, is_only_lot) = (file.clone(), lots.len() == 1);
    let start = move |(bytes, lot): (usize, Vec<StoredPage>)| {
        let file = file.clone();
        let job = move || lot.iter().map(|page| unpack_one(&file, page)).collect::<Result<Vec<_>>>();
        if is_only_lot {
            return Ok((bytes, future::ready(job()).left_future()));
        }
        Ok((bytes, THREADS.as_ref().map_err(Clone::clone)?.run(job).right_future()))
    };
    let window = Window { running: cores(), bytes: UNSENT_BYTES, slow_start: false };
    let size = |lot: &Vec<Unpacked>| lot.iter().map(|page| page.body.len()).sum();
    block_on_stream(Box::pin(window::in_order(stream::iter(lots).map(start).boxed(), window, size)))
        .flat_map(|lot| lot.map_or_else(|error| vec![Err(error)], |pages| pages.into_iter().map(Ok).collect()))
}

fn unpack_one(file: &ParquetFile, (chunk, page): &StoredPage) -> Result<Unpacked> {
    let (codec, leaf) = (file.footer.chunk(*chunk).compression_codec(), file.footer.leaf(chunk.leaf));
    Unpacked::new(page, codec, leaf).map_err(|error| file.locate(error.in_page(page.id), *chunk))
}
