//! Checks that a stream has the shape that its format's clients count on.

use super::*;

/// Panics unless the stream has one opening and one end, and blocks that open, fill and close in turn.
pub fn assert_well_formed(format: &str, bytes: &[u8]) {
    if format == BEDROCK {
        return assert_converse(&frames(bytes));
    }
    let sse = str::from_utf8(bytes).unwrap();
    let events = events(sse);
    match format {
        OPENAI => {
            assert_eq!(count(&events, "/choices/0/finish_reason"), 1, "{sse}");
            assert!(count(&events, "/choices/0/delta/role") <= 1, "{sse}");
            assert!(
                events.iter().all(|event| event["id"] == events[0]["id"]),
                "{sse}"
            );
            assert!(sse.matches("[DONE]").count() <= 1, "{sse}");
        }
        GEMINI => {
            assert_eq!(count(&events, "/candidates/0/finishReason"), 1, "{sse}");
            assert!(
                events.last().unwrap()["candidates"][0]["finishReason"].is_string(),
                "{sse}"
            );
        }
        ANTHROPIC => {
            assert_eq!(events[0]["type"], "message_start", "{sse}");
            assert_eq!(
                (
                    count(&events, "/message"),
                    count(&events, "/delta/stop_reason")
                ),
                (1, 1),
                "{sse}"
            );
            assert_blocks(
                &events,
                "index",
                "content_block_start",
                "content_block_stop",
            );
        }
        _ => assert_responses(&events),
    }
}

fn count(events: &[Value], pointer: &str) -> usize {
    let has_it = |event: &&Value| event.pointer(pointer).is_some_and(|value| !value.is_null());
    events.iter().filter(has_it).count()
}

fn assert_blocks(events: &[Value], index: &str, start: &str, stop: &str) {
    let (mut next, mut is_open) = (0, false);
    for event in events.iter().filter(|event| event[index].is_number()) {
        assert_eq!(event[index], next, "{events:?}");
        assert_eq!(is_open, event["type"] != start, "{events:?}");
        is_open = event["type"] != stop;
        next += u32::from(!is_open);
    }
    assert!(!is_open, "{events:?}");
}

fn assert_responses(events: &[Value]) {
    let of_type = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
    assert_eq!(
        (
            of_type("response.created").count(),
            of_type("response.completed").count()
        ),
        (1, 1),
        "{events:?}"
    );
    assert_blocks(
        events,
        "output_index",
        "response.output_item.added",
        "response.output_item.done",
    );
    let mut numbers = events.iter().enumerate();
    assert!(
        numbers.all(|(number, event)| event["sequence_number"] == number),
        "{events:?}"
    );

    let last = &events.last().unwrap()["response"];
    let done: Vec<&Value> = of_type("response.output_item.done")
        .map(|event| &event["item"])
        .collect();
    assert_eq!(last["id"], events[0]["response"]["id"]);
    assert_eq!(last["output"], json!(done));
    let restated = done
        .iter()
        .filter_map(|item| item["content"].as_array())
        .flatten();
    let restated: String = restated
        .filter(|part| part["type"] == "output_text")
        .map(|part| part["text"].as_str().unwrap())
        .collect();
    let streamed: String = of_type("response.output_text.delta")
        .map(|event| event["delta"].as_str().unwrap())
        .collect();
    assert_eq!(restated, streamed);
}

fn assert_converse(frames: &[Value]) {
    assert_eq!(
        (
            count(frames, "/messageStart"),
            count(frames, "/messageStop")
        ),
        (1, 1),
        "{frames:?}"
    );
    let mut next = 0;
    for frame in frames {
        let (name, event) = frame.as_object().unwrap().iter().next().unwrap();
        if name.starts_with("contentBlock") {
            assert_eq!(event["contentBlockIndex"], next, "{frames:?}");
            next += u32::from(name == "contentBlockStop");
        }
    }
}
