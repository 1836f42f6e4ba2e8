//! The calls that one catalog gets: for a token, for its configuration, and for a table.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpRequest};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tokio::sync::{Mutex, OnceCell};
use url::form_urlencoded;

use super::file::Entry;
use super::request::{self, Answer};
use crate::settings::Variables;
use crate::storage::Snapshots;
use crate::storage::stores::connect::aws_credentials;
use crate::storage::stores::failure;
use crate::storage::stores::redirects::NoRedirects;
use crate::storage::stores::url::Service;
use crate::{Error, ErrorKind, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Catalog {
    entry: Entry,
    http: HttpClient,
    variables: Arc<Variables>,
    aws: OnceCell<AwsCredentialProvider>,
    /// The token that the credential has got, and when to ask for the next.
    token: Mutex<Option<(String, Instant)>>,
    config: OnceCell<Config>,
}

#[derive(Deserialize)]
struct Config {
    defaults: Option<HashMap<String, Json>>,
    overrides: Option<HashMap<String, Json>>,
}

impl Config {
    /// The client's `own` value comes between the catalog's two.
    fn get<'a>(&'a self, key: &str, own: Option<&'a str>) -> Option<&'a str> {
        let [overridden, default] = [&self.overrides, &self.defaults].map(|all| all.as_ref()?.get(key)?.as_str());
        overridden.or(own).or(default)
    }
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    expires_in: Option<u32>,
}

fn escaped(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

fn new_request(method: Method, url: &str, body: String) -> Result<HttpRequest> {
    let mut request = HttpRequest::new(body.into());
    let url = url::Url::parse(url).ok().and_then(|url| url.as_str().parse().ok());
    *request.uri_mut() = url.ok_or_else(|| Error::invalid("the catalog's URL and these names make no valid URL"))?;
    *request.method_mut() = method;
    Ok(request)
}

fn parse<T: DeserializeOwned>(answer: Answer, who: &str) -> Result<T> {
    serde_json::from_slice(&answer.success(who)?).map_err(|_| {
        Error::new(ErrorKind::Io, format!("{who} does not answer as Iceberg's REST API says; check --catalog-file"))
    })
}

impl Catalog {
    pub fn new(mut entry: Entry, variables: Arc<Variables>) -> Result<Self> {
        entry.uri.truncate(entry.uri.trim_end_matches('/').len());
        let http = NoRedirects.connect(&ClientOptions::new()).map_err(Error::internal)?;
        Ok(Self { entry, http, variables, aws: OnceCell::new(), token: Mutex::default(), config: OnceCell::new() })
    }

    fn who(&self) -> String {
        format!("the catalog at {}", self.entry.uri)
    }

    pub async fn load_table(&self, namespace: &[String], table: &str, snapshots: Snapshots) -> Result<Bytes> {
        let config = self.config.get_or_try_init(|| self.fetch_config()).await?;
        // Both of these come escaped.
        let prefix = config.get("prefix", self.entry.prefix.as_deref()).unwrap_or_default().trim_matches('/');
        let separator = config.get("namespace-separator", None).unwrap_or("%1F");
        let path = format!(
            "{}namespaces/{}/tables/{}{}",
            if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
            Vec::from_iter(namespace.iter().map(|name| escaped(name))).join(separator),
            escaped(table),
            if matches!(snapshots, Snapshots::Referenced) { "?snapshots=refs" } else { "" },
        );
        let answer = self.get(&path).await?;
        if answer.status == StatusCode::NOT_FOUND {
            let message = format!("{} has no table {table} in the namespace {}", self.who(), namespace.join("."));
            let error = Error::new(ErrorKind::NotFound, message);
            let is_about_names = answer.body.windows(6).any(|word| word == b"NoSuch");
            return Err(if is_about_names { error } else { error.noting("or check its prefix in --catalog-file") });
        }
        answer.success(&self.who())
    }

    async fn fetch_config(&self) -> Result<Config> {
        let query = self.entry.warehouse.as_ref().map(|warehouse| format!("?warehouse={}", escaped(warehouse)));
        let answer = self.get(&format!("config{}", query.unwrap_or_default())).await?;
        let is_unknown = matches!(answer.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND);
        parse(answer, &self.who()).map_err(|error| {
            if is_unknown { error.noting("check its uri and warehouse in --catalog-file") } else { error }
        })
    }

    async fn get(&self, path: &str) -> Result<Answer> {
        let attempt = || async {
            let mut request = new_request(Method::GET, &format!("{}/v1/{path}", self.entry.uri), String::new())?;
            self.authorize(&mut request).await?;
            request::send(&self.http, request, &self.who()).await
        };
        let answer = attempt().await?;
        // A token may be withdrawn before its time.
        if matches!(answer.status.as_u16(), 401 | 419) && self.entry.credential.is_some() {
            *self.token.lock().await = None;
            return attempt().await;
        }
        Ok(answer)
    }

    async fn authorize(&self, request: &mut HttpRequest) -> Result<()> {
        if let Some(service) = &self.entry.signing_name {
            let provider = self.aws.get_or_try_init(|| async { aws_credentials(&self.variables) }).await?;
            let credential = provider.get_credential().await.map_err(|error| {
                Error::invalid(self.variables.without_secrets(failure::explain(&error, Service::S3).to_string()))
            })?;
            let region = self.entry.signing_region.as_deref().or(self.variables.get("AWS_REGION"));
            AwsAuthorizer::new(&credential, service, region.unwrap_or("us-east-1")).authorize(request, None);
        }
        let token = match &self.entry.credential {
            Some(credential) => Some(self.granted_token(credential).await?),
            None => self.entry.token.clone(),
        };
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| Error::new(ErrorKind::Io, "the catalog's token does not fit into a header"))?;
            value.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        Ok(())
    }

    /// By OAuth's grant for client credentials.
    async fn granted_token(&self, credential: &str) -> Result<String> {
        let mut known = self.token.lock().await;
        if let Some((token, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("grant_type", "client_credentials"), ("client_secret", secret)])
            .extend_pairs(id.map(|id| ("client_id", id)))
            .append_pair("scope", self.entry.scope.as_deref().unwrap_or("catalog"))
            .finish();
        let url = self.entry.oauth2_server_uri.clone().unwrap_or(format!("{}/v1/oauth/tokens", self.entry.uri));
        let (mut request, who) = (new_request(Method::POST, &url, form)?, format!("the token server at {url}"));
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        let grant: Grant = parse(request::send(&self.http, request, &who).await?, &who)?;
        let until = Instant::now() + Duration::from_secs(grant.expires_in.unwrap_or(3600).into()) * 9 / 10;
        Ok(known.insert((grant.access_token, until)).0.clone())
    }
}
