//! Starts a reverse proxy before a provider.

use std::path::PathBuf;
use std::process::Command;

use crate::common::process::{Process, free_port, listening_on, run, scratch};

pub struct Proxy {
    pub url: String,
    folder: PathBuf,
    _process: Process,
}

fn address_of(url: &str) -> String {
    let url: http::Uri = url.parse().unwrap();
    url.authority().unwrap().to_string()
}

impl Proxy {
    /// `limit` holds directives such as `limit_req`, which may use the zones `rate` and `calls`.
    pub async fn nginx(upstream: &str, limit: &str) -> Self {
        Self::start_nginx(scratch(), upstream, "http", "", limit).await
    }

    /// It offers HTTP/2 with 100 streams for each connection, under [this certificate](Self::certificate).
    pub async fn nginx_with_tls(upstream: &str) -> Self {
        let folder = scratch();
        let options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out cert.pem \
            -subj /CN=proxy -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
        run(Command::new("openssl")
            .current_dir(&folder)
            .args(options.split_whitespace()));
        let tls = "ssl_certificate cert.pem; ssl_certificate_key key.pem; http2_max_concurrent_streams 100;";
        Self::start_nginx(folder, upstream, "https", "ssl http2", tls).await
    }

    pub fn certificate(&self) -> String {
        self.folder.join("cert.pem").display().to_string()
    }

    async fn start_nginx(
        folder: PathBuf,
        upstream: &str,
        scheme: &str,
        protocols: &str,
        directives: &str,
    ) -> Self {
        let port = free_port();
        let upstream = address_of(upstream);
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"));
        let temporary = temporary.concat();
        let config = format!(
            "daemon off; master_process off; pid pid; error_log /dev/null crit;
            events {{ worker_connections 4096; }}
            http {{
                access_log off; {temporary}
                limit_req_zone $server_port zone=rate:1m rate=30r/s;
                limit_conn_zone $server_port zone=calls:1m;
                server {{
                    listen 127.0.0.1:{port} {protocols} backlog=2048;
                    {directives}
                    location / {{ proxy_pass http://{upstream}; proxy_http_version 1.1; proxy_buffering off; }}
                }}
            }}"
        );
        std::fs::write(folder.join("config"), config).unwrap();
        let mut command = Command::new("nginx");
        command
            .arg("-p")
            .arg(&folder)
            .args(["-c", "config", "-e", "/dev/null"]);
        Self::start(command, folder, scheme, port).await
    }

    /// It passes on this many calls at a time, and answers 503 to one that has queued for 100 ms.
    pub async fn haproxy(upstream: &str, calls: u32) -> Self {
        let folder = scratch();
        let port = free_port();
        let upstream = address_of(upstream);
        let config = format!(
            "global
                maxconn 2000
            listen models
                bind 127.0.0.1:{port}
                mode http
                timeout connect 5s
                timeout client 60s
                timeout server 60s
                timeout queue 100ms
                server provider {upstream} maxconn {calls}\n"
        );
        std::fs::write(folder.join("config"), config).unwrap();
        let mut command = Command::new("haproxy");
        command.arg("-f").arg(folder.join("config"));
        Self::start(command, folder, "http", port).await
    }

    async fn start(mut command: Command, folder: PathBuf, scheme: &str, port: u16) -> Self {
        let process = Process::spawn(&mut command);
        listening_on(port).await;
        Self {
            url: format!("{scheme}://127.0.0.1:{port}/v1"),
            folder,
            _process: process,
        }
    }
}
