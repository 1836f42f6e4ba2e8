//! TLS for the HTTP port. tonic's own turns away clients that ask for HTTP/1.1.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, stream};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_rustls::server::TlsStream;
use tonic::transport::server::TcpIncoming;

use crate::credentials::ServerCredentials;

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(15);

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.with_context(|| format!("cannot read {}", path.display()))
}

/// It lets in callers without a certificate, since a probe has none.
pub fn acceptor(credentials: &ServerCredentials) -> Result<Option<TlsAcceptor>> {
    let (Some(cert), Some(key)) = (&credentials.own.tls_cert, &credentials.own.tls_key) else { return Ok(None) };
    #[expect(deprecated, reason = "it is the provider that tonic uses on the Flight port")]
    let provider = Arc::new(ring::default_provider());
    let callers = match &credentials.tls_client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(authority) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(authority)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .allow_unauthenticated()
                .build()?
        }
    };
    let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read {}", key.display()))?;
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(callers)
        .with_single_cert(certificates(cert)?, key);
    Ok(Some(Arc::new(config.context("the TLS files are unusable")?).into()))
}

/// The connections whose handshake succeeds. None waits for another's.
pub fn secured(incoming: TcpIncoming, acceptor: TlsAcceptor) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    incoming.flat_map_unordered(None, move |connection| {
        let handshake =
            connection.map(|connection| tokio::time::timeout(HANDSHAKE_WITHIN, acceptor.accept(connection)));
        let outcome = async move {
            match handshake {
                Ok(handshake) => handshake.await.ok()?.ok().map(Ok),
                Err(error) => Some(Err(error)),
            }
        };
        stream::once(outcome).filter_map(std::future::ready).boxed()
    })
}
