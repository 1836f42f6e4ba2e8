//! Reads ranges of one version of an object, from the disk cache or else from its store.

use std::sync::Arc;

use object_store::path::Path;

use super::client::Client;
use super::disk_cache::{self, BLOCK_BYTES, DiskCache};
use super::network;
use super::version::Version;
use crate::storage::{Memory, OpenFile, RangeReader, ReadLimits};
use crate::{Result, Settings, Stats};

/// So many bytes take less time to arrive than another request takes to start.
const MIN_GAP: u64 = 64 << 10;
/// One connection is slow, so a longer range is fetched over several.
const REQUEST_BYTES: usize = 1 << 20;

pub struct Object {
    pub client: Arc<Client>,
    pub key: Path,
    pub version: Version,
}

struct ObjectReader {
    object: Arc<Object>,
    /// With the object's name in it.
    cache: Option<(Arc<DiskCache>, String)>,
}

pub fn open(object: Arc<Object>, cache: Option<Arc<DiskCache>>, settings: &Settings) -> OpenFile {
    let (bucket, key) = (&object.client.bucket, object.key.as_ref());
    let limits = ReadLimits {
        alignment: if cache.is_some() { BLOCK_BYTES } else { 1 },
        max_gap: settings.coalesce_gap.max(MIN_GAP),
        max_bytes: settings.max_read,
    };
    let (stat, cache) =
        (object.version.stat(bucket, key), cache.map(|cache| (cache, object.version.name(bucket, key))));
    OpenFile { stat, limits, reader: Box::new(ObjectReader { object, cache }) }
}

impl RangeReader for ObjectReader {
    fn read(&self, ranges: &mut [(u64, &mut [u8])], _: Memory, stats: &mut Stats) -> Result<()> {
        let mut requests = Vec::new();
        for (offset, buffer) in ranges {
            let length = self.object.version.size.saturating_sub(*offset).min(buffer.len() as u64);
            stats.bytes_read += length;
            let (offset, buffer) = (*offset, &mut buffer[..length as usize]);
            let lacking = match &self.cache {
                Some((cache, name)) => disk_cache::by_segment(offset, buffer)
                    .filter_map(|(offset, buffer)| cache.read(name, offset, buffer))
                    .collect(),
                None => vec![(offset, buffer)],
            };
            stats.read_requests += u64::from(lacking.is_empty());
            for (offset, buffer) in lacking {
                for (offset, buffer) in (offset..).step_by(REQUEST_BYTES).zip(buffer.chunks_mut(REQUEST_BYTES)) {
                    let (object, range) = (self.object.clone(), offset..offset + buffer.len() as u64);
                    let get = async move { object.client.get(&object.key, &object.version, range).await };
                    requests.push((offset, buffer, network::start(get)?));
                }
            }
        }
        stats.read_requests += requests.len() as u64;
        for (offset, buffer, request) in requests {
            let mut filled = 0;
            for piece in request.wait()? {
                buffer[filled..filled + piece.len()].copy_from_slice(&piece);
                filled += piece.len();
            }
            if let Some((cache, name)) = &self.cache {
                cache.write(name, offset, buffer);
            }
        }
        Ok(())
    }
}
