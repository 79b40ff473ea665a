//! Ending calls, nesting them, and the application's own errors.

use crate::common::*;

#[tokio::test(start_paused = true)]
async fn a_scope_ends_a_call_in_flight_in_backoff_or_in_the_queue_and_keeps_its_attempts() {
    for (end, code) in [
        (Scope::cancel as fn(&Scope), "cancelled"),
        (Scope::steer, "steered"),
    ] {
        for first in [
            status(500),
            status(500).header("retry-after", 60),
            throttle(60),
        ] {
            let (stack, provider, run) = (
                stack("a"),
                primary([first, Answer::silence()]),
                Scope::new(),
            );
            let running = start(
                &stack.layer(provider.clone()),
                request().with_scope(&run.child()),
            )
            .await;
            sleep(secs(1)).await;
            end(&run);
            let error = timeout(ms(1), running).await.unwrap().unwrap().unwrap_err();
            assert_eq!(
                (error.kind(), error.code(), error.attempts().len()),
                (Kind::Cancelled, code, 1)
            );
            let left = stack.balances().status(&target("a"));
            assert_eq!(
                (provider.open_calls(), left.in_flight, left.queued),
                (0, 0, 0)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_scope_ends_a_stream_and_refuses_later_calls() {
    let (provider, run) = (
        primary([Answer::partial_stream(["a"]).then_hang()]),
        Scope::new(),
    );
    let client = stack("ab").layer(provider.clone());
    let mut response = run.run(call(&client)).await.unwrap();
    run.cancel();
    assert_eq!(
        drain(response.body_mut()).await.1.unwrap().code(),
        "cancelled"
    );
    assert_eq!(
        run.run(call(&client)).await.unwrap_err().code(),
        "cancelled"
    );
    assert_eq!(
        (
            provider.calls("a"),
            provider.calls("b"),
            provider.open_calls()
        ),
        (1, 0, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_child_inherits_the_deadline_and_can_end_alone() {
    let (client, began) = (
        stack("a").layer(primary([Answer::silence()])),
        Instant::now(),
    );
    let parent = Scope::with_timeout(secs(9));
    parent.child().cancel();
    let nested = parent.run(async {
        Scope::current()
            .unwrap()
            .child()
            .run(send(&client, request().with_timeout(secs(99))))
            .await
    });
    assert_eq!(
        (nested.await.unwrap_err().code(), began.elapsed()),
        ("deadline_exceeded", secs(9))
    );
}

#[tokio::test(start_paused = true)]
async fn the_applications_errors_pass_through_untouched() {
    let busy = ModelError::application("a turn is running")
        .with_code("session_busy")
        .with_user_message("Please wait.");
    for (error, code, shown) in [
        (busy, "session_busy", Some("Please wait.")),
        (ModelError::application("hook"), "agent_run_failed", None),
    ] {
        let stack = stack("ab").breaker(|layer| layer.failures(1));
        let client = stack.layer(service_fn(move |_| {
            std::future::ready(Err::<http::Response<String>, _>(error.clone()))
        }));
        let error = call(&client).await.unwrap_err();
        assert_eq!(
            (
                error.kind(),
                error.code(),
                error.user_message(),
                error.attempts().len()
            ),
            (Kind::Local, code, shown, 1)
        );
        assert_eq!(stack.circuits().status(&target("a")), Default::default());
    }
}

#[tokio::test(start_paused = true)]
async fn a_scope_made_inside_another_is_its_child_and_ends_tools_too() {
    use llm_tower::tools::{self, ToolBreakers, ToolLayer};

    let hanging = service_fn(|(): ()| std::future::pending::<Result<(), BoxError>>());
    let tool = ToolLayer::new(
        ToolBreakers::default(),
        |_: &()| "wait".to_owned(),
        |_: &Result<(), BoxError>| tools::Outcome::Success,
    )
    .layer(hanging);
    let client = stack("a").layer(primary([Answer::silence()]));
    let parent = Scope::new();
    let work = parent.run(async {
        let (inner, own) = (Scope::with_timeout(secs(60)), Scope::detached());
        let (model, tool) = inner
            .run(async { tokio::join!(call(&client), tool.oneshot(())) })
            .await;
        (
            model.unwrap_err(),
            ModelError::recover(tool.unwrap_err()),
            own.is_ended(),
        )
    });
    let cancel = async {
        sleep(secs(1)).await;
        parent.steer();
    };
    let ((model, tool, has_detached_ended), ()) = tokio::join!(work, cancel);
    assert_eq!(
        (model.code(), tool.code(), has_detached_ended),
        ("steered", "steered", false)
    );
}

#[tokio::test(start_paused = true)]
async fn a_scope_can_be_awaited_and_the_earlier_deadline_holds() {
    let (parent, began) = (Scope::with_timeout(secs(10)), Instant::now());
    for (timeout, seconds) in [(3, 3), (60, 10)] {
        let error = parent.child_with_timeout(secs(timeout)).ended().await;
        assert_eq!(
            (error.code(), began.elapsed()),
            ("deadline_exceeded", secs(seconds))
        );
    }
}

#[tokio::test]
async fn no_tool_starts_after_a_deadline_that_passed_while_the_thread_was_blocked() {
    use llm_tower::tools::{self, ToolBreakers, ToolLayer};

    let tool = ToolLayer::new(
        ToolBreakers::default(),
        |_: &()| "delete".to_owned(),
        |_: &Result<(), BoxError>| tools::Outcome::Success,
    )
    .layer(service_fn(async |(): ()| Ok::<(), BoxError>(())));
    let scope = Scope::with_timeout(ms(5));
    std::thread::sleep(ms(10));
    let error = scope.run(tool.oneshot(())).await.unwrap_err();
    assert_eq!(ModelError::recover(error).code(), "deadline_exceeded");
}
