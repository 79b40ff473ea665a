//! What a service pays for many tenants, and what reloads leave on the heap.
//!
//! Each tenant has its own cap and rate limit, and makes three calls through the whole stack to a provider that answers at
//! once. The reloads come every 600 ms while 200 streams run, in virtual time.

mod support;

use allocation_counter::measure;
use llm_tower::budget::Budget;
use llm_tower::tenant::{TenantLayer, Terms};
use support::*;

fn settings() -> StackLayer {
    let terms = |tenant: &str| {
        let cap = 1e9 + tenant.parse::<f64>().unwrap();
        Terms::default()
            .cap("monthly", cap)
            .requests(Rate::per_day(100_000))
    };
    let budgets = BudgetLayer::new([Budget::tokens("monthly", 0).per_tenant()]);
    stack("ab").budget(budgets).tenants(TenantLayer::new(terms))
}

/// Real seconds, and the peak in MB.
fn serve_tenants(tenants: usize) -> [f64; 2] {
    let run = async {
        let client = settings().layer(primary([ok()]));
        for tenant in (0..tenants).cycle().take(3 * tenants) {
            send(&client, request().with_tenant(tenant.to_string()))
                .await
                .unwrap();
        }
    };
    let mut peak = 0;
    let seconds = timed(|| peak = measure(|| in_virtual_time(0, run)).bytes_max);
    [seconds, peak as f64 / 1e6]
}

/// The peak in MB.
fn reload_under_streams(reloads: u32) -> f64 {
    let run = async {
        let answer = Answer::partial_stream(["A"]).token(secs(1), "!").finish();
        let running = RunningStack::new(settings(), primary([answer]));
        let client = running.client();
        let end = Instant::now() + ms(600) * reloads;
        let stream = async |tenant: u32| {
            while Instant::now() < end {
                let mut response = send(&client, stream_request().with_tenant(tenant.to_string()))
                    .await
                    .unwrap();
                assert!(drain(response.body_mut()).await.1.is_none());
            }
        };
        let reload = async {
            for _ in 0..reloads {
                sleep(ms(600)).await;
                running.reload(settings());
            }
        };
        tokio::join!(join_all((0..200).map(stream)), reload);
    };
    measure(|| in_virtual_time(0, run)).bytes_max as f64 / 1e6
}

fn main() {
    let rounds: Vec<_> = (0..3)
        .map(|_| [10_000, 100_000].map(serve_tenants))
        .collect();
    let [few, many] = [0, 1]
        .map(|size| [0, 1].map(|figure| median(rounds.iter().map(|round| round[size][figure]))));
    println!(
        "10,000 tenants: {:.2} s and {:.1} MB; 100,000: {:.2} s and {:.1} MB",
        few[0], few[1], many[0], many[1]
    );
    let [short, long] = [50, 500].map(reload_under_streams);
    println!("200 streams and 50 reloads: {short:.2} MB at the peak; 500 reloads: {long:.2} MB");
    println!(
        "{}",
        json!({"tenants_time_ratio": many[0] / few[0], "tenants_memory_ratio": many[1] / few[1], "reloads_memory_ratio": long / short})
    );
}
