//! A server's port: TLS, tokens, and the calls that are under way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http_body_util::BodyExt;
use pagescan_error::{Error, ErrorKind, Result, with_causes};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::{Server, ServerTlsConfig};

use crate::handover::{self, Phase};

const HANDSHAKE: &str = "/arrow.flight.protocol.FlightService/Handshake";
/// A client that is frozen or cut off loses its calls after twice this.
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// A query's calls follow each other more closely than this.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Gate {
    tls: Option<ServerTlsConfig>,
    /// With none, every call is let in.
    tokens: Arc<[String]>,
    /// When a call last ended. Each open call holds it.
    calls: Arc<Mutex<Instant>>,
    phase: watch::Sender<Phase>,
}

struct Call(Arc<Mutex<Instant>>);

impl Drop for Call {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}

impl Gate {
    pub fn new(tls: Option<ServerTlsConfig>, tokens: Vec<String>) -> Self {
        Self {
            tls,
            tokens: tokens.into(),
            calls: Arc::new(Mutex::new(Instant::now())),
            phase: watch::Sender::new(Phase::Serving),
        }
    }

    /// Fails at once if the certificate or key is unusable. Otherwise the future serves until it is dropped, or
    /// has handed all its clients over.
    pub fn serve(&self, listener: TcpListener, routes: Routes) -> Result<impl Future<Output = Result<()>> + use<>> {
        let (tokens, calls) = (self.tokens.clone(), Arc::downgrade(&self.calls));
        let guarded = routes.into_axum_router().layer(from_fn(move |request: Request, next: Next| {
            let (admitted, call) = (admit(&tokens, &request), calls.upgrade().map(Call));
            async move {
                let Ok(session) = admitted else { return refusal() };
                let mut response = next.run(request).await;
                response.headers_mut().extend(session.map(|bearer| (AUTHORIZATION, bearer)));
                holding(response, call)
            }
        }));
        let mut server =
            Server::builder().http2_keepalive_interval(Some(PING_TIMEOUT)).http2_keepalive_timeout(Some(PING_TIMEOUT));
        if let Some(tls) = self.tls.clone() {
            let unusable = |error| Error::invalid(format!("the TLS files are unusable: {}", with_causes(&error)));
            server = server.tls_config(tls.timeout(PING_TIMEOUT)).map_err(unusable)?;
        }
        let serving = handover::serve(server, guarded.into(), listener, self.phase.subscribe());
        Ok(async { serving.await.map_err(|error| Error::new(ErrorKind::Io, with_causes(&error))) })
    }

    /// Asks the clients to connect again, and after `open_for` refuses those that still come here. Never returns.
    pub async fn hand_over<T>(&self, open_for: Duration) -> T {
        self.phase.send_replace(Phase::Moving);
        tokio::time::sleep(open_for).await;
        self.phase.send_replace(Phase::Closed);
        std::future::pending().await
    }

    /// Waits until no call has been open for a while.
    pub async fn until_quiet(&self) {
        *self.calls.lock() = Instant::now();
        while Arc::strong_count(&self.calls) > 1 || self.calls.lock().elapsed() < QUIET {
            tokio::time::sleep(QUIET / 20).await;
        }
    }
}

/// Keeps `held` until the response has ended, or its client has gone.
pub fn holding(response: Response, held: impl Send + 'static) -> Response {
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let _held = &held;
            frame
        }))
    })
}

/// A handshake may give a token as its Basic password. It gets back the header for the calls that follow.
fn admit(tokens: &[String], request: &Request) -> Result<Option<HeaderValue>, ()> {
    if tokens.is_empty() {
        return Ok(None);
    }
    let handshake = request.uri().path() == HANDSHAKE;
    let token = token_shown(tokens, request.headers(), handshake).ok_or(())?;
    handshake.then(|| HeaderValue::try_from(format!("Bearer {token}")).map_err(drop)).transpose()
}

/// Which of the tokens a request bears or, if `as_password` allows it, gives as its Basic password.
pub fn token_shown<'a>(tokens: &'a [String], headers: &HeaderMap, as_password: bool) -> Option<&'a String> {
    let (scheme, given) = std::str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    let given = match scheme.to_ascii_lowercase().as_str() {
        "bearer" => given.as_bytes().to_vec(),
        "basic" if as_password => {
            // Some drivers leave out the padding.
            let pair = STANDARD_NO_PAD.decode(given.trim_end_matches('=')).ok()?;
            pair.splitn(2, |&byte| byte == b':').nth(1)?.to_vec()
        }
        _ => return None,
    };
    tokens.iter().find(|token| token.as_bytes().ct_eq(&given).into())
}

fn refusal() -> Response {
    Status::unauthenticated("no valid token; send one as `Bearer TOKEN`, or as the password at the handshake")
        .into_http()
}
