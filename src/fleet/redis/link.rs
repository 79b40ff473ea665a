//! One multiplexed connection to a server or a cluster, made again in the background when it breaks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, FromRedisValue, RedisError,
    ScriptInvocation,
};
use tower::BoxError;

/// If a request takes longer than this, its connection is replaced, since it may have died silently.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

type Nodes = Arc<Mutex<Vec<ConnectionInfo>>>;
type Connecting = Shared<BoxFuture<'static, Result<Connection, String>>>;

pub(super) struct Link {
    client: Client,
    url: String,
    /// The other nodes of its cluster, as of the last connection, in case the one that the URL names dies.
    nodes: Nodes,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connecting: Option<Connecting>,
    /// Since when requests have gone out with no answer coming back.
    silent_since: Option<tokio::time::Instant>,
}

impl Link {
    pub(super) fn new(url: &str) -> redis::RedisResult<Self> {
        Ok(Self {
            client: Client::open(url)?,
            url: url.to_owned(),
            nodes: Nodes::default(),
            state: Mutex::default(),
        })
    }

    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, BoxError> {
        let connecting = self.connection();
        let result = match connecting.await {
            Ok(Connection::Server(mut server)) => script.invoke_async(&mut server).await,
            Ok(Connection::Cluster(mut cluster)) => script.invoke_async(&mut cluster).await,
            Err(cause) => {
                *self.state.lock() = State::default();
                return Err(cause.into());
            }
        };
        let mut state = self.state.lock();
        state.silent_since = None;
        if result.as_ref().is_err_and(needs_new_connection) {
            state.connecting = None;
        }
        Ok(result?)
    }

    fn connection(&self) -> Connecting {
        let mut state = self.state.lock();
        if state
            .silent_since
            .get_or_insert_with(tokio::time::Instant::now)
            .elapsed()
            > PATIENCE
        {
            *state = State::default();
        }
        let start = || {
            // A task of its own, so that callers who give up after 100 ms do not abort it.
            let task = tokio::spawn(connect(
                self.client.clone(),
                self.url.clone(),
                self.nodes.clone(),
            ));
            task.map(|made| {
                made.map_err(|error| error.to_string())?
                    .map_err(|error| error.to_string())
            })
            .boxed()
            .shared()
        };
        state.connecting.get_or_insert_with(start).clone()
    }
}

fn needs_new_connection(error: &RedisError) -> bool {
    // After a failover the old primary answers READONLY, and the address leads to a new one. Redis 6 wraps
    // that in an error of the script.
    let is_demoted = error.code() == Some("READONLY")
        || error.detail().is_some_and(|text| text.contains("READONLY"));
    is_demoted || error.is_io_error() || error.is_unrecoverable_error()
}

async fn connect(client: Client, url: String, nodes: Nodes) -> redis::RedisResult<Connection> {
    if url.starts_with("rediss:") || url.starts_with("valkeys:") {
        // The `redis` crate panics without a provider. One that the application has installed stays.
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    let named = client.get_connection_info().clone();
    let mut seeds = nodes.lock().clone();
    if seeds.is_empty() {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let mut server = client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        // Where ACLs forbid INFO, the server is taken to stand alone.
        let info: String = redis::cmd("INFO")
            .arg("cluster")
            .query_async(&mut server)
            .await
            .unwrap_or_default();
        if !info.contains("cluster_enabled:1") {
            return Ok(Connection::Server(server));
        }
    }
    seeds.push(named.clone());
    let mut cluster = ClusterClient::builder(seeds)
        .connection_timeout(PATIENCE)
        .response_timeout(PATIENCE)
        .build()?
        .get_async_connection()
        .await?;
    let listing = redis::cmd("CLUSTER")
        .arg("NODES")
        .query_async::<String>(&mut cluster)
        .await;
    if let Ok(listing) = listing {
        *nodes.lock() = listing
            .lines()
            .filter_map(|line| node_like(&named, line))
            .collect();
    }
    Ok(Connection::Cluster(cluster))
}

/// The node in a line of `CLUSTER NODES`, with the password and TLS settings of `named`.
fn node_like(named: &ConnectionInfo, line: &str) -> Option<ConnectionInfo> {
    let (address, _bus_port) = line.split(' ').nth(1)?.split_once('@')?;
    let (new_host, new_port) = address
        .rsplit_once(':')
        .filter(|(host, _)| !host.is_empty())?;
    let mut address = named.addr().clone();
    let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
        &mut address
    else {
        return None;
    };
    *host = new_host.to_owned();
    *port = new_port.parse().ok()?;
    Some(named.clone().set_addr(address))
}
