//! A query whose result is sent in parts, from its endpoints to the end of its last part.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow_flight::{FlightEndpoint, Ticket};
use futures::future::{join_all, try_join_all};
use pagescan_cluster::user::User;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_format::types::plain_schema;
use pagescan_protocol::flight::ipc::FlightStream;
use pagescan_protocol::query_id::QueryId;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;
use tonic::metadata::MetadataMap;

use super::messages::Progress;
use super::part::Part;
use super::runner::{Client, Runner};
use super::split::{Split, split};
use super::ticket::{self, Claims, Signer};
use crate::datafusion::limits::threads;
use crate::query::{Coordinator, Permit, Query};

const HEADER: &str = "pagescan-endpoints";
/// Flight's name for the server that gave the endpoint, at whatever address the client has reached it.
const THIS_SERVER: &str = "arrow-flight-reuse-connection://?";
/// For this long after a query has failed, those who bring one of its tickets learn why.
const FAILURE_KEPT: Duration = Duration::from_secs(10);
const MIN_PLAN_BYTES: usize = 64 << 20;

/// Whether a client asks for endpoints at the workers.
pub fn are_wanted(headers: &MetadataMap) -> Result<bool> {
    match headers.get(HEADER).map(|value| value.as_bytes()) {
        None | Some(b"one") => Ok(false),
        Some(b"workers") => Ok(true),
        Some(_) => Err(Error::invalid(format!("the header {HEADER} must be `workers` or `one`"))),
    }
}

enum Export {
    /// With the way to each part that no client has asked for here.
    Open(Query, Vec<Option<oneshot::Sender<Client>>>),
    Failed(Arc<User>, Error),
}

#[derive(Clone)]
pub struct Endpoints {
    signer: Arc<Signer>,
    runner: Runner,
    lifetime: Duration,
    /// An export holds a call to each of its workers, also while its client stays away.
    places: Arc<Semaphore>,
    /// In kibibytes, for the plans of all their parts.
    room: Arc<Semaphore>,
    exports: Arc<Mutex<HashMap<QueryId, Export>>>,
}

impl Endpoints {
    pub fn new(coordinator: &Coordinator) -> Self {
        let settings = &coordinator.planner.cluster.settings;
        Self {
            signer: Arc::new(Signer::new()),
            runner: Runner { own: None, runtime: coordinator.runtime(), dialer: settings.dialer.clone() },
            lifetime: settings.ticket_lifetime,
            places: Arc::new(Semaphore::new(settings.max_queries + settings.max_queued)),
            room: Arc::new(Semaphore::new((settings.engine_memory / 8).max(MIN_PLAN_BYTES) >> 10)),
            exports: Arc::default(),
        }
    }

    /// With none, the query is as it was, and must be sent in one piece. `held` is kept until its last part has ended.
    pub async fn of(&self, query: &Query, held: impl Send + 'static) -> Result<Vec<FlightEndpoint>> {
        let Ok(place) = self.places.clone().try_acquire_owned() else { return Ok(Vec::new()) };
        let (record, dialer) = (query.record(), &self.runner.dialer);
        let splitting = async { threads::spawn(split(query.physical_plan(), dialer.clone())).await? };
        let outcome = record.watch(splitting).await;
        let Split { shares, pruning } = outcome.inspect_err(|error| _ = record.conclude(Err(error.clone())))?;
        let kibibytes = u32::try_from(shares.iter().map(|share| share.plan.len() >> 10).sum::<usize>());
        let room = kibibytes.ok().and_then(|wanted| self.room.clone().try_acquire_many_owned(wanted).ok());
        let Some(room) = room.filter(|_| !shares.is_empty()) else { return Ok(Vec::new()) };
        record.note_pruning(&pruning.0, pruning.1);
        let (expiry, expires) = (Instant::now() + self.lifetime, ticket::now() + self.lifetime);
        let (mut tickets, mut ways, mut offers) = (Vec::new(), Vec::new(), Vec::new());
        for (part, share) in shares.into_iter().enumerate() {
            let (ticket, (way, claimed)) =
                (self.signer.sign(&Claims { query: query.id(), part, expires })?, oneshot::channel());
            offers.push(Part::offer(share, ticket.clone(), claimed, dialer));
            tickets.push(Ticket { ticket });
            ways.push(Some(way));
        }
        let parts = join_all(offers).await;
        // No endpoint names its expiry, which in Flight would promise that its ticket can be used again.
        let endpoint = |(part, ticket): (&Part, Ticket)| {
            let locations = part.url().into_iter().flat_map(|url| [url, THIS_SERVER]);
            locations.fold(FlightEndpoint::new().with_ticket(ticket), FlightEndpoint::with_location)
        };
        let endpoints = parts.iter().zip(tickets).map(endpoint).collect();
        self.exports.lock().insert(query.id(), Export::Open(query.clone(), ways));
        let (all, query) = (self.clone(), query.clone());
        tokio::spawn(async move {
            let id = query.id();
            let has_failed = all.see_through(query, parts, expiry).await.is_err();
            drop((place, room, held));
            if has_failed {
                tokio::time::sleep(FAILURE_KEPT).await;
            }
            all.exports.lock().remove(&id);
        });
        Ok(endpoints)
    }

