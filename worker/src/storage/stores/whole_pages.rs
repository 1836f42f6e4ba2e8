//! The library takes any answer with the status 200 for a page of a listing, and for the last one unless it has a token.
//! So an error that a gateway sends under that status would end a listing early, and leave files out of a table.

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use crate::{Error, ErrorKind};

/// For S3 and Google's store, which list alike.
#[derive(Debug)]
pub struct WholePages;

impl HttpConnector for WholePages {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Checking(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Checking(HttpClient);

#[async_trait]
impl HttpService for Checking {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let lists = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "list-type=2"));
        let response = self.0.execute(request).await?;
        if !lists || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        if is_whole(&String::from_utf8_lossy(&body)) {
            return Ok(HttpResponse::from_parts(head, body.into()));
        }
        Err(HttpError::new(HttpErrorKind::Unknown, Error::new(ErrorKind::Io, "it sent only a part of a listing")))
    }
}

/// A key cannot pass for a tag, since its `<` is escaped.
fn is_whole(page: &str) -> bool {
    let has_token = page.contains("<NextContinuationToken>") && !page.contains("<NextContinuationToken></");
    page.contains("</ListBucketResult>") && (has_token || !page.contains("<IsTruncated>true"))
}
