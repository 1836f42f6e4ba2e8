//! A store's failures in our own words. The library's hold the whole response, in which a store may repeat the
//! request's key and token.

use std::error::Error as Cause;

use object_store::client::{HttpError, HttpErrorKind};

use super::url::Service;
use crate::storage::file_changed;
use crate::{Error, ErrorKind};

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn Cause + 'static)> {
    std::iter::successors(Some(error as &(dyn Cause + 'static)), |&cause| cause.source())
}

fn transport(error: &object_store::Error) -> Option<&HttpError> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// Whether a connection broke. The library tries again by itself, but not in the middle of a listing's page.
pub fn is_cut(error: &object_store::Error) -> bool {
    use HttpErrorKind::{Decode, Interrupted, Request};
    transport(error).is_some_and(|error| matches!(error.kind(), Request | Interrupted | Decode))
}

/// Such as `403 Forbidden`. The library's type that holds it is private.
fn status(text: &str) -> Option<&str> {
    text.split_once("status code: ")?.1.split(':').next()
}

pub fn is_denied(error: &object_store::Error) -> bool {
    status(&error.to_string()).is_some_and(|status| status.starts_with("401") || status.starts_with("403"))
}

fn credentials(service: Service) -> &'static str {
    match service {
        Service::S3 => "check the credentials in the AWS_* variables, and what they allow",
        Service::Gcs => "check the credentials in the GOOGLE_* variables, and what they allow",
        Service::Azure => "check the credentials in the AZURE_* variables, and what they allow",
        Service::Web => "no credentials are sent to a web server",
    }
}

pub fn explain(error: &object_store::Error, service: Service) -> Error {
    let text = error.to_string();
    let innermost = causes(error).last().map(ToString::to_string).unwrap_or_default();
    let code =
        text.split_once("<Code>").and_then(|(_, rest)| rest.split(|letter: char| !letter.is_alphanumeric()).next());
    let answer = status(&text).map(|status| code.map_or(status.to_owned(), |code| format!("{status}, {code}")));
    let message = match answer {
        Some(answer) if answer.starts_with("412") => return file_changed(),
        Some(_) if matches!(code, Some("NoSuchBucket" | "ContainerNotFound")) => {
            return Error::invalid("the store has no such bucket or container");
        }
        Some(_) if matches!(error, object_store::Error::NotFound { .. }) && text.contains("status code: 404") => {
            return Error::new(ErrorKind::NotFound, "no such object");
        }
        Some(answer) if is_denied(error) => format!("the store refuses access ({answer}); {}", credentials(service)),
        Some(answer) if answer.starts_with("30") => {
            format!("a server follows no redirect ({answer}); give the URL that it leads to")
        }
        Some(answer) => format!("the store answers {answer}"),
        None if matches!(error, object_store::Error::NotFound { .. }) => {
            return Error::new(ErrorKind::NotFound, "no such object");
        }
        None if innermost.contains("scheme is not allowed") => {
            "the connection would have no TLS; for an http:// endpoint, set AWS_ALLOW_HTTP, GOOGLE_ALLOW_HTTP or \
             AZURE_ALLOW_HTTP to true"
                .to_owned()
        }
        None if text.contains("169.254.169.254") || text.contains("metadata.google.internal") => {
            format!("there are no credentials, and this machine gives none; {}", credentials(service))
        }
        None if transport(error).is_some() => format!("the store cannot be reached: {innermost}"),
        None => format!("the store's answer cannot be used: {innermost}"),
    };
    Error::new(ErrorKind::Io, message)
}
