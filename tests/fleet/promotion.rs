//! A replica takes over, and the address then leads to it.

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
