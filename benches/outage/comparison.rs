//! Our default stack beside tower-resilience's timeout and its hedge, under several faults and at three rates.
//!
//! A healthy answer takes 1 to 3 s. Unless a row says otherwise, every call has a deadline of 8 s, and the primary is
//! healthy for a minute, faulty for two (twenty at the lowest rate), and healthy for one more. The backup is always
//! healthy. In each row each peer gets the best of its tunings: the one that serves most, and then the quickest.

use crate::peer::{HEDGE_DELAYS, Peer, Tuning, with_hedge, with_timeout};
use crate::support::*;

const DEADLINE: Duration = secs(8);
const HEALTHY: Duration = secs(60);
/// A call with no deadline is lost after this long.
const FOR_EVER: Duration = secs(4 * 3_600);
const SEEDS: u64 = 5;
const MANY_SEEDS: u64 = 1_000;

#[derive(Clone, Copy, Debug)]
struct Case {
    fault: Fault,
    has_deadline: bool,
    /// The fault is there from the process's first call.
    is_cold: bool,
}

impl Case {
    fn usual(fault: Fault) -> Self {
        Self {
            fault,
            has_deadline: true,
            is_cold: false,
        }
    }

    fn name(self) -> String {
        let start = if self.is_cold { ", cold" } else { "" };
        let deadline = if self.has_deadline {
            ""
        } else {
            ", no deadline"
        };
        format!("{:?}{start}{deadline}", self.fault)
    }
}

#[derive(Clone, Copy)]
enum Client {
    Ours,
    Timeout(Tuning),
    Hedge(Duration),
}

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

    fn provider(self, from: Duration, length: Duration) -> ScriptedProvider {
        let faulty = Instant::now() + from..Instant::now() + from + length;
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

/// The share served and the mean time are of the calls that are made during the fault. Calls include probes.
async fn measure(case: Case, gap: Duration, client: Client) -> Figures {
    let from = if case.is_cold {
        Duration::ZERO
    } else {
        HEALTHY
    };
    let length = secs(120).max(120 * gap);
    let calls_in = |time: Duration| time.div_duration_f64(gap).round() as usize;
    let count = calls_in(from + length + HEALTHY);
    let provider = case.fault.provider(from, length);
    let allowed = if case.has_deadline {
        DEADLINE
    } else {
        FOR_EVER
    };
    let in_time = |send: Peer| -> Peer {
        Box::new(move || {
            let call = timeout(allowed, send());
            Box::pin(async { call.await == Ok(true) })
        })
    };
    let send = match client {
        Client::Ours => ours(provider.clone(), case.has_deadline),
        Client::Timeout(tuning) => in_time(with_timeout(provider.clone(), tuning)),
        Client::Hedge(delay) => in_time(with_hedge(provider.clone(), delay)),
    };
    let calls = at_intervals(gap, count as u32, |_| send()).await;

    let in_fault = &calls[calls_in(from)..calls_in(from + length)];
    let times = in_fault
        .iter()
        .map(|took| took.unwrap_or(allowed.as_secs_f64()));
    let sent = ["a", "b"].map(|model| provider.calls(model) + provider.probes(model));
    Figures {
        served: success_rate(in_fault),
        mean_s: times.sum::<f64>() / in_fault.len() as f64,
        calls_per_request: sent.iter().sum::<usize>() as f64 / count as f64,
    }
}

fn ours(provider: ScriptedProvider, has_deadline: bool) -> Peer {
    let client = stack("ab").layer(provider);
    let number = std::cell::Cell::new(0);
    Box::new(move || {
        let mut request = numbered(number.replace(number.get() + 1));
        if has_deadline {
            request = request.with_timeout(DEADLINE);
        }
        Box::pin(is_served(&client, request))
    })
}

fn worst(case: Case, gap: Duration, client: Client) -> Figures {
    let runs = (0..SEEDS).map(|seed| in_virtual_time(seed, measure(case, gap, client)));
    runs.reduce(Figures::worse).expect("there are seeds")
}

fn best_of(case: Case, gap: Duration, tunings: impl Iterator<Item = Client>) -> Figures {
    let is_better = |one: &Figures, other: &Figures| {
        let by_served = one.served.total_cmp(&other.served);
        by_served.then(other.mean_s.total_cmp(&one.mean_s))
    };
    let tuned = tunings.map(|client| worst(case, gap, client));
    tuned.max_by(is_better).expect("there are tunings")
}

fn cases() -> impl Iterator<Item = Case> {
    let faults = [
        Fault::Clean503,
        Fault::Hang,
        Fault::PartialHang,
        Fault::Slowdown(4),
        Fault::Flapping,
    ];
    let other_hangs = [(false, false), (true, true), (false, true)];
    let other_hangs = other_hangs.map(|(has_deadline, is_cold)| Case {
        fault: Fault::Hang,
        has_deadline,
        is_cold,
    });
    faults.map(Case::usual).into_iter().chain(other_hangs)
}

/// Prints the table, and returns whether we serve at least as many calls as the peers in every row.
pub fn run() -> bool {
    println!(
        "Served and mean time during the fault, and calls for each request, at worst in {SEEDS} runs"
    );
    println!(
        "{:<30} {:<22} {:<22} its hedge",
        "Fault, calls a second", "llm-tower", "tower-resilience"
    );
    let mut serves_as_many = true;
    for case in cases() {
        for gap in [secs(10), ms(200), ms(10)] {
            let ours = worst(case, gap, Client::Ours);
            let timeout = best_of(case, gap, Tuning::all().map(Client::Timeout));
            let hedge = best_of(case, gap, HEDGE_DELAYS.into_iter().map(Client::Hedge));
            serves_as_many &= ours.served >= timeout.served.max(hedge.served);
            let row = format!("{}, {}", case.name(), 1.0 / gap.as_secs_f64());
            println!(
                "{row:<30} {:<22} {:<22} {}",
                ours.cell(),
                timeout.cell(),
                hedge.cell()
            );
        }
    }
    print_rare_losses();
    serves_as_many
}

/// Where calls are few, only a missed deadline may reveal a slowdown. A few seeds would not show that.
fn print_rare_losses() {
    println!("Slowdowns with few calls, in {MANY_SEEDS} runs");
    for (factor, gap) in [(4, secs(10)), (3, secs(10)), (4, secs(60))] {
        let case = Case::usual(Fault::Slowdown(factor));
        let run = |seed| in_virtual_time(seed, measure(case, gap, Client::Ours));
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
