//! Sends a call again if the server has provably not taken it.
//!
//! That happens to calls which meet the GOAWAY of a server that is draining. Other gRPC libraries send those again by
//! themselves, and tonic does not.

use std::error::Error;

use axum::http::Request;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use tonic::body::Body;
use tower::{ServiceExt, service_fn};

use crate::dial::Link;

const MAX_RESENDS: usize = 3;

/// Either it was never sent, or it came after the last call that the GOAWAY promised to answer.
fn was_not_taken(error: &(dyn Error + 'static)) -> bool {
    let is_polite = |end: &h2::Error| end.is_go_away() && end.is_remote() && end.reason() == Some(h2::Reason::NO_ERROR);
    error.downcast_ref().is_some_and(hyper::Error::is_canceled)
        || error.downcast_ref().is_some_and(is_polite)
        || error.source().is_some_and(was_not_taken)
}

/// It reads each request to its end before it sends any of it, so a request must not wait for its answer.
pub fn resending(link: Link) -> Link {
    Link::new(service_fn(move |request: Request<Body>| {
        let link = link.clone();
        async move {
            let (head, body) = request.into_parts();
            let chunks = StreamExt::collect::<Vec<_>>(body.into_data_stream()).await;
            let mut resends = 0;
            loop {
                let body = Body::new(axum::body::Body::from_stream(stream::iter(chunks.clone())));
                match link.clone().oneshot(Request::from_parts(head.clone(), body)).await {
                    Err(error) if resends < MAX_RESENDS && was_not_taken(&error) => resends += 1,
                    answer => return answer,
                }
            }
        }
    }))
}
