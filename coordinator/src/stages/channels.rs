//! The engine's calls between stages go over our connections, and name their query.

use async_trait::async_trait;
use axum::http::{HeaderValue, Request};
use datafusion::common::Result;
use datafusion_distributed::grpc::create_worker_client;
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use pagescan_shared::dial::{Dialer, Link};
use tonic::body::Body;
use tower::ServiceExt;
use url::Url;

use crate::errors::to_engine;

pub const QUERY_HEADER: &str = "pagescan-query";

pub struct Channels {
    pub dialer: Dialer,
    pub query: HeaderValue,
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let (link, query) = (self.dialer.link(url.as_str()).map_err(to_engine)?, self.query.clone());
        Ok(create_worker_client(Link::new(link.map_request(move |mut request: Request<Body>| {
            request.headers_mut().insert(QUERY_HEADER, query.clone());
            request
        }))))
    }
}
