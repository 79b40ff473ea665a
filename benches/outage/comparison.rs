//! Our default stack beside tower-resilience, under five faults and at three rates.
//!
//! Every call has a deadline of 8 s, and a healthy answer takes 1 to 3 s. The primary is healthy for a
//! minute, faulty for two (twenty at the lowest rate), and healthy for one more. The backup is always
//! healthy. In each row the peer gets the best of its [`Tuning`]s: the one that serves most, and then the
//! quickest.

use crate::peer::{Tuning, tower_resilience};
use crate::support::*;

const DEADLINE: Duration = secs(8);
const HEALTHY: Duration = secs(60);
const SEEDS: u64 = 5;
const MANY_SEEDS: u64 = 1_000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Every call gets a 503 after 2 s.
    Clean503,
    Hang,
    /// 40% of calls hang.
    PartialHang,
    /// Answers take this many times as long.
    Slowdown(u32),
    /// It hangs for 15 s, works for 10 s, gives 503s for 15 s, works for 10 s, and so on.
    Flapping,
}

impl Fault {
    /// `None` where the primary answers as it does in health.
    fn answer(self, lasted: Duration) -> Option<Answer> {
        match self {
            Self::Clean503 => Some(status(503).after(secs(2))),
            Self::Hang => Some(Answer::silence()),
            Self::PartialHang => (fastrand::f64() < 0.4).then(Answer::silence),
            Self::Slowdown(factor) => Some(ok().after(factor * usual_latency())),
            Self::Flapping => match lasted.as_secs() % 50 {
                0..15 => Some(Answer::silence()),
                25..40 => Some(status(503).after(ms(50))),
                _ => None,
            },
        }
    }

    fn provider(self, length: Duration) -> ScriptedProvider {
        let faulty = Instant::now() + HEALTHY..Instant::now() + HEALTHY + length;
        let healthy = || ok().after(usual_latency());
        primary([])
            .respond("b", move |_| healthy())
            .respond("a", move |received| {
                let lasted = faulty
                    .contains(&received.at)
                    .then(|| received.at - faulty.start);
                lasted
                    .and_then(|lasted| self.answer(lasted))
                    .unwrap_or_else(healthy)
            })
    }
}

#[derive(Clone, Copy)]
struct Figures {
    served: f64,
    mean_s: f64,
    calls_per_request: f64,
}

impl Figures {
    fn worse(self, other: Self) -> Self {
        Self {
            served: self.served.min(other.served),
            mean_s: self.mean_s.max(other.mean_s),
            calls_per_request: self.calls_per_request.max(other.calls_per_request),
        }
    }

    fn cell(self) -> String {
        format!(
            "{:>6.2}% {:.2} s {:.3}",
            100.0 * self.served,
            self.mean_s,
            self.calls_per_request
        )
    }
}

/// With no tuning, it runs our stack.
async fn measure(fault: Fault, gap: Duration, tuning: Option<Tuning>) -> Figures {
    let length = secs(120).max(120 * gap);
    let count = (2 * HEALTHY + length).div_duration_f64(gap) as u32;
    let provider = fault.provider(length);
    let calls = match tuning {
        Some(tuning) => {
            let send = tower_resilience(provider.clone(), tuning);
            let in_time = |_| {
                let call = timeout(DEADLINE, send());
                async { call.await == Ok(true) }
            };
            at_intervals(gap, count, in_time).await
        }
        None => {
            let client = stack("ab").layer(provider.clone());
            at_intervals(gap, count, |number| {
                is_served(&client, numbered(number).with_timeout(DEADLINE))
            })
            .await
        }
    };
    let seconds: f64 = calls
        .iter()
        .map(|took| took.unwrap_or(DEADLINE.as_secs_f64()))
        .sum();
    Figures {
        served: success_rate(&calls),
        mean_s: seconds / f64::from(count),
        calls_per_request: (provider.calls("a") + provider.calls("b")) as f64 / f64::from(count),
    }
}

fn worst(fault: Fault, gap: Duration, tuning: Option<Tuning>) -> Figures {
    let runs = (0..SEEDS).map(|seed| in_virtual_time(seed, measure(fault, gap, tuning)));
    runs.reduce(Figures::worse).expect("there are seeds")
}

/// Prints the table, and returns whether we serve at least as many calls in every row.
pub fn run() -> bool {
    println!("Served, mean time and calls for each request, at worst in {SEEDS} runs");
    println!(
        "{:<22} {:<22} tower-resilience, tuned",
        "Fault, calls a second", "llm-tower"
    );
    let mut serves_as_many = true;
    for fault in [
        Fault::Clean503,
        Fault::Hang,
        Fault::PartialHang,
        Fault::Slowdown(4),
        Fault::Flapping,
    ] {
        for gap in [secs(10), ms(200), ms(10)] {
            let ours = worst(fault, gap, None);
            let tuned = Tuning::all().map(|tuning| (worst(fault, gap, Some(tuning)), tuning));
            let (peer, tuning) = tuned
                .max_by(|(one, _), (other, _)| {
                    one.served
                        .total_cmp(&other.served)
                        .then(other.mean_s.total_cmp(&one.mean_s))
                })
                .expect("there are tunings");
            serves_as_many &= ours.served >= peer.served;
            let row = format!("{fault:?}, {}", 1.0 / gap.as_secs_f64());
            println!("{row:<22} {:<22} {}  {tuning:?}", ours.cell(), peer.cell());
        }
    }
    print_rare_losses();
    serves_as_many
}

/// Where calls are few, only a missed deadline may reveal a slowdown. A few seeds would not show that.
fn print_rare_losses() {
    println!("Slowdowns with few calls, in {MANY_SEEDS} runs");
    for (factor, gap) in [(4, secs(10)), (3, secs(10)), (4, secs(60))] {
        let run = |seed| in_virtual_time(seed, measure(Fault::Slowdown(factor), gap, None));
        let lost: Vec<f64> = (0..MANY_SEEDS)
            .map(|seed| 100.0 * (1.0 - run(seed).served))
            .collect();
        let mean = lost.iter().sum::<f64>() / lost.len() as f64;
        let worst = quantile(lost, 1.0);
        println!(
            "  {factor} times slower, one call in {gap:?}: {mean:.2}% lost, and {worst:.1}% at worst"
        );
    }
}
