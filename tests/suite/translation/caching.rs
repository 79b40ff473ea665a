//! Marks for the prompt cache.

use std::collections::HashSet;

use super::*;

fn marks_in(body: &Value) -> usize {
    let text = body.to_string();
    text.matches("cache_control").count() + text.matches("cachePoint").count()
}

#[tokio::test]
async fn a_lone_question_gets_no_mark() {
    let body = json!({"messages": [{"role": "system", "content": "Rules. ".repeat(5_000)}, {"role": "user", "content": "Hi"}]});
    for to in [ANTHROPIC, BEDROCK] {
        assert_eq!(marks_in(&translated_to(OPENAI, to, body.clone()).await), 0);
    }
}

#[tokio::test]
async fn marks_go_from_claude_to_claude_and_none_is_added_there() {
    let hour = json!({"type": "ephemeral", "ttl": "1h"});
    let brief = json!({"type": "ephemeral"});
    let body = json!({
        "tools": [{"name": "f", "input_schema": {"type": "object"}, "cache_control": hour}],
        "system": [{"type": "text", "text": "Rules", "cache_control": hour}],
        "messages": [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "Done", "cache_control": brief}]}]},
        ],
    });
    let sent = translated_to(ANTHROPIC, BEDROCK, body).await;
    let for_an_hour = json!({"cachePoint": {"type": "default", "ttl": "1h"}});
    assert_eq!(sent["toolConfig"]["tools"][1], for_an_hour);
    assert_eq!(sent["system"][1], for_an_hour);
    assert_eq!(
        sent["messages"][2]["content"][1],
        json!({"cachePoint": {"type": "default"}})
    );
    assert_eq!(marks_in(&sent), 3);

    let back = translated_to(BEDROCK, ANTHROPIC, sent).await;
    assert_eq!(back["tools"][0]["cache_control"], hour);
    assert_eq!(back["messages"][2]["content"][0]["cache_control"], brief);
    assert_eq!(marks_in(&back), 3);
}

#[tokio::test]
async fn a_model_with_no_cache_is_sent_no_more_marks() {
    let refusal = "You invoked an unsupported model or your request did not allow prompt caching. See the documentation for more information.";
    let provider = primary([
        Answer::raw(403, json!({"message": refusal}).to_string()),
        saying(BEDROCK, "Hello"),
    ]);
    let client = only(&speaking(BEDROCK), &provider);
    for calls in [2, 3] {
        answer_json(&client, OPENAI, agent_in_chat(2, 1)).await;
        assert_eq!(provider.calls("a"), calls);
        assert_eq!(marks_in(&sent_json(&provider, "a")), 0);
    }
}

/// The request after this many turns, each with this many calls.
fn agent_in_chat(turns: usize, calls: usize) -> Value {
    let mut messages = vec![
        json!({"role": "system", "content": "Rules. ".repeat(8_000)}),
        json!({"role": "user", "content": "Go"}),
    ];
    for turn in 0..turns {
        let ids = (0..calls).map(|call| format!("c{turn}_{call}"));
        let made: Vec<Value> = ids
            .clone()
            .map(|id| json!({"id": id, "function": {"name": "read", "arguments": "{}"}}))
            .collect();
        messages.push(json!({"role": "assistant", "tool_calls": made}));
        messages.extend(ids.map(|id| json!({"role": "tool", "tool_call_id": id, "content": "A line. ".repeat(1_000 / calls)})));
    }
    json!({"messages": messages, "tools": [{"type": "function", "function": {"name": "read"}}]})
}

/// Bills as Anthropic does. A prefix is written at each mark, and is found again from a mark up to 20 blocks later.
#[derive(Default)]
struct Cache {
    prefixes: HashSet<String>,
    /// In bytes at the full price.
    bill: f64,
}

impl Cache {
    /// `marks` chooses the marked blocks, given the request's own and their count.
    fn charge(&mut self, request: &Value, marks: impl Fn(Vec<usize>, usize) -> Vec<usize>) {
        let turns = request["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|turn| &turn["content"]);
        let lists = [&request["tools"], &request["system"]]
            .into_iter()
            .chain(turns);
        let mut prefixes = vec![String::new()];
        let mut own_marks = Vec::new();
        for mut block in lists.flat_map(|list| list.as_array().unwrap().clone()) {
            if block
                .as_object_mut()
                .unwrap()
                .remove("cache_control")
                .is_some()
            {
                own_marks.push(prefixes.len());
            }
            prefixes.push(format!("{}{block}", prefixes.last().unwrap()));
        }
        let marks = marks(own_marks, prefixes.len() - 1);
        assert!(marks.len() <= 4);
        let in_reach = marks
            .iter()
            .flat_map(|&mark| &prefixes[mark.saturating_sub(20)..=mark]);
        let read = in_reach
            .filter(|prefix| self.prefixes.contains(*prefix))
            .map(String::len)
            .max()
            .unwrap_or(0);
        let marked = marks.last().map_or(0, |&mark| prefixes[mark].len());
        let rest = prefixes.last().unwrap().len() - marked;
        self.bill += 0.1 * read as f64 + 1.25 * (marked - read) as f64 + rest as f64;
        self.prefixes
            .extend(marks.iter().map(|&mark| prefixes[mark].clone()));
    }
}

#[tokio::test]
async fn an_agent_of_40_turns_pays_little_more_than_with_marks_by_hand() {
    for (format, calls) in [(OPENAI, 1), (RESPONSES, 1), (OPENAI, 15)] {
        let [mut ours, mut by_hand, mut unmarked] = std::array::from_fn(|_| Cache::default());
        for turn in 0..40 {
            let mut body = agent_in_chat(turn, calls);
            if format == RESPONSES {
                body = translated_to(OPENAI, RESPONSES, body).await;
            }
            let sent = translated_to(format, ANTHROPIC, body).await;
            ours.charge(&sent, |own, _| own);
            by_hand.charge(&sent, |_, last| {
                vec![last.saturating_sub(2 * calls).max(1), last]
            });
            unmarked.charge(&sent, |_, _| Vec::new());
        }
        println!(
            "{format}: {:.3} of by hand, {:.3} of unmarked",
            ours.bill / by_hand.bill,
            ours.bill / unmarked.bill
        );
        assert!(ours.bill <= 1.1 * by_hand.bill, "{format}");
        assert!(ours.bill <= 0.2 * unmarked.bill, "{format}");
    }
}
