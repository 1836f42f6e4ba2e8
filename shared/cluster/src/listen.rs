//! A server's port: TLS, tokens, and the calls that are under way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use http_body_util::BodyExt;
use pagescan_error::{Error, ErrorKind, Result, with_causes};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::{Server, ServerTlsConfig};
use tower::ServiceExt;

use crate::callers::{Callers, token_shown};
use crate::handover::{self, Phase};
use crate::user::User;

const HANDSHAKE: &str = "/arrow.flight.protocol.FlightService/Handshake";
const DO_GET: &str = "/arrow.flight.protocol.FlightService/DoGet";
/// A client that is frozen or cut off loses its calls after twice this.
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection is closed if so many of its calls end before they are seen. A stopped shuffle ends one for each partition.
const ABANDONED_CALLS: usize = 1024;
/// A query's calls follow each other more closely than this.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Gate {
    tls: Option<ServerTlsConfig>,
    callers: Callers,
    /// When a call last ended. Each open call holds it.
    calls: Arc<Mutex<Instant>>,
    phase: watch::Sender<Phase>,
    guests: Option<Routes>,
}

/// Each request has one among its extensions. The port is not quiet while it is held.
pub struct Call(Arc<Mutex<Instant>>);

impl Drop for Call {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}

impl Gate {
    pub fn new(tls: Option<ServerTlsConfig>, tokens: Vec<String>) -> Self {
        Self::admitting(tls, Callers { tokens: tokens.into(), users: None })
    }

    pub fn admitting(tls: Option<ServerTlsConfig>, callers: Callers) -> Self {
        Self {
            tls,
            callers,
            calls: Arc::new(Mutex::new(Instant::now())),
            phase: watch::Sender::new(Phase::Serving),
            guests: None,
        }
    }

    /// A `DoGet` without a valid token goes to these routes, and is not refused here.
    pub fn with_guests(self, guests: Routes) -> Self {
        Self { guests: Some(guests), ..self }
    }

    /// Fails at once if the certificate or key is unusable. Otherwise the future serves until it is dropped, or
    /// has handed all its clients over.
    pub fn serve(&self, listener: TcpListener, routes: Routes) -> Result<impl Future<Output = Result<()>> + use<>> {
        let (callers, calls) = (self.callers.clone(), Arc::downgrade(&self.calls));
        let guests = self.guests.clone().map(Routes::into_axum_router);
        let guarded = routes.into_axum_router().layer(from_fn(move |mut request: Request, next: Next| {
            let (admitted, call) = (admit(&callers, &mut request), calls.upgrade().map(Call).map(Arc::new));
            let guests = guests.clone().filter(|_| request.uri().path() == DO_GET);
            if let Some(call) = call.clone() {
                request.extensions_mut().insert(call);
            }
            async move {
                let (session, mut response) = match (admitted, guests) {
                    (Ok(session), _) => (session, next.run(request).await),
                    (Err(()), Some(guests)) => {
                        (None, guests.oneshot(request).await.unwrap_or_else(|never| match never {}))
                    }
                    (Err(()), None) => return refusal(),
                };
                response.headers_mut().extend(session.map(|bearer| (AUTHORIZATION, bearer)));
                holding(response, call)
            }
        }));
        let mut server =
            Server::builder().http2_keepalive_interval(Some(PING_TIMEOUT)).http2_keepalive_timeout(Some(PING_TIMEOUT));
        server = server.http2_max_pending_accept_reset_streams(Some(ABANDONED_CALLS));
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

/// Notes the request's [`User`] in it. A handshake may give a token as its Basic password, and gets back the header for
/// the calls that follow.
fn admit(callers: &Callers, request: &mut Request) -> Result<Option<HeaderValue>, ()> {
    let handshake = request.uri().path() == HANDSHAKE;
    let user: Arc<User> = callers.identify(request, handshake).ok_or(())?;
    request.extensions_mut().insert(user);
    let token = token_shown(request, true).filter(|_| handshake && !callers.are_all_let_in());
    token.map(|token| HeaderValue::from_bytes(&[b"Bearer ", &token[..]].concat()).map_err(drop)).transpose()
}

fn refusal() -> Response {
    Status::unauthenticated("no valid token; send one as `Bearer TOKEN`, or as the password at the handshake")
        .into_http()
}
