//! Lets in those whom the Flight port would.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{HOST, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use pagescan_cluster::callers::Callers;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};

use crate::credentials::ServerCredentials;

pub struct Access {
    callers: Callers,
    needs_certificate: bool,
    /// Whether nothing guards it but being on loopback.
    local_only: bool,
}

impl Access {
    pub fn new(credentials: &ServerCredentials) -> Result<Self> {
        Ok(Self {
            callers: credentials.callers()?,
            needs_certificate: credentials.tls_client_ca.is_some(),
            local_only: !credentials.authenticates_callers()
                && !credentials.allow_anonymous
                && credentials.own.tls_cert.is_none(),
        })
    }
}

/// Any web site can point a name of its own at loopback, and have its visitor's browser read from there.
fn names_this_machine(request: &Request) -> bool {
    let header = || Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok();
    request.uri().authority().cloned().or_else(header).is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    })
}

pub async fn guard(State(access): State<Arc<Access>>, mut request: Request, next: Next) -> Response {
    // The handshake has refused any certificate that is not from the authority.
    let tls = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>();
    if access.needs_certificate && tls.and_then(TlsConnectInfo::peer_certs).is_none() {
        return (StatusCode::FORBIDDEN, "this page needs a client certificate\n").into_response();
    }
    let Some(user) = access.callers.identify(&request, true) else {
        let advice = "no valid token; send one as `Bearer TOKEN`, or as the password with any user name\n";
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"pagescan\"")], advice).into_response();
    };
    if access.local_only && !names_this_machine(&request) {
        let advice = "without credentials or --allow-anonymous, ask for this page by its address or as localhost\n";
        return (StatusCode::FORBIDDEN, advice).into_response();
    }
    request.extensions_mut().insert(user);
    next.run(request).await
}
