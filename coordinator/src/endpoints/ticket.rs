//! A part's ticket. It names the part and holds nothing of its plan. The key that signs it never leaves its coordinator.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::flight::calls;
use pagescan_protocol::flight::parts::TICKET_TAG;
use pagescan_protocol::query_id::QueryId;
use ring::hmac::{self, HMAC_SHA256};
use serde::{Deserialize, Serialize};

const SIGNATURE_BYTES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claims {
    pub query: QueryId,
    pub part: usize,
    /// Since 1970. The coordinator's own timer enforces it, so other nodes' clocks only choose the words of a refusal.
    pub expires: Duration,
}

pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn altered() -> Error {
    Error::new(
        ErrorKind::Forbidden,
        "the ticket's signature is wrong: it was altered, or another coordinator issued it",
    )
}

pub fn used() -> Error {
    Error::new(ErrorKind::NotFound, "the ticket was used already; run the statement again")
}

pub fn expired() -> Error {
    Error::new(ErrorKind::NotFound, "the ticket has expired; run the statement again, or raise --ticket-lifetime")
}

impl Claims {
    /// What a ticket says, be it true or not.
    pub fn unverified(ticket: &[u8]) -> Result<Self> {
        ticket.strip_prefix(TICKET_TAG).and_then(|rest| calls::decode(rest).ok()).ok_or_else(altered)
    }

    /// For a ticket whose part is no longer on offer.
    pub fn refusal(&self, otherwise: Error) -> Error {
        if now() >= self.expires { expired() } else { otherwise }
    }
}

pub struct Signer(hmac::Key);

impl Signer {
    pub fn new() -> Self {
        Self(hmac::Key::new(HMAC_SHA256, &rand::random::<[u8; 32]>()))
    }

    pub fn sign(&self, claims: &Claims) -> Result<Bytes> {
        let signed = [TICKET_TAG, &calls::encode(claims)?].concat();
        Ok([&signed, hmac::sign(&self.0, &signed).as_ref()].concat().into())
    }

    pub fn verify(&self, ticket: &[u8]) -> Result<Claims> {
        let (signed, signature) = ticket.split_last_chunk::<SIGNATURE_BYTES>().ok_or_else(altered)?;
        hmac::verify(&self.0, signed, signature).map_err(|_| altered())?;
        Claims::unverified(signed)
    }
}
