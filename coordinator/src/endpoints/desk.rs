//! A worker's side of a part. It knows no key and no user: it admits the one ticket that its coordinator has named.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrow_flight::FlightData;
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use pagescan_cluster::dial::Dialer;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::flight::ipc::FlightStream;
use pagescan_protocol::flight::parts::Parts;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use tracing::Instrument;

use super::messages::{self, Order, Report};
use super::runner::{Client, Runner};
use super::ticket::{self, Claims};
use crate::runtime::Runtime;

struct Offer {
    ticket: Bytes,
    /// Until a client has come.
    claim: Option<oneshot::Sender<Client>>,
}

#[derive(Clone)]
pub struct Desk {
    runner: Runner,
    /// One for each open call of a coordinator.
    offers: Arc<Mutex<HashMap<Claims, Offer>>>,
}

/// The error with which a part ends, if this is what its coordinator says.
fn ending(order: Result<Order>) -> Error {
    match order {
        Ok(Order::Stop(error)) => error,
        Ok(_) => Error::internal("a coordinator's order came out of turn"),
        Err(why) => Error::new(ErrorKind::WorkerLost, format!("lost the query's coordinator: {why}")),
    }
}

impl Desk {
    pub fn new(worker: Arc<dyn WorkerApi>, runtime: Runtime, dialer: Dialer) -> Self {
        Self { runner: Runner { own: Some(worker), runtime, dialer }, offers: Arc::default() }
    }

    async fn serve(
        &self,
        mut orders: Streaming<FlightData>,
        claimed: oneshot::Receiver<Client>,
        reports: &mpsc::UnboundedSender<Report>,
    ) {
        let report = |report| _ = reports.send(report);
        report(Report::Ready);
        let client = tokio::select! {
            Ok(client) = claimed => client,
            _ = messages::next::<Order>(&mut orders) => return,
        };
        report(Report::Claimed);
        let work = match messages::next(&mut orders).await {
            Ok(Order::Run(work)) => work,
            other => return client.end(Err(ending(other))),
        };
        let started = Instant::now();
        tracing::info!("part started");
        let outcome = tokio::select! {
            outcome = self.runner.run(work, &client, |progress| report(Report::Progress(progress))) => outcome,
            order = messages::next(&mut orders) => Err(ending(order)),
        };
        tracing::info!(seconds = started.elapsed().as_secs_f64(), "part ended");
        report(Report::Done(outcome.clone()));
        client.end(outcome);
    }
}

#[async_trait]
impl Parts for Desk {
    async fn offer(&self, mut orders: Streaming<FlightData>) -> Result<FlightStream> {
        let Ok(Order::Offer(ticket)) = messages::next(&mut orders).await else {
            return Err(Error::unsupported("a worker runs no statement; send SQL to the coordinator"));
        };
        let (claims, desk) = (Claims::unverified(&ticket)?, self.clone());
        let ((claim, claimed), (reports, to_send)) = (oneshot::channel(), mpsc::unbounded_channel());
        self.offers.lock().insert(claims, Offer { ticket, claim: Some(claim) });
        let serving = async move {
            desk.serve(orders, claimed, &reports).await;
            desk.offers.lock().remove(&claims);
        };
        tokio::spawn(serving.instrument(tracing::error_span!(parent: None, "part", query = %claims.query)));
        Ok(UnboundedReceiverStream::new(to_send).map(|report| Ok(messages::encode(&report)?)).boxed())
    }

    fn redeem(&self, ticket: &[u8]) -> Result<FlightStream> {
        let (claims, mut offers) = (Claims::unverified(ticket)?, self.offers.lock());
        let unknown = "this worker has no such ticket: it was used already or altered, or its query has ended";
        let offer = offers.get_mut(&claims).ok_or_else(|| claims.refusal(Error::new(ErrorKind::NotFound, unknown)))?;
        if !bool::from(offer.ticket[..].ct_eq(ticket)) {
            return Err(ticket::altered());
        }
        let (client, messages) = Client::new();
        _ = offer.claim.take().ok_or_else(ticket::used)?.send(client);
        Ok(messages)
    }
}
