//! Writes the result of a `COPY` to a store. Every file is an upload in parts, which no reader sees until it is
//! completed, and none is completed before all are whole.

mod place;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::future::join_all;
use object_store::MultipartUpload;
use object_store::path::Path;
use pagescan_protocol::writing::WriteTarget;
use parking_lot::Mutex;

use self::place::Place;
use super::client::Client;
use super::lakes;
use super::network::{self, Pending};
use super::url::Service;
use crate::storage::ResultDraft;
use crate::storage::local::overwrite;
use crate::{Error, Result};

/// S3 wants at least 5 MiB in every part but the last, and takes 10,000 parts. Some stores want them all of one size.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 16;

type Uploads = HashMap<Path, Box<dyn MultipartUpload>>;

pub struct StoreResult {
    place: Arc<Place>,
    /// What each unfinished file has beyond its parts so far.
    rests: HashMap<Path, BytesMut>,
    /// Those that have begun, and are not completed.
    uploads: Arc<Mutex<Uploads>>,
    in_flight: VecDeque<Pending<()>>,
}

impl StoreResult {
    /// Nothing above `top` is looked at.
    pub fn begin(client: Arc<Client>, key: Path, top: Path, target: &WriteTarget) -> Result<Self> {
        if client.bucket.service == Service::Web {
            return Err(Error::unsupported("COPY writes to s3://, gs:// and az://, and not to a web server"));
        }
        let place = Arc::new(Place::new(client, key, target));
        let own = place.clone();
        let check = async move {
            lakes::check_above(&own.client, &own.key, &top).await.map_err(overwrite::within_a_table)?;
            own.check().await
        };
        network::start(check)?.wait()?;
        Ok(Self { place, rests: HashMap::new(), uploads: Arc::default(), in_flight: VecDeque::new() })
    }

    fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.in_flight.len() > in_flight {
            self.in_flight.pop_front().map_or(Ok(()), Pending::wait)?;
        }
        Ok(())
    }

    /// A file's parts are numbered in the order of these calls.
    fn send(&mut self, key: &Path, part: Bytes, is_last: bool) -> Result<()> {
        self.wait_until(PARTS_IN_FLIGHT - 1)?;
        let client = self.place.client.clone();
        if let Some(upload) = self.uploads.lock().get_mut(key) {
            let request = upload.put_part(part.into());
            self.in_flight.push_back(network::start(async move { client.send(request).await })?);
            return Ok(());
        }
        let (key, uploads) = (key.clone(), self.uploads.clone());
        self.in_flight.push_back(network::start(async move {
            let mut upload = client.begin_upload(&key).await?;
            let request = upload.put_part(part.into());
            uploads.lock().insert(key, upload);
            client.send(request).await
        })?);
        // The next part needs the upload.
        if is_last { Ok(()) } else { self.in_flight.pop_back().map_or(Ok(()), Pending::wait) }
    }
}

impl ResultDraft for StoreResult {
    fn append(&mut self, name: &str, bytes: Bytes, is_last: bool) -> Result<()> {
        let key = self.place.key_of(name)?;
        let mut rest = self.rests.remove(&key).unwrap_or_default();
        rest.extend_from_slice(&bytes);
        while rest.len() > PART_BYTES {
            self.send(&key, rest.split_to(PART_BYTES).freeze(), false)?;
        }
        if is_last {
            return self.send(&key, rest.freeze(), true);
        }
        self.rests.insert(key, rest);
        Ok(())
    }

    fn publish(mut self: Box<Self>) -> Result<()> {
        self.wait_until(0)?;
        let (place, uploads) = (self.place.clone(), self.uploads.clone());
        let publish = async move {
            let mut own = std::mem::take(&mut *uploads.lock());
            let outcome = place.publish(&mut own).await;
            *uploads.lock() = own;
            outcome
        };
        network::start(publish)?.wait()
    }
}

impl Drop for StoreResult {
    /// A store keeps the parts of an upload, and charges for them, until it is aborted.
    fn drop(&mut self) {
        self.in_flight.drain(..).for_each(|request| _ = request.wait());
        let (place, mut uploads) = (self.place.clone(), std::mem::take(&mut *self.uploads.lock()));
        let abort = async move {
            let mut requests = Vec::new();
            for upload in uploads.values_mut() {
                requests.push(place.client.send(upload.abort()));
            }
            join_all(requests).await.into_iter().collect::<Result<()>>()
        };
        if let Err(error) = network::start(abort).and_then(Pending::wait) {
            tracing::warn!("the uploads of a COPY that failed could not be aborted: {error}");
        }
    }
}
