//! Runs one part for its client, on a worker or on the coordinator.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow_flight::FlightData;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::execute_stream;
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use futures::{StreamExt, TryStreamExt, future, stream};
use pagescan_cluster::dial::Dialer;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::flight::ipc::FlightStream;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::encoding;
use super::messages::{Progress, Work};
use crate::datafusion::limits::{memory, threads};
use crate::datafusion::session;
use crate::runtime::Runtime;
use crate::runtime::errors::from_engine;
use crate::stages::{ScanCodec, Scans};

const QUEUED_MESSAGES: usize = 2;
const REPORT_EVERY: Duration = Duration::from_millis(500);

/// The way to the client of a part. Its stream ends in an error unless [`Self::end`] says otherwise.
pub struct Client {
    messages: mpsc::Sender<FlightData>,
    outcome: oneshot::Sender<Result<()>>,
}

impl Client {
    /// The stream has no message until the part runs, so a driver may still turn to another location if it fails.
    pub fn new() -> (Self, FlightStream) {
        let ((messages, received), (outcome, ended)) = (mpsc::channel(QUEUED_MESSAGES), oneshot::channel());
        let dropped = || Error::new(ErrorKind::Cancelled, "the ticket was used already, or its query has ended");
        let ending = async move { ended.await.unwrap_or_else(|_| Err(dropped())).err().map(Status::from).map(Err) };
        let all = ReceiverStream::new(received).map(Ok).chain(stream::once(ending).filter_map(future::ready));
        (Self { messages, outcome }, all.boxed())
    }

    pub fn end(self, outcome: Result<()>) {
        _ = self.outcome.send(outcome);
    }
}

#[derive(Clone)]
pub struct Runner {
    /// The worker in this process, if there is one.
    pub own: Option<Arc<dyn WorkerApi>>,
    pub runtime: Runtime,
    pub dialer: Dialer,
}

impl Runner {
    /// Dropping the future stops the part.
    pub async fn run(&self, work: Work, client: &Client, mut report: impl FnMut(Progress) + Send) -> Result<()> {
        let (scans, rows, memory) = (Arc::<Scans>::default(), Arc::<AtomicU64>::default(), self.runtime.for_query());
        let pool = memory.memory_pool.clone();
        let sending = self.clone().send(work, memory, scans.clone(), rows.clone(), client.messages.clone());
        let mut running = std::pin::pin!(threads::run(pool, Box::pin(sending)));
        loop {
            let outcome = tokio::select! {
                biased;
                outcome = &mut running => Some(outcome),
                () = client.messages.closed() => Some(Err(client_has_gone())),
                () = tokio::time::sleep(REPORT_EVERY) => None,
            };
            report(Progress { new_rows: rows.swap(0, Relaxed), scans: scans.progress() });
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }

    async fn send(
        self,
        Work { plan, schema }: Work,
        memory: Arc<RuntimeEnv>,
        scans: Arc<Scans>,
        rows: Arc<AtomicU64>,
        client: mpsc::Sender<FlightData>,
    ) -> Result<()> {
        let start = || {
            let mut state = SessionStateBuilder::new_with_default_features().with_runtime_env(memory).build();
            self.runtime.configure(state.config_mut().options_mut());
            let (context, codec) =
                (session::with_functions(state)?.task_ctx(), ScanCodec::new(self.own, self.dialer, scans));
            let plan = physical_plan_from_bytes_with_extension_codec(&plan, &context, &codec)?;
            execute_stream(memory::guard(plan)?, context)
        };
        let batches = start().map_err(from_engine)?.try_filter(|batch| future::ready(batch.num_rows() > 0));
        let counted = batches.map(move |batch| {
            let batch = batch?;
            // Like the coordinator, it refuses a batch whose shared strings are too much to spell out.
            memory::reserve_for_sending(&batch)?;
            rows.fetch_add(batch.num_rows() as u64, Relaxed);
            Ok(batch)
        });
        let mut messages = encoding::messages(schema, counted.map_err(from_engine).boxed());
        while let Some(message) = messages.try_next().await? {
            client.send(message).await.map_err(|_| client_has_gone())?;
        }
        Ok(())
    }
}

fn client_has_gone() -> Error {
    Error::new(ErrorKind::Cancelled, "the client of one of its endpoints stopped reading or went away")
}
