//! The reqwest clients behind [`Transport::reqwest`](super::Transport::reqwest).
//!
//! They speak HTTP/1.1, as the vendors' own SDKs do. HTTP/2 would put all calls to a host on one connection, where the
//! server's limit on streams, a caller that stops reading, or the death of that connection would hold up every call.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use crate::call::extensions::NewConnection;
use crate::types::payload::HttpRequest;

/// Load balancers and NATs drop connections that have been idle for a minute or more, some without a word.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// reqwest sets proxies and pooling for a whole client, so there is one for each choice, built when first needed.
pub(super) struct DefaultClients {
    connect_timeout: Duration,
    built: [[OnceLock<reqwest::Client>; 2]; 2],
}

#[derive(Clone, Copy)]
struct Choice {
    /// A proxy could not reach our loopback, and would get its keys and prompts.
    is_direct: bool,
    is_unpooled: bool,
}

impl DefaultClients {
    /// Builds the usual client at once, so that bad TLS or proxy settings show at start-up.
    pub(super) fn new(connect_timeout: Duration) -> reqwest::Result<Self> {
        let clients = Self {
            connect_timeout,
            built: Default::default(),
        };
        clients.get(Choice {
            is_direct: false,
            is_unpooled: false,
        })?;
        Ok(clients)
    }

    pub(super) fn for_request(&self, request: &HttpRequest) -> reqwest::Result<&reqwest::Client> {
        self.get(Choice {
            is_direct: request.uri().host().is_some_and(is_loopback),
            is_unpooled: request.extensions().get::<NewConnection>().is_some(),
        })
    }

    fn get(&self, choice: Choice) -> reqwest::Result<&reqwest::Client> {
        let slot = &self.built[usize::from(choice.is_direct)][usize::from(choice.is_unpooled)];
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let mut builder = reqwest::Client::builder()
            .http1_only()
            .connect_timeout(self.connect_timeout)
            .pool_idle_timeout(IDLE_TIME)
            .redirect(reqwest::redirect::Policy::none());
        if choice.is_direct {
            builder = builder.no_proxy();
        }
        if choice.is_unpooled {
            builder = builder.pool_max_idle_per_host(0);
        }
        let client = builder.build()?;
        Ok(slot.get_or_init(|| client))
    }
}

fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => {
            let last_label = host.trim_end_matches('.').rsplit('.').next();
            last_label.is_some_and(|label| label.eq_ignore_ascii_case("localhost"))
        }
    }
}
