//! The SQLite file that keeps accounts and daily limits from run to run.

use std::path::{Path, PathBuf};
use std::process::Command;

use llm_tower::budget::Budget;
use rusqlite::Connection;

use crate::common::process::{GATEWAY, run, scratch};
use crate::common::*;

const ROUTE: &str =
    "providers.acme.base_url = 'http://127.0.0.1:1/v1'\nroutes.chat.targets = ['acme/a']\n";

fn capped(path: &Path) -> StackLayer {
    let daily = Budget::tokens("cap", 100).every(secs(86_400));
    stack("a")
        .budget(BudgetLayer::new([daily]))
        .state(path)
        .unwrap()
}

fn config_file(more: &str) -> PathBuf {
    let file = scratch().join("llm.toml");
    std::fs::write(&file, format!("{ROUTE}{more}")).unwrap();
    file
}

/// Runs it on a runtime of its own, which is shut down at once, as a program's is.
fn as_a_program<T>(main: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().build().unwrap().block_on(main)
}

#[test]
fn a_daily_cap_outlasts_its_process_with_no_flush() {
    let path = scratch().join("llm.db");
    let run_once = || async {
        send(&capped(&path).layer(primary([using(20, 0)])), costing(60))
            .await
            .is_ok()
    };
    assert_eq!(
        [(); 5].map(|()| as_a_program(run_once())),
        [true, true, true, false, false]
    );
}

#[test]
fn a_spent_daily_limit_outlasts_its_process_and_an_open_circuit_does_not() {
    let path = scratch().join("llm.db");
    let run_once = async |answer: Answer| {
        let limits = Limits::default().requests(Rate::per_day(3));
        let stack = stack("ab")
            .limiter(|it| it.limit(target("a"), limits))
            .breaker(|it| it.failures(1));
        let client = stack.state(&path).unwrap().layer(primary([answer]));
        sleep(ms(50)).await;
        served_by(call(&client).await)
    };
    let answers = [status(504), ok(), ok(), ok()];
    assert_eq!(
        answers.map(|answer| as_a_program(run_once(answer))),
        ["b", "a", "a", "b"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_served_on_a_paused_clock_too() {
    let budget = BudgetLayer::new([Budget::tokens("cap", 1 << 40)]);
    let stack = stack("a")
        .budget(budget)
        .state(scratch().join("llm.db"))
        .unwrap();
    let client = stack.layer(primary([ok().after(secs(1))]));
    let outcomes = join_all((0..2_000).map(|_| call(&client))).await;
    assert_eq!(outcomes.iter().flatten().count(), 2_000);
    assert_eq!(stack.accounts().unwrap().spent("cap").await, Some(30_000.0));
}

/// The lock is released by a task on the same thread, which a blocked runtime would never reach.
#[tokio::test]
async fn a_locked_file_makes_calls_wait_and_leaves_the_runtime_free() {
    let path = scratch().join("llm.db");
    let stack = capped(&path);
    let client = stack.layer(primary([ok().after(ms(200))]));
    let before = start(&client, costing(20)).await;
    sleep(ms(100)).await;

    let other = Connection::open(&path).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let during = start(&client, costing(20)).await;
    before.await.unwrap().unwrap();
    sleep(secs(2)).await;
    assert!(!during.is_finished());

    other.execute_batch("COMMIT").unwrap();
    during.await.unwrap().unwrap();
    assert!(stack.flush(secs(5)).await);
    assert_eq!(stack.accounts().unwrap().spent("cap").await, Some(30.0));
}

#[test]
fn a_file_that_cannot_be_used_is_named_and_left_as_it_is() {
    fn ours(path: &Path) -> Connection {
        drop(capped(path));
        Connection::open(path).unwrap()
    }
    type Spoil = fn(&Path);
    let cases: [(Spoil, &str); 5] = [
        (
            |path| std::fs::write(path, "my notes, which are no database").unwrap(),
            "not a database",
        ),
        (
            |path| {
                Connection::open(path)
                    .unwrap()
                    .execute_batch("CREATE TABLE pets (name)")
                    .unwrap()
            },
            "another program's",
        ),
        (
            |path| ours(path).execute_batch("PRAGMA user_version = 2").unwrap(),
            "newer release",
        ),
        (
            |path| {
                drop(ours(path));
                let mut bytes = std::fs::read(path).unwrap();
                bytes[4_096..].fill(0xff);
                std::fs::write(path, bytes).unwrap();
            },
            "corrupt|malformed",
        ),
        (|path| std::fs::create_dir(path).unwrap(), "unable to open"),
    ];
    for (spoil, cause) in cases {
        let file = config_file("budgets.cap.tokens = 100\nstate.path = 'llm.db'");
        let path = file.with_file_name("llm.db");
        spoil(&path);
        let before = std::fs::read(&path).ok();
        let error = Config::from_file(&file).unwrap_err().to_string();
        let expected = regex::Regex::new(&format!(r"\[state\]: .*llm\.db.*({cause})")).unwrap();
        assert!(expected.is_match(&error), "{error}");
        assert_eq!(std::fs::read(&path).ok(), before, "{cause}");
    }
}

#[test]
fn check_prints_where_each_file_keeps_its_budgets() {
    let home = scratch();
    let state_of = |file: &Path| {
        let mut command = Command::new(&*GATEWAY);
        let printed = run(command
            .env("XDG_STATE_HOME", &home)
            .arg("--config")
            .arg(file)
            .arg("--check"));
        printed
            .lines()
            .find_map(|line| Some(PathBuf::from(line.strip_prefix("[state] is kept in ")?)))
    };
    let [one, other] = [(); 2].map(|()| config_file("budgets.cap.tokens = 100"));
    let roundabout = one.parent().unwrap().join(".").join("llm.toml");
    assert!(state_of(&one).unwrap().starts_with(&home));
    assert_eq!(state_of(&one), state_of(&roundabout));
    assert_ne!(state_of(&one), state_of(&other));
    assert_eq!(state_of(&config_file("")), None);
    assert_eq!(
        state_of(&config_file(
            "budgets.cap.tokens = 100\nstate.memory = true"
        )),
        None
    );
}

#[test]
fn settings_that_name_two_places_are_refused() {
    let error = format!("{ROUTE}[state]\npath = 'llm.db'\nmemory = true")
        .parse::<Config>()
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "line 3: [state]: set one of `path` and `memory`"
    );
}

#[tokio::test]
async fn a_reload_goes_on_from_the_same_file() {
    let file = config_file("budgets.cap.tokens = 100\nstate.path = 'llm.db'");
    let running = RunningStack::new(Config::from_file(&file).unwrap().stack(), primary([ok()]));
    let ask =
        || request_to("chat", json!({})).with_estimate(Estimate::exact(10).with_output_cap(5));
    send(&running.client(), ask()).await.unwrap();
    running.reload(Config::from_file(&file).unwrap().stack());
    send(&running.client(), ask()).await.unwrap();
    assert_eq!(
        running.stack().accounts().unwrap().spent("cap").await,
        Some(30.0)
    );
}
