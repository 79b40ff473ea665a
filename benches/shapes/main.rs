//! A batch against limits of many shapes, in virtual time, through the default stack and through its peers.
//!
//! There are 20,000 requests, and we are told no limit. An answer takes 1 to 3 s. A 429 takes 50 ms and has no
//! headers. Each figure is the worst of the seeds. `-- --random COUNT` runs providers that are drawn at random instead.

mod peers;
#[path = "../support/mod.rs"]
mod support;

use support::shapes::{Batch, Figures, Shape};
use support::*;

const SEEDS: u64 = 12;
/// backon makes millions of calls in one of the rows.
const PEER_SEEDS: u64 = 3;

type Measure = fn(&Figures) -> f64;

struct Row {
    name: &'static str,
    batch: Batch,
    /// The most time against the least, and the most calls for each request.
    target: (f64, f64),
}

fn rows() -> Vec<Row> {
    let row = |name, shapes: &[Shape], workers, strays, target| Row {
        name,
        batch: Batch {
            shapes: shapes.to_vec(),
            workers,
            strays,
            ..Batch::usual()
        },
        target,
    };
    let sliding = [Shape::Sliding {
        amount: 200.0,
        window: 60.0,
    }];
    vec![
        row(
            "bucket of 600, 10 a second",
            &[Shape::Bucket {
                burst: 600.0,
                per_second: 10.0,
            }],
            200,
            0.0,
            (1.05, 1.10),
        ),
        row(
            "sliding window, 200 a minute",
            &sliding,
            64,
            0.0,
            (1.10, 1.15),
        ),
        row("the same, all at once", &sliding, 20_000, 0.0, (1.10, 1.15)),
        row(
            "fixed window, 600 a minute",
            &[Shape::Fixed {
                amount: 600.0,
                window: 60.0,
            }],
            200,
            0.0,
            (1.12, 1.12),
        ),
        row(
            "fixed window, 10 a second",
            &[Shape::Fixed {
                amount: 10.0,
                window: 1.0,
            }],
            200,
            0.0,
            (1.12, 1.12),
        ),
        row(
            "8 calls at a time",
            &[Shape::Concurrency(8)],
            64,
            0.0,
            (1.12, 1.12),
        ),
        row("no limit, 2% strays", &[], 100, 0.02, (1.12, 1.05)),
        row("no limit, 20% strays", &[], 100, 0.2, (1.40, 1.30)),
        row(
            "no limit, shut for a minute",
            &[Shape::Shut {
                from: 100.0,
                seconds: 60.0,
            }],
            100,
            0.0,
            (1.12, 1.05),
        ),
    ]
}

fn worst(seeds: u64, run: impl Fn(u64) -> Figures) -> Figures {
    (0..seeds)
        .map(run)
        .reduce(Figures::worse)
        .expect("there are seeds")
}

fn table() {
    println!(
        "{:<30} {:>18} {:>13} {:>13} {:>12}",
        "Time, calls; the worst seed", "llm-tower (lost)", "backon", "told", "target"
    );
    let cell = |time: f64, calls: f64| format!("{time:>6.2}, {calls:>5.2}");
    let mut results = serde_json::Map::new();
    for Row {
        name,
        batch,
        target,
    } in rows()
    {
        let ours = worst(SEEDS, |seed| {
            in_virtual_time(seed, batch.through_the_stack())
        });
        let blind = worst(PEER_SEEDS, |seed| {
            in_virtual_time(seed, peers::backon(&batch))
        });
        let told = worst(PEER_SEEDS, |seed| {
            in_virtual_time(seed, peers::backon_told_the_limit(&batch))
        });
        let is_met = ours.lost == 0 && ours.time <= target.0 && ours.calls <= target.1;
        println!(
            "{name:<30} {:>7.3}, {:.3} ({}) {} {} {} {}",
            ours.time,
            ours.calls,
            ours.lost,
            cell(blind.time, blind.calls),
            cell(told.time, told.calls),
            cell(target.0, target.1),
            if is_met { "" } else { "missed" },
        );
        results.insert(
            name.to_owned(),
            json!({"time": ours.time, "calls": ours.calls, "lost": ours.lost, "met": is_met}),
        );
    }
    println!("{}", Value::from(results));
}

fn at_random(count: u64) {
    let run = |seed| {
        let batch = Batch::random(seed);
        (
            in_virtual_time(seed, batch.through_the_stack()),
            seed,
            batch,
        )
    };
    let mut runs: Vec<(Figures, u64, Batch)> = (0..count).map(run).collect();
    let measures: [(&str, Measure); 3] = [
        ("time", |it| it.time),
        ("calls", |it| it.calls),
        ("lost", |it| it.lost as f64),
    ];
    let mut results = serde_json::Map::new();
    for (name, measure) in measures {
        runs.sort_by(|one, other| measure(&other.0).total_cmp(&measure(&one.0)));
        for (figures, seed, batch) in runs.iter().take(4).filter(|run| measure(&run.0) > 0.0) {
            println!("worst {name}: seed {seed}, {figures:.2?}, {batch:.2?}");
        }
        let at = |share| quantile(runs.iter().map(|run| measure(&run.0)), share);
        results.insert(
            name.to_owned(),
            json!({"median": at(0.5), "p95": at(0.95), "worst": at(1.0)}),
        );
    }
    println!("{}", Value::from(results));
}

fn main() {
    match std::env::args()
        .skip_while(|argument| argument != "--random")
        .nth(1)
    {
        Some(count) => at_random(count.parse().expect("`--random` takes a count")),
        None => table(),
    }
}
