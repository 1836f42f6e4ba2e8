//! Makes the library's client for a bucket.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredentialProvider};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use super::redirects::NoRedirects;
use super::url::{Bucket, Service};
use super::whole_pages::WholePages;
use crate::settings::Variables;
use crate::{Error, Result};

/// With all of any one list, the library does not ask the instance for credentials.
const AWS_CREDENTIALS: [&[&str]; 4] = [
    &["AWS_ACCESS_KEY_ID"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
];

fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(4), ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 10, retry_timeout: Duration::from_secs(90) }
}

/// The library does not know this variable of Amazon's own tools.
fn check_aws_credentials(variables: &Variables) -> Result<()> {
    let is_set = |name: &&str| variables.get(name).is_some_and(|value| !value.is_empty());
    let has_some = variables.is_true("AWS_SKIP_SIGNATURE") || AWS_CREDENTIALS.iter().any(|all| all.iter().all(is_set));
    if variables.is_true("AWS_EC2_METADATA_DISABLED") && !has_some {
        return Err(Error::invalid(
            "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or, for a public bucket, \
             AWS_SKIP_SIGNATURE=true",
        ));
    }
    Ok(())
}

/// In that style the endpoint names a bucket, and the library would read that one whatever the URL says.
fn check_virtual_host(builder: &AmazonS3Builder, bucket: &str, variables: &Variables) -> Result<()> {
    let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
        .iter()
        .find_map(|key| builder.get_config_value(key));
    match endpoint.filter(|_| variables.is_true("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")) {
        Some(endpoint) if !endpoint.contains(&format!("://{bucket}.")) => Err(Error::invalid(
            "with AWS_VIRTUAL_HOSTED_STYLE_REQUEST, the endpoint's host must start with the bucket's name",
        )),
        _ => Ok(()),
    }
}

fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
    Arc::new(store)
}

macro_rules! configured {
    ($builder:expr, $variables:expr, $prefix:literal) => {
        $variables
            .options($prefix)
            .fold($builder, |all, (key, value)| all.with_config(key, value))
            .with_retry(retries())
    };
}

fn misconfigured(error: &object_store::Error, variables: &Variables) -> Error {
    Error::invalid(variables.without_secrets(format!("the store's variables are wrong: {error}")))
}

/// Those that S3 would get, for another of Amazon's services. It calls nobody yet.
pub fn aws_credentials(variables: &Variables) -> Result<AwsCredentialProvider> {
    check_aws_credentials(variables)?;
    let store = configured!(AmazonS3Builder::new(), variables, "AWS_").with_bucket_name("unused").build();
    Ok(store.map_err(|error| misconfigured(&error, variables))?.credentials().clone())
}

/// It calls nobody yet.
pub fn connect(
    Bucket { service, name }: &Bucket,
    variables: &Variables,
    follows_redirects: bool,
) -> Result<Arc<dyn ObjectStore>> {
    let store = match service {
        Service::S3 => {
            check_aws_credentials(variables)?;
            let builder = configured!(AmazonS3Builder::new(), variables, "AWS_");
            check_virtual_host(&builder, name, variables)?;
            builder.with_bucket_name(name).with_http_connector(WholePages).build().map(shared)
        }
        Service::Gcs => configured!(GoogleCloudStorageBuilder::new(), variables, "GOOGLE_")
            .with_bucket_name(name)
            .with_http_connector(WholePages)
            .build()
            .map(shared),
        Service::Azure => {
            configured!(MicrosoftAzureBuilder::new(), variables, "AZURE_").with_container_name(name).build().map(shared)
        }
        Service::Web => {
            let options = ClientOptions::new().with_allow_http(name.starts_with("http://"));
            let web = HttpBuilder::new().with_url(name).with_client_options(options).with_retry(retries());
            if follows_redirects { web } else { web.with_http_connector(NoRedirects) }.build().map(shared)
        }
    };
    store.map_err(|error| misconfigured(&error, variables))
}
