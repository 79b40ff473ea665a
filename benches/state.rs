//! The time that the SQLite store adds to a call with a budget, and how many calls a second it carries.

mod support;

use llm_tower::budget::Budget;
use support::process::scratch;
use support::*;

const ROUNDS: usize = 3_000;
const CALLS: usize = 30_000;

fn budgeted() -> StackLayer {
    stack("a").budget(BudgetLayer::new([Budget::tokens("cap", 1 << 50)]))
}

async fn microseconds(client: &ModelClient) -> f64 {
    let began = Instant::now();
    call(client).await.unwrap();
    let taken = began.elapsed();
    // Real calls last long enough for the last one's settlement to be out of the way.
    sleep(ms(1)).await;
    taken.as_secs_f64() * 1e6
}

async fn calls_a_second(stack: &StackLayer, callers: usize) -> f64 {
    let client = stack.layer(primary([ok()]));
    let began = Instant::now();
    let outcomes = futures_util::stream::iter(0..CALLS)
        .map(|_| call(&client))
        .buffer_unordered(callers);
    assert!(outcomes.all(async |outcome| outcome.is_ok()).await);
    assert!(stack.flush(secs(60)).await);
    CALLS as f64 / began.elapsed().as_secs_f64()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let in_file = |stack: StackLayer| stack.state(scratch().join("llm.db")).unwrap();
    let daily = RateLimitLayer::new(Limits::default().requests(Rate::per_day(1 << 40)));
    let stacks = [
        budgeted(),
        in_file(budgeted()),
        in_file(budgeted().limiter(|_| daily)),
    ];
    let clients = stacks.each_ref().map(|stack| stack.layer(primary([ok()])));
    let mut samples: [Vec<f64>; 3] = Default::default();
    for _ in 0..ROUNDS {
        for (client, samples) in clients.iter().zip(&mut samples) {
            samples.push(microseconds(client).await);
        }
    }
    let [in_memory, with_budget, with_limit] = samples.map(median);
    let figures = json!({
        "budget_adds_us": (with_budget - in_memory).round(),
        "budget_and_daily_limit_add_us": (with_limit - in_memory).round(),
        "calls_per_second_of_1_caller": calls_a_second(&stacks[1], 1).await.round(),
        "calls_per_second_of_64_callers": calls_a_second(&stacks[1], 64).await.round(),
    });
    println!("{figures}");
}
