use llm_tower::tools::Outcome::{self, *};
use llm_tower::tools::{Advice, Blocked, Ladder, Severity, Step, Tool, ToolBreakers, ToolLayer};

use crate::common::*;

fn run(tools: &ToolBreakers, tool: &str, outcome: Outcome, times: usize) {
    for _ in 0..times {
        if tools.can_execute(tool).is_ok() {
            tools.record(tool, outcome);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bad_arguments_a_broken_tool_and_a_dead_server_block_different_things() {
    let on_server = || Tool::default().server("files");
    let tools = ToolBreakers::default()
        .tool("read", on_server())
        .tool("write", on_server())
        .tool("list", on_server());
    run(&tools, "read", BadArguments, 5);
    assert_eq!(
        (tools.report().streak, tools.report().any_open()),
        (5, false)
    );
    run(&tools, "read", TimedOut, 3);
    assert_eq!(tools.report().blocked, ["read"]);
    run(&tools, "write", Unreachable, 3);
    assert_eq!(tools.report().blocked, ["list", "read", "write"]);
    assert_eq!(
        tools.can_execute("list").unwrap_err().server.as_deref(),
        Some("files")
    );
    tools.reset("write");
    assert_eq!(tools.report().blocked, ["read"]);
    tools.reset_all();
    assert_eq!(tools.report(), ToolBreakers::default().report());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_the_tool_the_cause_and_the_seconds_left_and_two_successes_close_it() {
    let tools = ToolBreakers::default();
    run(&tools, "search", TimedOut, 3);
    sleep(secs(12)).await;
    let refusal = tools.can_execute("search").unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "the tool `search` is blocked because it keeps timing out; try again in 18 s"
    );
    sleep(secs(18)).await;
    for state in [CircuitState::HalfOpen, CircuitState::Closed] {
        run(&tools, "search", Success, 1);
        assert_eq!(tools.report().troubled["search"].state, state);
    }
    let report = tools.report();
    assert_eq!(
        (report.streak, report.last),
        (0, Some(("search".into(), Success)))
    );
    assert_eq!(
        (
            report.troubled["search"].trips,
            report.troubled["search"].longest_streak
        ),
        (1, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn refusals_and_failures_of_different_tools_climb_the_whole_ladder() {
    for spread in [false, true] {
        let tools = ToolBreakers::default();
        for streak in 1..=9 {
            run(
                &tools,
                &format!("tool{}", if spread { streak } else { 0 }),
                Failed,
                1,
            );
            let advice = tools.advice();
            let expected = match streak {
                ..3 => ("continue", Severity::Low, false),
                3..5 => ("ask_user", Severity::Medium, false),
                5..9 => ("switch_tool_type", Severity::High, true),
                _ => ("terminal_only", Severity::Critical, true),
            };
            assert_eq!(
                (
                    advice.step.label(),
                    advice.severity,
                    advice.compress_context
                ),
                expected
            );
            assert_eq!(advice.user_message.is_some(), advice.step == Step::AskUser);
            assert_eq!(
                serde_json::from_value::<Advice>(json!(advice)).unwrap(),
                advice
            );
        }
        assert_eq!(
            (
                tools.advice().tool.unwrap(),
                tools.advice().command.unwrap()
            ),
            ("terminal".into(), "pwd".into())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_blocked_tool_is_never_suggested() {
    let tools = ToolBreakers::default();
    run(&tools, "terminal", Failed, 9);
    assert_eq!(
        (tools.advice().tool.as_deref(), tools.advice().command),
        (Some("read_file"), None)
    );
    run(&tools, "read_file", Failed, 3);
    run(&tools, "search_files", Failed, 3);
    assert_eq!(
        (tools.advice().step, tools.advice().tool),
        (Step::AskUser, None)
    );
}

#[tokio::test(start_paused = true)]
async fn advice_never_points_around_a_denial_or_a_tool_that_validates() {
    for (tool, outcome) in [("delete", Denied), ("patch", Failed)] {
        let tools = ToolBreakers::default().tool("patch", Tool::default().validates());
        run(&tools, tool, outcome, 10);
        let advice = tools.advice();
        assert_eq!(
            (advice.step, advice.severity, advice.tool, advice.command),
            (Step::AskUser, Severity::Critical, None, None)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn thresholds_text_and_recovery_tools_can_be_set() {
    let ladder = Ladder::default()
        .thresholds(1, 2, 7)
        .recovery_tools(["shell"])
        .text(Step::SwitchToolType, "{tool} x{streak}");
    let tools = ToolBreakers::default()
        .thresholds(2, secs(5), 1)
        .ladder(ladder);
    run(&tools, "web", Failed, 2);
    assert_eq!(
        (tools.advice().reason, tools.advice().tool),
        ("web x2".into(), Some("shell".into()))
    );
    assert_eq!(
        tools.can_execute("web").unwrap_err().retry_in,
        Some(secs(5))
    );
}

#[tokio::test(start_paused = true)]
async fn a_trip_flags_the_group_and_the_cascade_factor_is_measured() {
    let web = || Tool::default().group("web");
    let tools = ToolBreakers::default()
        .tool("search", web())
        .tool("fetch", web())
        .tool("read", Tool::default());
    run(&tools, "read", Success, 4);
    run(&tools, "search", Failed, 3);
    run(&tools, "fetch", Success, 1);
    assert_eq!(
        (tools.report().flagged, tools.report().cascade_factor),
        (vec!["fetch".into()], Some((2.0 / 3.0) / 0.25))
    );
}

#[tokio::test(start_paused = true)]
async fn the_layer_retries_only_tools_that_are_safe_to_repeat_and_then_refuses() {
    let (tools, runs) = (
        ToolBreakers::default().tool("read", Tool::default().repeatable()),
        Arc::new(Mutex::new(Vec::new())),
    );
    let log = runs.clone();
    let hanging = service_fn(move |tool: &'static str| {
        log.lock().unwrap().push(tool);
        async { Err::<(), _>("timed out") }
    });
    let service = ToolLayer::new(
        tools,
        |tool: &&str| tool.to_string(),
        |_: &Result<(), &str>| TimedOut,
    )
    .layer(hanging);
    for tool in ["read", "write", "write", "write"] {
        assert!(
            !service
                .clone()
                .oneshot(tool)
                .await
                .unwrap_err()
                .is::<Blocked>()
        );
    }
    assert!(service.oneshot("write").await.unwrap_err().is::<Blocked>());
    assert_eq!(
        *runs.lock().unwrap(),
        ["read", "read", "read", "write", "write", "write"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_probe_is_free_at_once_and_clones_see_new_tools() {
    let tools = ToolBreakers::default();
    let clone = tools.clone();
    for name in ["fetch", "search"] {
        tools.register(name, Tool::default().server("web"));
    }
    (0..3).for_each(|_| tools.record("fetch", Outcome::Unreachable));
    assert!(clone.can_execute("search").is_err());

    sleep(secs(30)).await;
    tools.can_execute("fetch").unwrap();
    let probe = tools.begin("fetch").unwrap();
    assert!(tools.begin("fetch").is_err());
    drop(probe);
    tools.begin("fetch").unwrap().finish(Outcome::Success);
}
