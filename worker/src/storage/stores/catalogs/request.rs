//! One request to a catalog, or to the server of its tokens.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::TryStreamExt;
use object_store::client::{HttpClient, HttpError, HttpRequest};
use reqwest::StatusCode;
use serde_json::Value as Json;

use crate::storage::stores::network;
use crate::{Error, ErrorKind, Result};

const RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// After this, only a last try is made.
const PATIENCE: Duration = Duration::from_secs(20);
const MAX_BYTES: usize = 256 << 20;

pub struct Answer {
    pub status: StatusCode,
    pub body: Bytes,
}

/// It stops reading a body that is too long.
async fn attempt(http: &HttpClient, request: HttpRequest) -> Result<Answer, HttpError> {
    let (head, body) = http.execute(request).await?.into_parts();
    let (mut pieces, mut body) = (body.bytes_stream(), BytesMut::new());
    while body.len() <= MAX_BYTES
        && let Some(piece) = pieces.try_next().await?
    {
        body.extend_from_slice(&piece);
    }
    Ok(Answer { status: head.status, body: body.freeze() })
}

/// It is tried again if the server throttles or fails, or the connection is cut. `who` names the server.
pub async fn send(http: &HttpClient, request: HttpRequest, who: &str) -> Result<Answer> {
    let (_turn, started) = (network::turn().await?, Instant::now());
    for retry in (0..RETRIES).take_while(|_| started.elapsed() < PATIENCE) {
        match attempt(http, request.clone()).await {
            Ok(answer) if !answer.status.is_server_error() && answer.status != StatusCode::TOO_MANY_REQUESTS => {
                return Ok(answer);
            }
            _ => tokio::time::sleep(FIRST_PAUSE * (1 << retry)).await,
        }
    }
    attempt(http, request).await.map_err(|error| {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&cause| cause.source());
        let innermost = causes.last().map(ToString::to_string).unwrap_or_default();
        Error::new(ErrorKind::Io, format!("{who} cannot be reached: {innermost}"))
    })
}

impl Answer {
    /// Of the body, an error has only the kind of failure. The rest may repeat a secret.
    pub fn success(self, who: &str) -> Result<Bytes> {
        if self.body.len() > MAX_BYTES {
            return Err(Error::new(ErrorKind::Io, format!("{who} sends an answer of over {} MiB", MAX_BYTES >> 20)));
        }
        if self.status.is_success() {
            return Ok(self.body);
        }
        let error = serde_json::from_slice::<Json>(&self.body).unwrap_or_default()["error"].clone();
        let is_name = |kind: &&str| kind.len() <= 64 && kind.chars().all(|one| one.is_ascii_alphabetic() || one == '_');
        let kind = error["type"].as_str().or(error.as_str()).filter(is_name);
        let answer = kind.map_or(self.status.to_string(), |kind| format!("{}, {kind}", self.status));
        let message = match self.status.as_u16() {
            401 | 403 | 419 => format!("{who} refuses access ({answer}); check the credentials in --catalog-file"),
            300..=399 => {
                format!("{who} answers with a redirect ({answer}), which is not followed; check --catalog-file")
            }
            _ => format!("{who} answers {answer}"),
        };
        Err(Error::new(ErrorKind::Io, message))
    }
}
