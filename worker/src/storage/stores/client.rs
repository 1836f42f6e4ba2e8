//! The requests that a bucket gets.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

use super::connect::connect;
use super::url::Bucket;
use super::version::Version;
use super::{failure, network};
use crate::settings::Variables;
use crate::storage::file_changed;
use crate::{Error, ErrorKind, Result};

/// How often a listing starts again after its connection is cut.
const RESTARTS: usize = 4;
/// The names by which to tell what a folder is. Every store sends as many in one page.
const SAMPLE: usize = 256;

pub struct Client {
    pub bucket: Bucket,
    store: Arc<dyn ObjectStore>,
    variables: Arc<Variables>,
}

async fn restarting<T, Attempt: Future<Output = object_store::Result<T>>>(
    attempt: impl Fn() -> Attempt,
) -> object_store::Result<T> {
    for _ in 0..RESTARTS {
        match attempt().await {
            Err(error) if failure::is_cut(&error) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

impl Client {
    pub fn new(bucket: Bucket, variables: Arc<Variables>, follows_redirects: bool) -> Result<Self> {
        Ok(Self { store: connect(&bucket, &variables, follows_redirects)?, bucket, variables })
    }

    fn explain(&self, error: object_store::Error) -> Error {
        let error = failure::explain(&error, self.bucket.service);
        Error::new(error.kind(), self.variables.without_secrets(error.to_string()))
    }

    /// Makes a request that has been prepared, when its turn comes.
    pub async fn send<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        let _turn = network::turn().await?;
        request.await.map_err(|error| self.explain(error))
    }

    /// The object appears only when the upload is completed.
    pub async fn begin_upload(&self, key: &Path) -> Result<Box<dyn MultipartUpload>> {
        self.send(self.store.put_multipart(key)).await
    }

    /// Says whether it could, which it cannot if the object exists. No other writer may have the same `content`.
    pub async fn create(&self, key: &Path, content: Bytes) -> Result<bool> {
        let put = async {
            let Err(error) = self.store.put_opts(key, content.clone().into(), PutMode::Create.into()).await else {
                return Ok(true);
            };
            // The store may have taken a try whose answer was lost.
            match async { self.store.get(key).await?.bytes().await }.await {
                Ok(there) => Ok(there == content),
                Err(_) => Err(error),
            }
        };
        self.send(put).await
    }

    /// Those that are not there count as deleted.
    pub async fn delete(&self, keys: Vec<Path>) -> Result<()> {
        let outcomes = self.store.delete_stream(stream::iter(keys).map(Ok).boxed()).map(|outcome| match outcome {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => outcome.map(drop),
        });
        self.send(outcomes.try_collect()).await
    }

    /// `None` if there is no such object.
    pub async fn head(&self, key: &Path) -> Result<Option<ObjectMeta>> {
        let _turn = network::turn().await?;
        match self.store.head(key).await.map_err(|error| self.explain(error)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Every object at any depth.
    pub async fn all_below(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        let _turn = network::turn().await?;
        restarting(|| self.store.list(Some(folder)).try_collect()).await.map_err(|error| self.explain(error))
    }

    pub async fn directly_in(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        let _turn = network::turn().await?;
        let listed = restarting(|| self.store.list_with_delimiter(Some(folder))).await;
        Ok(listed.map_err(|error| self.explain(error))?.objects)
    }

    /// The first few objects at any depth, or none if the credentials may not list there or a key is malformed.
    pub async fn sample(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        let _turn = network::turn().await?;
        match restarting(|| self.store.list(Some(folder)).take(SAMPLE).try_collect()).await {
            Err(error) if failure::is_denied(&error) || matches!(error, object_store::Error::InvalidPath { .. }) => {
                Ok(Vec::new())
            }
            outcome => outcome.map_err(|error| self.explain(error)),
        }
    }

    /// Exactly these bytes of this very version, in the pieces that they came in.
    pub async fn get(&self, key: &Path, version: &Version, range: Range<u64>) -> Result<Vec<Bytes>> {
        let _turn = network::turn().await?;
        let explain = |error| match self.explain(error) {
            error if error.kind() == ErrorKind::NotFound => file_changed(),
            error => error,
        };
        let wanted = range.end - range.start;
        let options =
            GetOptions { if_match: Some(version.if_match()), range: Some(range.into()), ..Default::default() };
        let response = self.store.get_opts(key, options).await.map_err(explain)?;
        // A web server may ignore If-Match.
        if !Version::of(&response.meta)?.is_same(version) {
            return Err(file_changed());
        }
        let (mut body, mut pieces, mut received) = (response.into_stream(), Vec::new(), 0);
        while received <= wanted
            && let Some(piece) = body.try_next().await.map_err(explain)?
        {
            received += piece.len() as u64;
            pieces.push(piece);
        }
        match received == wanted {
            true => Ok(pieces),
            false => Err(Error::new(ErrorKind::Io, format!("the store sent {received} bytes for a range of {wanted}"))),
        }
    }
}
