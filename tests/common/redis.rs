//! A real `redis-server` on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::{Process, free_port, listening_on, run, scratch};
use super::*;

pub struct Redis {
    pub port: u16,
    pub process: Process,
    folder: PathBuf,
    arguments: Vec<String>,
}

fn spawn(folder: &Path, arguments: &[String]) -> Process {
    Process::quiet(
        Command::new(std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()))
            .current_dir(folder)
            .args(["--bind", "127.0.0.1", "--save", ""])
            .args(arguments),
    )
}

/// Before Redis 7, a node's bus is always 10,000 ports above its own.
fn port_with_free_bus() -> u16 {
    loop {
        let port = free_port();
        let bus = port.checked_add(10_000);
        if bus.is_some_and(|bus| std::net::TcpListener::bind(("127.0.0.1", bus)).is_ok()) {
            return port;
        }
    }
}

impl Redis {
    /// `{port}` in the options stands for the port that clients use.
    pub async fn start(options: &str) -> Self {
        Self::start_on(free_port(), options).await
    }

    async fn start_on(port: u16, options: &str) -> Self {
        let folder = scratch();
        let options = format!("--port {{port}} {options}").replace("{port}", &port.to_string());
        let arguments: Vec<String> = options.split_whitespace().map(Into::into).collect();
        let process = spawn(&folder, &arguments);
        listening_on(port).await;
        Self {
            port,
            process,
            folder,
            arguments,
        }
    }

    /// Three primaries, and then their replicas if there are six nodes.
    pub async fn cluster(size: usize) -> Vec<Self> {
        let mut nodes = Vec::new();
        for _ in 0..size {
            let options =
                "--cluster-enabled yes --cluster-node-timeout 2000 --repl-diskless-sync-delay 0";
            nodes.push(Self::start_on(port_with_free_bus(), options).await);
        }
        let addresses = nodes.iter().map(|node| format!("127.0.0.1:{}", node.port));
        run(Command::new("redis-cli")
            .args(["--cluster", "create"])
            .args(addresses)
            .args(["--cluster-replicas", &(size / 3 - 1).to_string()])
            .arg("--cluster-yes"));
        let is_ready = |node: &Self| {
            node.command(&["cluster", "info"])
                .contains("cluster_state:ok")
        };
        eventually("the cluster forms", async || nodes.iter().all(is_ready)).await;
        nodes
    }

    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(&self.folder, &self.arguments);
        listening_on(self.port).await;
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn command(&self, words: &[&str]) -> String {
        run(Command::new("redis-cli")
            .args(["-p", &self.port.to_string()])
            .args(words))
    }

    /// A new member of the fleet, already connected.
    #[cfg(feature = "redis")]
    pub async fn join(&self) -> fleet::Fleet {
        let fleet = fleet::Fleet::redis(&self.url()).unwrap();
        assert!(fleet.ready(secs(10)).await);
        fleet
    }
}
