use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, ACCEPT_ENCODING, PROXY_AUTHORIZATION};
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use tower::Service;

use super::default_clients::DefaultClients;
use super::transport::Transport;
use crate::call::extensions::WithholdClientKeys;
use crate::types::config_error::ConfigError;
use crate::types::credential;
use crate::types::credential::KEY_HEADERS;
use crate::types::payload::HttpRequest;
use crate::util::text::pattern;

/// Headers that name an account without being secret.
const ACCOUNT_HEADERS: [&str; 3] = [
    "openai-organization",
    "openai-project",
    "x-goog-user-project",
];

/// A reqwest client as an `http` service, whose errors leave out the URL.
#[derive(Clone)]
pub struct Reqwest {
    clients: Clients,
    /// The client's default headers that are meant for one provider only.
    private_headers: Arc<[HeaderName]>,
    /// The client asks for compression by a default header, and then does not undo it.
    asks_for_compression: bool,
}

#[derive(Clone)]
enum Clients {
    Default(Arc<DefaultClients>),
    Given(reqwest::Client),
}

/// A streamed request body, which travels beside an empty one. Whoever sends the request takes it, so it goes out once.
#[derive(Clone)]
pub(super) struct Upload {
    pub body: Arc<Mutex<Option<reqwest::Body>>>,
    /// Its `content-length`, which the layers would set to that of the empty body.
    pub length: Option<HeaderValue>,
}

impl Transport<Reqwest, Bytes> {
    /// The default transport: reqwest with rustls, over HTTP/1.1. It follows no redirects, and uses the system's proxy
    /// for all but loopback.
    pub fn reqwest(connect_timeout: Duration) -> Result<Self, ConfigError> {
        let clients = DefaultClients::new(connect_timeout).map_err(|cause| {
            ConfigError::new(format!("the HTTP client cannot be built: {cause:?}"))
        })?;
        Ok(Self::new(Reqwest {
            clients: Clients::Default(Arc::new(clients)),
            private_headers: Arc::default(),
            asks_for_compression: false,
        }))
    }
}

impl From<reqwest::Client> for Transport<Reqwest, Bytes> {
    /// Uses your client. Build it with `redirect(Policy::none())`: reqwest keeps `x-api-key` across hosts.
    ///
    /// A key in its default headers goes to the host that a request names. For a bare path it goes to
    /// the provider that leads the routes, if it is clear which that is. Other providers never get it.
    fn from(client: reqwest::Client) -> Self {
        let defaults = default_headers(&client);
        let is_private = |(name, value): &&(HeaderName, HeaderValue)| {
            ACCOUNT_HEADERS.contains(&name.as_str())
                || name != PROXY_AUTHORIZATION && credential::is_secret_header(name, value)
        };
        Self::new(Reqwest {
            clients: Clients::Given(client),
            private_headers: defaults
                .iter()
                .filter(is_private)
                .map(|(name, _)| name.clone())
                .collect(),
            asks_for_compression: defaults.iter().any(|(name, _)| name == ACCEPT_ENCODING),
        })
    }
}

/// The names of a client's default headers, with empty values that keep their mark as sensitive.
///
/// reqwest shows them only in its `Debug`, and does not promise to. Every client has `accept` among them, so without
/// that they are taken to be unreadable, and to hold every header that is known to carry a key.
fn default_headers(client: &impl fmt::Debug) -> Vec<(HeaderName, HeaderValue)> {
    let shown = shown_headers(&format!("{client:?}"));
    if shown.iter().any(|(name, _)| name == ACCEPT) {
        return shown;
    }
    let known = KEY_HEADERS.into_iter().chain(ACCOUNT_HEADERS);
    known
        .map(|name| (HeaderName::from_static(name), HeaderValue::from_static("")))
        .collect()
}

fn shown_headers(printed: &str) -> Vec<(HeaderName, HeaderValue)> {
    let entries =
        pattern!(r#""([^"\\ ]+)": (?:(Sensitive)|"(?:[^"\\]|\\.)*")"#).captures_iter(printed);
    let header = |entry: regex::Captures<'_>| {
        let mut value = HeaderValue::from_static("");
        value.set_sensitive(entry.get(2).is_some());
        Some((entry[1].parse().ok()?, value))
    };
    entries.filter_map(header).collect()
}

/// Keeps a client's keys from a provider that they are not for. reqwest adds a default header only
/// where the request has none of that name, so an empty one takes its place.
pub(super) fn withhold(request: &mut HttpRequest, names: impl IntoIterator<Item = HeaderName>) {
    if request.extensions().get::<WithholdClientKeys>().is_some() {
        for name in names {
            request
                .headers_mut()
                .entry(name)
                .or_insert(HeaderValue::from_static(""));
        }
    }
}

pub(super) fn to_reqwest(mut request: HttpRequest) -> reqwest::Result<reqwest::Request> {
    let upload = request.extensions_mut().remove::<Upload>();
    if let Some(length) = upload.as_ref().and_then(|upload| upload.length.clone()) {
        request
            .headers_mut()
            .insert(http::header::CONTENT_LENGTH, length);
    }
    let upload = upload.and_then(|upload| upload.body.lock().take());
    let is_bodiless = upload.is_none() && request.body().is_empty();
    let mut request =
        reqwest::Request::try_from(request.map(|bytes| upload.unwrap_or_else(|| bytes.into())))?;
    request.body_mut().take_if(|_| is_bodiless);
    Ok(request)
}

impl Service<HttpRequest> for Reqwest {
    type Response = http::Response<reqwest::Body>;
    type Error = reqwest::Error;
    type Future = BoxFuture<'static, reqwest::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: HttpRequest) -> Self::Future {
        withhold(&mut request, self.private_headers.iter().cloned());
        if self.asks_for_compression {
            request
                .headers_mut()
                .entry(ACCEPT_ENCODING)
                .or_insert(HeaderValue::from_static("identity"));
        }
        let client = match &self.clients {
            Clients::Default(clients) => clients.for_request(&request),
            Clients::Given(client) => Ok(client),
        };
        let sending = client.and_then(|client| Ok(client.execute(to_reqwest(request)?)));
        Box::pin(async {
            sending?
                .await
                .map(Into::into)
                .map_err(reqwest::Error::without_url)
        })
    }
}

impl fmt::Debug for Reqwest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The client's own would print its default headers.
        f.debug_struct("Reqwest").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_hides_its_headers_is_taken_to_hold_keys() {
        let has_key =
            |headers: Vec<(HeaderName, _)>| headers.iter().any(|(name, _)| name == "x-api-key");
        assert!(has_key(default_headers(&format_args!("Client {{ .. }}"))));
        assert!(!has_key(default_headers(&reqwest::Client::new())));
    }
}
