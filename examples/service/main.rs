//! A service with many tenants that streams answers to a browser: `service --config FILE [--port 8080]`.
//!
//! The file needs a route `chat` and a budget `monthly` with `per = "tenant"`, as `service.toml` has.
//! Operators use the next port: `GET /health`, `POST /reload`, and `PUT` or `DELETE` on `/out-of-service/PROVIDER/MODEL`.

mod admin;
mod customers;
mod public;

use std::net::Ipv4Addr;
use std::time::Duration;

use llm_tower::tenant::TenantLayer;
use llm_tower::{Config, RunningStack, StackLayer};
use tokio::net::TcpListener;
use tower::BoxError;

const USAGE: &str = "usage: service --config FILE [--port 8080]";

/// The file's settings and the program's own. A reload needs both again.
fn stack(config: &Config) -> StackLayer {
    config
        .stack()
        .tenants(TenantLayer::new(customers::Customers))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_env_filter("info,tower_http::trace::make_span=debug")
        .init();
    let mut arguments = pico_args::Arguments::from_env();
    let file: String = arguments.value_from_str("--config").map_err(|_| USAGE)?;
    let port: u16 = arguments.opt_value_from_str("--port")?.unwrap_or(8080);

    let config = Config::from_file(&file)?;
    let running = RunningStack::new(stack(&config), config.transport()?);
    let for_users = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let for_operators = TcpListener::bind((Ipv4Addr::LOCALHOST, port.wrapping_add(1))).await?;
    println!(
        "users: http://{}, operators: http://{}/health",
        for_users.local_addr()?,
        for_operators.local_addr()?
    );

    let admin = admin::app(running.clone(), move || {
        Ok(stack(&Config::from_file(&file)?))
    });
    tokio::spawn(axum::serve(for_operators, admin).into_future());
    axum::serve(for_users, public::app(running.clone()))
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await?;
    running.stack().flush(Duration::from_secs(2)).await;
    Ok(())
}