    /// The first part that fails stops the others. One whose ticket expires does not.
    async fn see_through(&self, query: Query, mut parts: Vec<Part>, expiry: Instant) -> Result<()> {
        let turn = tokio::sync::Mutex::default();
        let mut runs = Vec::new();
        for (at, part) in parts.iter_mut().enumerate() {
            runs.push(self.run(&query, &turn, at, part, expiry));
        }
        let all = async {
            let unfetched = try_join_all(runs).await?.into_iter().filter(|was_fetched| !was_fetched).count();
            let message = format!("{unfetched} of its endpoints had not been fetched when their tickets expired");
            if unfetched == 0 { Ok(()) } else { Err(Error::new(ErrorKind::Cancelled, message)) }
        };
        let Err(error) = query.record().conclude(query.record().watch(all).await) else { return Ok(()) };
        self.exports.lock().insert(query.id(), Export::Failed(query.user().clone(), error.clone()));
        let mut stops = Vec::new();
        for part in &mut parts {
            stops.push(part.stop(error.clone()));
        }
        join_all(stops).await;
        Err(error)
    }

    /// False if no client came in time. The parts that run at once share one `turn` among the running queries.
    async fn run(
        &self,
        query: &Query,
        turn: &tokio::sync::Mutex<Weak<Permit>>,
        at: usize,
        part: &mut Part,
        expiry: Instant,
    ) -> Result<bool> {
        if tokio::time::timeout_at(expiry, part.claimed()).await.is_err() {
            part.stop(ticket::expired()).await;
            return Ok(false);
        }
        let mut shared = turn.lock().await;
        let permit = match shared.upgrade() {
            Some(permit) => permit,
            None => Arc::new(query.take_turn().await?),
        };
        *shared = Arc::downgrade(&permit);
        drop(shared);
        let note = |Progress { new_rows, scans }| query.record().note_part(at, new_rows, scans);
        part.run(Arc::new(plain_schema(&query.schema())), &self.runner, note).await.map(|()| true)
    }

    /// Sends a part from here, for a client that cannot reach its worker.
    pub fn redeem(&self, ticket: &[u8], user: &User) -> Result<FlightStream> {
        let (claims, mut exports) = (self.signer.verify(ticket)?, self.exports.lock());
        let may_fetch = |owner: &User| user.oversees(owner);
        let (client, messages) = Client::new();
        let refusal = match exports.get_mut(&claims.query) {
            Some(Export::Open(query, ways)) if may_fetch(query.user()) => {
                match ways[claims.part].take().is_some_and(|way| way.send(client).is_ok()) {
                    true => return Ok(messages),
                    false => ticket::used(),
                }
            }
            Some(Export::Failed(owner, error)) if may_fetch(owner) => error.clone(),
            _ => Error::new(ErrorKind::NotFound, "the ticket was used already, or its query has ended"),
        };
        Err(claims.refusal(refusal))
    }

    /// The query of a part's ticket, while it runs.
    pub fn find(&self, ticket: &[u8], user: &User) -> Option<Query> {
        match self.exports.lock().get(&self.signer.verify(ticket).ok()?.query)? {
            Export::Open(query, _) if user.oversees(query.user()) => Some(query.clone()),
            _ => None,
        }
    }
}
