//! A provider in another process, and the CPU time of any process. It needs Linux.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use super::process::{Process, free_port, listening_on};
use super::workloads::{answer_events, whole_answer};

/// Requests above this size get a stream, and the rest a whole answer.
const SMALL_REQUEST: usize = 10_000;
const PORT_VARIABLE: &str = "LLM_TOWER_BENCH_PROVIDER";

/// Call it first in `main`. In the provider's process it never returns.
pub fn serve_if_asked() {
    let Ok(port) = std::env::var(PORT_VARIABLE) else {
        return;
    };
    for connection in TcpListener::bind(format!("127.0.0.1:{port}"))
        .unwrap()
        .incoming()
    {
        std::thread::spawn(|| answer_all(connection?));
    }
}

pub async fn start_provider() -> (Process, u16) {
    let port = free_port();
    let process = Process::spawn(
        Command::new(std::env::current_exe().unwrap()).env(PORT_VARIABLE, port.to_string()),
    );
    listening_on(port).await;
    (process, port)
}

/// A stream has a chunk for each event, and is written at once.
fn answer_all(mut connection: TcpStream) -> io::Result<()> {
    fastrand::seed(1);
    let answer = whole_answer(650);
    let whole = format!(
        "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{answer}",
        answer.len()
    );
    let chunks: String = answer_events(500)
        .iter()
        .map(|event| format!("{:x}\r\n{event}\r\n", event.len()))
        .collect();
    let stream = format!(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"
    );

    connection.set_nodelay(true)?;
    let mut reader = BufReader::new(connection.try_clone()?);
    loop {
        let length = read_head(&mut reader)?;
        io::copy(&mut reader.by_ref().take(length as u64), &mut io::sink())?;
        connection.write_all(
            if length > SMALL_REQUEST {
                &stream
            } else {
                &whole
            }
            .as_bytes(),
        )?;
    }
}

/// Returns the body's length.
fn read_head(reader: &mut impl BufRead) -> io::Result<usize> {
    let mut length = 0;
    for line in reader.lines() {
        let line = line?.to_ascii_lowercase();
        if line.is_empty() {
            return Ok(length);
        }
        if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// The microseconds that all of a process's threads have run for, in the kernel too.
pub fn cpu_micros(process: u32) -> f64 {
    let of_thread = |thread: io::Result<std::fs::DirEntry>| {
        let statistics = std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        statistics.split(' ').next()?.parse::<f64>().ok()
    };
    std::fs::read_dir(format!("/proc/{process}/task"))
        .unwrap()
        .filter_map(of_thread)
        .sum::<f64>()
        / 1e3
}
