//! Connections to other nodes, with this process's credentials.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderValue, Request, Response};
use lru::LruCache;
use pagescan_error::{Error, Result, with_causes};
use parking_lot::Mutex;
use tonic::body::Body;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

/// HTTP/2 credit: about two result messages ahead per stream.
const STREAM_WINDOW: u32 = 4 << 20;
/// For each of the many streams of a shuffle.
const NARROW_STREAM_WINDOW: u32 = 512 << 10;
/// Each frame costs a system call, and those of HTTP/2 have only 16 KiB unless the receiver allows more.
const FRAME_BYTES: u32 = 256 << 10;
/// Room for many stalled streams, so that one slow client does not hold up other queries.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// A peer that is frozen or cut off is noticed within these two together.
const PING_AFTER: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CHANNELS: usize = 4096;
/// A stage's error travels in headers, with any value that it quotes. Past this it would look like a broken stream.
const HEADER_BYTES: u32 = 64 << 20;

/// It connects on first use, and again after a break.
pub type Link = BoxCloneSyncService<Request<Body>, Response<Body>, tonic::transport::Error>;

#[derive(Clone)]
pub struct Dialer {
    tls: Option<ClientTlsConfig>,
    bearer: Option<HeaderValue>,
    stream_window: u32,
    channels: Arc<Mutex<LruCache<String, Channel>>>,
}

impl Default for Dialer {
    fn default() -> Self {
        Self {
            tls: None,
            bearer: None,
            stream_window: STREAM_WINDOW,
            channels: Arc::new(Mutex::new(LruCache::unbounded())),
        }
    }
}

impl fmt::Debug for Dialer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Dialer").finish_non_exhaustive()
    }
}

/// The `http` or `https` form of a Flight URL.
pub fn http_url(url: &str) -> Result<String> {
    let (scheme, address) = match url.split_once("://").unwrap_or(("grpc", url)) {
        ("grpc" | "grpc+tcp" | "http", address) => ("http", address),
        ("grpc+tls" | "https", address) => ("https", address),
        _ => return Err(Error::invalid(format!("{url}: use grpc://HOST:PORT or grpc+tls://HOST:PORT"))),
    };
    let http = format!("{scheme}://{}", address.trim_end_matches('/'));
    Endpoint::from_shared(http.clone()).map_err(|error| Error::invalid(format!("{url}: {error}")))?;
    Ok(http)
}

impl Dialer {
    /// With `tls`, it makes no plain connection.
    pub fn new(tls: Option<ClientTlsConfig>, token: Option<&str>) -> Result<Self> {
        let bearer = token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
        let mut bearer = bearer.map_err(|_| Error::invalid("a token holds a control character"))?;
        bearer.iter_mut().for_each(|bearer| bearer.set_sensitive(true));
        Ok(Self { tls, bearer, ..Self::default() })
    }

    /// The same credentials on connections of their own, whose streams buffer less.
    pub fn for_many_streams(&self) -> Self {
        Self { stream_window: NARROW_STREAM_WINDOW, channels: Self::default().channels, ..self.clone() }
    }

    /// Needs a Tokio runtime.
    pub fn link(&self, url: &str) -> Result<Link> {
        let url = http_url(url)?;
        let mut channels = self.channels.lock();
        let channel = channels.try_get_or_insert(url.clone(), || self.channel(&url))?.clone();
        if channels.len() > MAX_CHANNELS {
            channels.pop_lru();
        }
        let bearer = self.bearer.clone();
        Ok(Link::new(channel.map_request(move |mut request: Request<Body>| {
            request.headers_mut().extend(bearer.clone().map(|bearer| (AUTHORIZATION, bearer)));
            request
        })))
    }

    fn channel(&self, url: &str) -> Result<Channel> {
        let failed = |error: tonic::transport::Error| Error::invalid(format!("{url}: {}", with_causes(&error)));
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(failed)?;
        let endpoint = match (url.starts_with("https:"), self.tls.clone()) {
            (true, tls) => {
                let tls = tls.unwrap_or_else(|| ClientTlsConfig::new().with_native_roots());
                endpoint.tls_config(tls.timeout(PING_TIMEOUT)).map_err(failed)?
            }
            (false, None) => endpoint,
            (false, Some(_)) => {
                return Err(Error::invalid(format!("{url} has no TLS, and this side's flags ask for it")));
            }
        };
        Ok(endpoint
            .connect_timeout(PING_TIMEOUT)
            .http2_keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(self.stream_window)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .http2_max_header_list_size(HEADER_BYTES)
            .connect_lazy())
    }
}
