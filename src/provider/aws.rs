//! Signs requests to Bedrock with AWS Signature Version 4.

use std::fmt;
use std::time::SystemTime;

use async_trait::async_trait;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue};
use tower::BoxError;

use super::credentials::{Credentials, Token};
use crate::types::payload::HttpRequest;
use crate::util::text::header;

/// [`Credentials`] that sign each attempt for Bedrock, from any of the AWS crates' providers of credentials.
///
/// ```
/// use llm_tower::authorize::AwsCredentials;
/// use llm_tower::{Api, Provider};
///
/// // `aws_config::SdkConfig::credentials_provider` gives one that refreshes.
/// let keys = aws_credential_types::Credentials::new("AKIDEXAMPLE", "secret", None, None, "example");
/// let bedrock = Provider::new("bedrock", "https://bedrock-runtime.us-east-1.amazonaws.com")?
///     .api(Api::Bedrock)
///     .credentials(AwsCredentials::new("production", "us-east-1", keys));
/// # Ok::<(), llm_tower::ConfigError>(())
/// ```
pub struct AwsCredentials {
    identity: String,
    region: String,
    service: String,
    provider: Box<dyn ProvideCredentials>,
}

impl AwsCredentials {
    /// `account` is a name of your choice, under which circuits and limits are kept.
    pub fn new(account: &str, region: &str, provider: impl ProvideCredentials + 'static) -> Self {
        Self {
            identity: format!("{account} in {region}"),
            region: region.to_owned(),
            service: "bedrock".to_owned(),
            provider: Box::new(provider),
        }
    }

    /// Sets the service that is signed for, such as `bedrock-mantle`. Default: `bedrock`.
    #[must_use]
    pub fn service(self, name: &str) -> Self {
        Self {
            service: name.to_owned(),
            ..self
        }
    }
}

#[async_trait]
impl Credentials for AwsCredentials {
    fn identity(&self) -> &str {
        &self.identity
    }

    async fn fetch(&self) -> Result<Token, BoxError> {
        let keys = self.provider.provide_credentials().await?;
        let life = keys
            .expiry()
            .map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
        let region = self.region.clone();
        let service = self.service.clone();
        let token = Token::signing(move |request| sign_request(request, &keys, &region, &service));
        Ok(match life {
            Some(life) => token.expires_in(life),
            None => token,
        })
    }
}

fn sign_request(
    request: &mut HttpRequest,
    keys: &aws_credential_types::Credentials,
    region: &str,
    service: &str,
) -> Result<(), BoxError> {
    let identity = keys.clone().into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(service)
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;
    // Proxies change other headers. The host is signed from the URL.
    let headers = request.headers();
    let must_be_signed =
        |name: &&HeaderName| *name == CONTENT_TYPE || name.as_str().starts_with("x-amzn-");
    let signed = headers
        .keys()
        .filter(must_be_signed)
        .filter_map(|name| Some((name.as_str(), header(headers, name)?)));
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.uri().to_string(),
        signed,
        SignableBody::Bytes(request.body()),
    )?;
    let (instructions, _) = sign(signable, &parameters.into())?.into_parts();
    for (name, text) in instructions.headers() {
        let mut value = HeaderValue::from_str(text)?;
        value.set_sensitive(name != "x-amz-date");
        request
            .headers_mut()
            .insert(HeaderName::try_from(name)?, value);
    }
    Ok(())
}

impl fmt::Debug for AwsCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AwsCredentials")
            .field("region", &self.region)
            .finish_non_exhaustive()
    }
}
