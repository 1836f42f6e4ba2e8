//! Sessions. One has a catalog and a schema, and its cookie holds both, so a server keeps nothing for it.
//!
//! The `arrow-flight` crate lacks these messages of Flight's, so what is needed of them is declared here.

use std::collections::HashMap;

use arrow_flight::Action;
use bytes::Bytes;
use pagescan_error::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use prost::Message;
use tonic::Response;
use tonic::metadata::MetadataMap;

use super::messages::decode;
use crate::query::Coordinator;
use crate::query::source::Namespace;

pub const SET: &str = "SetSessionOptions";
pub const GET: &str = "GetSessionOptions";
pub const CLOSE: &str = "CloseSession";

const COOKIE: &str = "arrow_flight_session_id=";

const INVALID_NAME: i32 = 1;
const INVALID_VALUE: i32 = 2;
const CLOSED: i32 = 1;

/// The request to set options, and the answer with all of them.
#[derive(Clone, PartialEq, Message)]
struct Options {
    #[prost(map = "string, message", tag = "1")]
    options: HashMap<String, OptionValue>,
}

/// At most one field is set. With none, the option goes back to its default.
#[derive(Clone, PartialEq, Message)]
struct OptionValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    flag: Option<bool>,
    #[prost(sfixed64, optional, tag = "3")]
    integer: Option<i64>,
    #[prost(double, optional, tag = "4")]
    float: Option<f64>,
    #[prost(bytes = "vec", optional, tag = "5")]
    list: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
struct Refusals {
    #[prost(map = "string, message", tag = "1")]
    by_option: HashMap<String, Outcome>,
}

/// Why an option was refused, or how a session was closed.
#[derive(Clone, PartialEq, Message)]
struct Outcome {
    #[prost(int32, tag = "1")]
    code: i32,
}

pub fn namespace(headers: &MetadataMap) -> Option<Namespace> {
    let cookies = headers.get_all("cookie").into_iter().filter_map(|header| header.to_str().ok());
    let own = cookies.flat_map(|header| header.split(';')).find_map(|cookie| cookie.trim().strip_prefix(COOKIE))?;
    let (catalog, schema) = own.trim_matches('"').split_once('.')?;
    let [catalog, schema] = [catalog, schema].map(|name| percent_decode_str(name).decode_utf8_lossy().into_owned());
    Some(Namespace { catalog, schema })
}

/// `None` if the action is not one of a session's.
pub fn answer(coordinator: &Coordinator, action: &Action, headers: &MetadataMap) -> Result<Option<Response<Bytes>>> {
    let current = || namespace(headers).unwrap_or_else(|| coordinator.planner.default_namespace());
    let (body, cookie) = match action.r#type.as_str() {
        GET => {
            let Namespace { catalog, schema } = current();
            let entry = |(name, text): (&str, _)| (name.into(), OptionValue { text: Some(text), ..Default::default() });
            (Options { options: [("catalog", catalog), ("schema", schema)].map(entry).into() }.encode_to_vec(), None)
        }
        SET => {
            let mut names = current();
            let refusals = set(coordinator, &mut names, decode(&action.body)?);
            let [catalog, schema] =
                [&names.catalog, &names.schema].map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC));
            (refusals.encode_to_vec(), Some(format!("{COOKIE}{catalog}.{schema}")))
        }
        CLOSE => (Outcome { code: CLOSED }.encode_to_vec(), Some(format!("{COOKIE}closed; Max-Age=0"))),
        _ => return Ok(None),
    };
    let mut response = Response::new(body.into());
    if let Some(cookie) = cookie {
        response.metadata_mut().insert("set-cookie", cookie.parse().map_err(Error::internal)?);
    }
    Ok(Some(response))
}

fn set(coordinator: &Coordinator, names: &mut Namespace, Options { mut options }: Options) -> Refusals {
    let (defaults, catalogs) =
        (coordinator.planner.default_namespace(), coordinator.planner.catalogs(coordinator.user()));
    let mut by_option = HashMap::new();
    let mut change = |option: &str, current: &mut String, default: String, exists: &dyn Fn(&str) -> bool| {
        let Some(value) = options.remove(option) else { return };
        let wanted = if value == OptionValue::default() { Some(default) } else { value.text };
        match wanted.filter(|name| exists(name)) {
            Some(name) => *current = name,
            None => _ = by_option.insert(option.to_owned(), Outcome { code: INVALID_VALUE }),
        }
    };
    change("catalog", &mut names.catalog, defaults.catalog, &|name| catalogs.catalog(name).is_some());
    let catalog = catalogs.catalog(&names.catalog);
    let has_schema = |name: &str| catalog.as_ref().is_some_and(|catalog| catalog.schema(name).is_some());
    change("schema", &mut names.schema, defaults.schema, &has_schema);
    by_option.extend(options.into_keys().map(|option| (option, Outcome { code: INVALID_NAME })));
    Refusals { by_option }
}
