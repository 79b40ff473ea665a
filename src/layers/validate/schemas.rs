//! Checks what a model said against the schemas in its request.

use serde_json::Value;

use crate::dialect::answer::content::{AnswerContent, ToolCall};
use crate::dialect::request::expectations::Expectations;

/// More would only confuse the model.
const MAX_REASONS: usize = 5;
const MAX_REASON_CHARS: usize = 300;

/// Why an answer is rejected.
pub(super) struct Objection {
    /// For the model. It can quote the answer.
    pub reason: String,
    /// For errors and logs.
    pub summary: &'static str,
}

pub(super) fn check(said: &AnswerContent, expected: &Expectations) -> Result<(), Objection> {
    for call in &said.calls {
        check_call(call, expected)?;
    }
    match &expected.output {
        Some(schema) if said.calls.is_empty() => {
            matches(&said.text, schema).map_err(|reason| Objection {
                reason: format!(
                    "{reason}. Answer again, with the corrected JSON and nothing else."
                ),
                summary: "the answer does not match the request's schema",
            })
        }
        _ => Ok(()),
    }
}

fn check_call(call: &ToolCall, expected: &Expectations) -> Result<(), Objection> {
    let ToolCall {
        name, arguments, ..
    } = call;
    match expected.tools.get(name) {
        Some(schema) => matches(arguments, schema).map_err(|reason| Objection {
            reason: format!("You called {name} with {arguments}. {reason}. No tool was run. Call it again, with corrected arguments."),
            summary: "a tool call's arguments do not match the tool's schema",
        }),
        None if expected.lists_all_tools => Err(Objection {
            reason: format!("There is no tool named {name}. No tool was run. Use only the tools that you were given."),
            summary: "the model called a tool that the request does not have",
        }),
        None => Ok(()),
    }
}

/// An empty schema takes any JSON.
fn matches(json: &str, schema: &str) -> Result<(), String> {
    let value: Value =
        serde_json::from_str(json).map_err(|cause| format!("That is not valid JSON: {cause}"))?;
    let Ok(schema) = serde_json::from_str::<Value>(schema) else {
        return Ok(());
    };
    let Ok(validator) = jsonschema::options().offline().build(&schema) else {
        // The provider has taken the schema, so the call is not failed for it.
        tracing::warn!(target: "llm_tower", "an answer was not validated, since its schema is invalid or refers to another document");
        return Ok(());
    };
    let describe = |error: jsonschema::ValidationError<'_>| {
        let place = error.instance_path().to_string();
        let reason: String = error.to_string().chars().take(MAX_REASON_CHARS).collect();
        if place.is_empty() {
            reason
        } else {
            format!("at {place}, {reason}")
        }
    };
    let reasons: Vec<String> = validator
        .iter_errors(&value)
        .take(MAX_REASONS)
        .map(describe)
        .collect();
    if reasons.is_empty() {
        Ok(())
    } else {
        Err(format!(
            "That does not match the schema: {}",
            reasons.join("; ")
        ))
    }
}
