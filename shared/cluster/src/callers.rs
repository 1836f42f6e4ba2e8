//! From a request's token or certificate to its user.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use subtle::ConstantTimeEq;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};

use crate::user::User;

pub trait Users: Send + Sync {
    fn by_token(&self, token: &[u8]) -> Option<Arc<User>>;
    /// Its authority has been checked.
    fn by_certificate(&self, der: &[u8]) -> Option<Arc<User>>;
}

/// With neither tokens nor users, every caller is an administrator.
#[derive(Clone, Default)]
pub struct Callers {
    /// Those of administrators.
    pub tokens: Arc<[String]>,
    pub users: Option<Arc<dyn Users>>,
}

impl Callers {
    pub fn are_all_let_in(&self) -> bool {
        self.tokens.is_empty() && self.users.is_none()
    }

    /// A token decides, and a certificate counts only without one. See [`token_shown`] for `as_password`.
    pub fn identify(&self, request: &Request, as_password: bool) -> Option<Arc<User>> {
        if self.are_all_let_in() {
            return Some(User::admin(""));
        }
        if !request.headers().contains_key(AUTHORIZATION) {
            let chain = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>()?.peer_certs()?;
            return self.users.as_ref()?.by_certificate(chain.first()?);
        }
        let given = token_shown(request, as_password)?;
        match (self.tokens.iter().position(|token| token.as_bytes().ct_eq(&given).into()), &self.users) {
            (Some(_), None) => Some(User::admin("")),
            // No user's name has a space.
            (Some(at), Some(_)) => Some(User::admin(format!("token {}", at + 1))),
            (None, users) => users.as_ref()?.by_token(&given),
        }
    }
}

/// What a request bears or, if `as_password` allows it, gives as its Basic password.
pub fn token_shown(request: &Request, as_password: bool) -> Option<Vec<u8>> {
    let (scheme, given) =
        std::str::from_utf8(request.headers().get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(given.as_bytes().to_vec()),
        "basic" if as_password => {
            // Some drivers leave out the padding.
            let pair = STANDARD_NO_PAD.decode(given.trim_end_matches('=')).ok()?;
            pair.splitn(2, |&byte| byte == b':').nth(1).map(<[u8]>::to_vec)
        }
        _ => None,
    }
}
