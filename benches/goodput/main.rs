//! A batch under a provider's limits, in virtual time.
//!
//! 200 workers send 2,000 requests of 200 to 8,000 tokens to a provider that allows 500 requests and
//! 200,000 tokens a minute. The peers know each request's size, keep to stated waits and retry for
//! ever. Our estimates are off by up to 30%.

mod clients;
#[path = "../support/mod.rs"]
mod support;

use clients::Client;
use support::metered::Metered;
use support::*;

const LIMITS: [f64; 2] = [500.0, 200_000.0];
const HALVED_AT: f64 = 300.0;
const SEEDS: u64 = 21;

type Shared = Arc<Mutex<Metered>>;

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    TwoClients,
    LimitHalved,
}

#[derive(Clone, Copy, serde::Serialize)]
struct Figures {
    completed: f64,
    calls_per_completed: f64,
    time_vs_least: f64,
    total_s: f64,
    p99_s: f64,
}

async fn run(client: Client, twist: Twist, seed: u64) -> Figures {
    let mut random = fastrand::Rng::with_seed(seed);
    let sizes: Vec<u32> = (0..2_000)
        .map(|_| (200.0 * 40f64.powf(random.f64())) as u32)
        .collect();
    let least = (f64::from(sizes.iter().sum::<u32>()) - LIMITS[1]) * 60.0 / LIMITS[1];
    let least = if twist == Twist::LimitHalved {
        HALVED_AT + 2.0 * (least - HALVED_AT)
    } else {
        least
    };
    let (provider, began) = (
        Arc::new(Mutex::new(Metered::full(
            LIMITS,
            client != Client::Blind && client != Client::Configured,
        ))),
        Instant::now(),
    );
    if twist == Twist::LimitHalved {
        let provider = provider.clone();
        tokio::spawn(async move {
            sleep(Duration::from_secs_f64(HALVED_AT)).await;
            provider.lock().unwrap().limits = LIMITS.map(|limit| limit / 2.0);
        });
    }
    let senders: Vec<_> = (0..1 + u8::from(twist == Twist::TwoClients))
        .map(|_| client.sender(&provider))
        .collect();
    let sizes = Arc::new(Mutex::new(sizes));
    let workers = senders.iter().cycle().take(200).cloned().map(|send| {
        let sizes = sizes.clone();
        tokio::spawn(async move {
            let (mut latencies, next) = (Vec::new(), || sizes.lock().unwrap().pop());
            while let Some(tokens) = next() {
                let sent = Instant::now();
                latencies.extend(send(tokens).await.then(|| sent.elapsed().as_secs_f64()));
            }
            latencies
        })
    });
    let latencies: Vec<f64> = join_all(workers)
        .await
        .into_iter()
        .flat_map(Result::unwrap)
        .collect();
    let (completed, total_s) = (latencies.len() as f64, began.elapsed().as_secs_f64());
    let calls_per_completed = f64::from(provider.lock().unwrap().calls) / completed;
    Figures {
        completed: completed / 2_000.0,
        calls_per_completed,
        time_vs_least: total_s / least,
        total_s,
        p99_s: quantile(latencies, 0.99),
    }
}

/// Prints and returns the medians.
fn measure(client: Client, twist: Twist) -> Figures {
    let runs: Vec<Figures> = (0..SEEDS)
        .map(|seed| in_virtual_time(seed, run(client, twist, seed)))
        .collect();
    let of = |figure: fn(&Figures) -> f64| median(runs.iter().map(figure));
    let figures @ Figures {
        completed,
        calls_per_completed,
        time_vs_least,
        total_s,
        p99_s,
    } = Figures {
        completed: of(|it| it.completed),
        calls_per_completed: of(|it| it.calls_per_completed),
        time_vs_least: of(|it| it.time_vs_least),
        total_s: of(|it| it.total_s),
        p99_s: of(|it| it.p99_s),
    };
    let worst = |figure: fn(&Figures) -> f64| quantile(runs.iter().map(figure), 1.0);
    println!(
        "{:<36} {:>6.1}% ({:>6.2}) {calls_per_completed:>6.3} ({:>6.3}) {time_vs_least:>6.3} ({:.3}) {total_s:>7.0} {p99_s:>6.0}",
        client.name(),
        100.0 * completed,
        -100.0 * worst(|it| -it.completed),
        worst(|it| it.calls_per_completed),
        worst(|it| it.time_vs_least),
    );
    figures
}

fn main() {
    println!(
        "{:<36} completed        calls           time vs least  total s  p99 s",
        format!("Medians of {SEEDS} seeds (worst)")
    );
    let ours = [Client::Configured, Client::Learned, Client::Blind];
    let peers = [
        Client::Backon,
        Client::OneGovernor,
        Client::TwoGovernors,
        Client::Ideal,
    ];
    let rows: Vec<_> = peers
        .into_iter()
        .chain(ours)
        .map(|client| (client, measure(client, Twist::None)))
        .collect();
    for (twist, title) in [
        (Twist::TwoClients, "Two clients on one key"),
        (Twist::LimitHalved, "The limits halved after 300 s"),
    ] {
        println!("{title}");
        // The ideal client mirrors the provider's books, so it cannot be given a twist.
        for client in peers
            .into_iter()
            .filter(|peer| *peer != Client::Ideal)
            .chain(ours)
        {
            measure(client, twist);
        }
    }
    println!(
        "{}",
        json!({"configured": rows[4].1, "learned": rows[5].1, "blind": rows[6].1})
    );
}
