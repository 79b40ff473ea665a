//! A replica takes over from the server that the URL names.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use llm_tower::budget::Budget;
use llm_tower::fleet::Fleet;
use tokio::net::{TcpListener, TcpStream};

use crate::common::redis::Redis;
use crate::common::*;

/// Stands for a name in DNS: new connections go to the current port, and old ones stay where they are.
async fn address_of(port: Arc<AtomicU16>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", port.load(Relaxed)))
                .await
                .unwrap();
            client
                .set_nodelay(true)
                .and(server.set_nodelay(true))
                .unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_promotion_loses_no_call_and_no_spend() {
    let old = Redis::start("--repl-diskless-sync-delay 0").await;
    let new = Redis::start(&format!("--replicaof 127.0.0.1 {}", old.port)).await;
    let is_online = async || {
        old.command(&["info", "replication"])
            .contains("state=online")
    };
    eventually("the replica is in step", is_online).await;
    let port = Arc::new(AtomicU16::new(old.port));
    let fleet = Fleet::redis(&address_of(port.clone()).await).unwrap();
    assert!(fleet.ready(secs(10)).await);

    let stack = stack("a").budget(BudgetLayer::new([Budget::tokens("cap", 900_000)]));
    let client = stack
        .clone()
        .fleet(&fleet)
        .layer(primary([using(10, 0).after(ms(100))]));
    let promote = async {
        sleep(secs(1)).await;
        port.store(new.port, Relaxed);
        assert_eq!(old.command(&["failover"]).trim(), "OK");
    };
    let (calls, ()) = tokio::join!(steady_load(&client, 50, 200), promote);
    assert!(success_rate(&calls) == 1.0 && fleet.flush(secs(10)).await);
    assert!(old.command(&["role"]).starts_with("slave"));
    let accounts = stack.fleet(&new.join().await).accounts().unwrap();
    assert_eq!(accounts.spent("cap").await, Some(2_000.0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_is_still_reached_when_the_node_in_the_url_dies() {
    let mut nodes = Redis::cluster(6).await;
    let has_replica = |node: &Redis| {
        node.command(&["info", "replication"])
            .contains("state=online")
    };
    eventually("the replicas are in step", async || {
        nodes[..3].iter().all(has_replica)
    })
    .await;

    // Between them, the accounts of 30 tenants lie on every primary.
    let budget = Budget::tokens("cap", 900_000).per_tenant();
    let stack = stack("a").budget(BudgetLayer::new([budget]));
    let client = stack
        .fleet(&nodes[0].join().await)
        .layer(primary([using(10, 0)]));
    let are_all_served = async || {
        let calls = (0..30).map(|tenant| send(&client, request().with_tenant(tenant.to_string())));
        join_all(calls).await.iter().all(Result::is_ok)
    };
    assert!(are_all_served().await);
    nodes[0].process.kill();
    eventually("every tenant is served again", are_all_served).await;
}
