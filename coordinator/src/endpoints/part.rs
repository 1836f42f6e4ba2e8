//! One part as its coordinator sees it. It goes to the first client that brings its ticket, here or to its worker.

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use arrow_flight::flight_service_client::FlightServiceClient;
use bytes::Bytes;
use futures::FutureExt;
use pagescan_cluster::dial::Dialer;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::flight::calls::MAX_MESSAGE_BYTES;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::messages::{self, Order, Progress, Report, Work};
use super::runner::{Client, Runner};
use super::split::Share;
use super::ticket;

/// A worker that takes longer to answer is left out.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// The open call to a part's worker.
struct Call {
    orders: mpsc::UnboundedSender<FlightData>,
    reports: Streaming<FlightData>,
}

impl Call {
    async fn open(url: &str, ticket: Bytes, dialer: &Dialer) -> Result<Self> {
        let mut worker = FlightServiceClient::new(dialer.link(url)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let (orders, to_send) = mpsc::unbounded_channel();
        _ = orders.send(messages::encode(&Order::Offer(ticket))?);
        let mut reports = worker.do_exchange(UnboundedReceiverStream::new(to_send)).boxed().await?.into_inner();
        messages::next::<Report>(&mut reports).await?;
        Ok(Self { orders, reports })
    }

    /// If the call has broken, its reports say so.
    fn order(&self, order: &Order) -> Result<()> {
        messages::encode(order).map(|message| _ = self.orders.send(message))
    }
}

pub struct Part {
    share: Share,
    call: Option<Call>,
    claimed_here: oneshot::Receiver<Client>,
    /// Of a part that runs here.
    client: Option<Client>,
}

impl Part {
    pub async fn offer(share: Share, ticket: Bytes, claimed_here: oneshot::Receiver<Client>, dialer: &Dialer) -> Self {
        let call = tokio::time::timeout(ANSWER_WITHIN, Call::open(&share.url, ticket, dialer)).await;
        let call = call.ok().and_then(Result::ok);
        if call.is_none() {
            tracing::warn!("the worker at {} does not answer, so the coordinator will send its part", share.url);
        }
        Self { share, call, claimed_here, client: None }
    }

    /// That of its worker, if the worker is waiting for the client.
    pub fn url(&self) -> Option<&str> {
        self.call.as_ref().map(|_| &*self.share.url)
    }

    /// Ends when a client has come. From then on the ticket is good nowhere else.
    pub async fn claimed(&mut self) {
        let there = async {
            if let Some(call) = &mut self.call
                && let Ok(Report::Claimed) = messages::next(&mut call.reports).await
            {
                return;
            }
            std::future::pending().await
        };
        self.client = tokio::select! {
            Ok(client) = &mut self.claimed_here => Some(client),
            () = there => None,
        };
        self.claimed_here.close();
        if self.client.is_some() {
            self.call.take().inspect(|call| _ = call.order(&Order::Stop(ticket::used())));
        } else if let Ok(late) = self.claimed_here.try_recv() {
            late.end(Err(ticket::used()));
        }
    }

    /// Call it once it is claimed.
    pub async fn run(&mut self, schema: SchemaRef, runner: &Runner, note: impl Fn(Progress) + Send) -> Result<()> {
        let work = Work { plan: std::mem::take(&mut self.share.plan), schema };
        let Some(call) = &mut self.call else {
            runner.run(work, self.client.as_ref().expect("a claimed part has a client or a call"), note).await?;
            self.client.take().into_iter().for_each(|client| client.end(Ok(())));
            return Ok(());
        };
        call.order(&Order::Run(work))?;
        let url = &self.share.url;
        let lost = |why| Error::new(ErrorKind::WorkerLost, format!("lost the worker at {url}, which sent rows: {why}"));
        let outcome = loop {
            match messages::next(&mut call.reports).await.map_err(lost)? {
                Report::Progress(progress) => note(progress),
                Report::Done(outcome) => break outcome,
                Report::Ready | Report::Claimed => {}
            }
        };
        self.call = None;
        outcome
    }

    /// Gives the error to its client, if it has one and has not ended.
    pub async fn stop(&mut self, error: Error) {
        self.claimed_here.close();
        if let Some(client) = self.client.take().or_else(|| self.claimed_here.try_recv().ok()) {
            client.end(Err(error.clone()));
        }
        if let Some(mut call) = self.call.take() {
            _ = call.order(&Order::Stop(error));
            // Hanging up at once could overtake the order.
            let heard = async { while let Ok(Some(_)) = call.reports.message().await {} };
            _ = tokio::time::timeout(ANSWER_WITHIN, heard).await;
        }
    }
}
