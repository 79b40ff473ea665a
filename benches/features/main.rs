//! The time of one call through each interface, with each feature, and between each pair of formats.
//!
//! The provider is in memory and waits take no time, so all that is timed is ours. Each row has the microseconds for
//! four inputs, and then the most that ten times the input multiplies them by. An argument picks rows by their names.

mod inputs;
mod provider;
#[path = "../support/mod.rs"]
mod support;
mod ways;

use inputs::Exchange;
use support::*;
use ways::Way;

const ROUNDS: usize = 9;
const ROUND: Duration = ms(8);
const FORMATS: [(&str, Api); 5] = [
    ("Chat", Api::OpenAiChat),
    ("Responses", Api::OpenAiResponses),
    ("Messages", Api::Anthropic),
    ("Gemini", Api::Gemini),
    ("Converse", Api::Bedrock),
];

#[expect(clippy::disallowed_types, reason = "tokio's clock is paused")]
async fn micros_per_call(way: &Way) -> f64 {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let began = std::time::Instant::now();
        let mut calls = 0;
        while began.elapsed() < ROUND {
            way().await;
            calls += 1;
        }
        rounds.push(began.elapsed().as_secs_f64() * 1e6 / f64::from(calls));
    }
    median(rounds)
}

async fn all_ways(exchange: &Exchange) -> Vec<(String, Way)> {
    let in_formats = join_all(FORMATS.map(|(_, api)| ways::in_format(api, exchange))).await;
    let in_responses = ways::in_format(Api::OpenAiResponses, exchange).await;
    let named = [("parsing, for scale", ways::parsing(exchange))].into_iter();
    let named = named
        .chain(ways::interfaces(exchange))
        .chain(ways::features(exchange))
        .chain(ways::readers(exchange))
        .chain(ways::typed(exchange))
        .chain(ways::conversations(&in_responses, exchange).await);
    let mut all: Vec<_> = named.map(|(name, way)| (name.to_owned(), way)).collect();
    for ((from, _), callers) in FORMATS.iter().zip(&in_formats) {
        for ((to, api), providers) in FORMATS.iter().zip(&in_formats) {
            all.push((
                format!("{from} to {to}"),
                ways::translation(callers, *api, providers),
            ));
        }
    }
    all
}

async fn run(wanted: &str) {
    let mut exchanges = vec![inputs::small()];
    for scale in [1, 10] {
        exchanges
            .extend([inputs::agent, inputs::chatty, inputs::screens].map(|input| input(scale)));
    }
    let columns = join_all(exchanges.iter().map(all_ways)).await;

    let mut figures = json!({});
    println!(
        "{:<24} {:>8} {:>8} {:>8} {:>8} {:>8}",
        "", "small", "agent", "chatty", "screens", "growth"
    );
    for (row, (name, _)) in columns[0]
        .iter()
        .enumerate()
        .filter(|(_, (name, _))| name.contains(wanted))
    {
        let mut times = Vec::new();
        for column in &columns {
            times.push(micros_per_call(&column[row].1).await);
        }
        let (usual, tenfold) = times.split_at(4);
        let growths = tenfold
            .iter()
            .zip(&usual[1..])
            .map(|(large, usual)| large / usual);
        let growth = growths.fold(0.0, f64::max);
        let cells: String = usual.iter().map(|time| format!(" {time:>8.1}")).collect();
        println!("{name:<24}{cells} {growth:>8.1}");
        figures[name] = json!({"micros": usual, "growth": growth});
    }
    println!("{figures}");
}

fn main() {
    let wanted = std::env::args()
        .nth(1)
        .filter(|name| !name.starts_with('-'));
    in_virtual_time(0, run(&wanted.unwrap_or_default()));
}
