//! One cap in an SQLite file, through lives of a process that each end in an exit or a kill. The provider keeps the bill.
//!
//! A kill forgets the runtime with all its tasks, so nothing more is settled. Leases run on the real clock, so the next life
//! begins by making the dead one's holds older.

use std::path::Path;

use fastrand::Rng;
use llm_tower::budget::{Budget, Price};

use crate::common::process::scratch;
use crate::common::*;
use crate::seeds;

const CAP: f64 = 25.0;
/// One seed in this many is run, since each is hundreds of writes.
const SEED_STEP: usize = 25;

#[derive(Clone, Copy, Debug)]
struct Workload {
    input: u32,
    longest: u32,
    caps_output: bool,
    callers: usize,
    tokens_a_second: u32,
}

fn dollars(input: u32, output: u32) -> f64 {
    (3.0 * f64::from(input) + 15.0 * f64::from(output)) / 1e6
}

/// Bills the input at once, and the output each second until the request is closed.
async fn write(
    workload: Workload,
    bill: Arc<Mutex<f64>>,
    request: ModelRequest,
) -> Result<http::Response<String>, BoxError> {
    let (input, output) = match request.is_probe() {
        true => (0, 1),
        false => (
            workload.input,
            fastrand::u32(workload.longest / 2..=workload.longest),
        ),
    };
    *bill.lock().unwrap() += dollars(input, 0);
    for written in (0..output).step_by(workload.tokens_a_second as usize) {
        sleep(secs(1)).await;
        *bill.lock().unwrap() += dollars(0, workload.tokens_a_second.min(output - written));
    }
    let usage = json!({"prompt_tokens": input, "completion_tokens": output});
    let answer = json!({"choices": [{"message": {"content": "A"}, "finish_reason": "stop"}], "usage": usage});
    Ok(http::Response::new(answer.to_string()))
}

/// Calls until the budget refuses, or until the life is over. Says whether the budget did.
async fn live(workload: Workload, path: &Path, bill: &Arc<Mutex<f64>>, lifetime: Duration) -> bool {
    let budgets = BudgetLayer::new([Budget::money("cap", CAP)])
        .price(target("a"), Price::per_million(3.0, 15.0));
    let stack = stack("a").budget(budgets).state(path).unwrap();
    let bill = bill.clone();
    let client = stack.layer(service_fn(move |request| {
        write(workload, bill.clone(), request)
    }));
    let mut estimate = Estimate::exact(workload.input);
    estimate.output_cap = workload.caps_output.then_some(workload.longest);
    let caller = |_| {
        let client = client.clone();
        tokio::spawn(async move {
            while send(&client, request().with_estimate(estimate))
                .await
                .is_ok()
            {}
        })
    };
    let is_spent = timeout(lifetime, join_all((0..workload.callers).map(caller)))
        .await
        .is_ok();
    // This waits for the write that is under way.
    stack.accounts().unwrap().spent("cap").await;
    is_spent
}

fn let_leases_run_out(path: &Path) {
    let file = rusqlite::Connection::open(path).unwrap();
    file.execute_batch("UPDATE holds SET alive_at = alive_at - 60000, taken_at = taken_at - 60000")
        .unwrap();
}

#[test]
fn a_cap_holds_through_kills_and_restarts_and_can_be_spent() {
    for seed in seeds().step_by(SEED_STEP).take(100) {
        let mut random = Rng::with_seed(seed);
        fastrand::seed(seed);
        let workload = Workload {
            input: random.u32(100..30_000),
            longest: random.u32(2_000..8_000),
            caps_output: random.bool(),
            callers: random.usize(1..=4),
            tokens_a_second: random.u32(500..2_000),
        };
        let path = scratch().join("llm.db");
        let bill = Arc::new(Mutex::new(0.0));
        for life in 0.. {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_time().start_paused(true).build().unwrap();
            let lifetime = if life < 4 {
                ms(random.u64(..60_000))
            } else {
                secs(86_400)
            };
            if runtime.block_on(live(workload, &path, &bill, lifetime)) {
                break;
            }
            if random.bool() {
                std::mem::forget(runtime);
            } else {
                drop(runtime);
            }
            let_leases_run_out(&path);
        }
        let bill = *bill.lock().unwrap();
        let most = CAP + dollars(workload.input, workload.longest);
        assert!(
            (0.9 * CAP..=most).contains(&bill),
            "seed {seed}: {bill} for {workload:?}"
        );
    }
}
