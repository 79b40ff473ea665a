//! Fits a request's settings to its recipient, and notes each that must change.

use super::conversation::{Conversation, Output, Recipient, Role};
use super::rules::SettingRules;
use crate::dialect::fixes::openai::{MAX_USER_ID, hashed_user_id};
use crate::dialect::formats::effort::Effort;
use crate::dialect::request::routing::forbids_retention;

/// The room for an answer where a format needs a cap. It holds a large edit, and nearly all models take it.
const DEFAULT_OUTPUT_CAP: u32 = 16_000;

pub(crate) fn fit(
    conversation: &mut Conversation<'_>,
    to: &SettingRules,
    recipient: &Recipient<'_>,
) {
    fit_effort(conversation, to);
    fit_sampling(conversation, to, recipient);
    fit_output_cap(conversation, to, recipient);
    fit_user(conversation, to);
    fit_strictness(conversation, to);
    fit_routing(conversation, to, recipient);
    if conversation.one_call_at_a_time
        && !conversation.tools.is_empty()
        && !to.takes_one_call_at_a_time
    {
        conversation.note("parallel_tool_calls");
    }
}

fn thinks(conversation: &Conversation<'_>) -> bool {
    conversation
        .effort
        .is_some_and(|effort| effort != Effort::OFF)
}

fn fit_effort(conversation: &mut Conversation<'_>, to: &SettingRules) {
    let last = conversation.dialogue().last();
    let has_prefill = last.is_some_and(|turn| turn.role == Role::Assistant);
    if to.thinks_freely && thinks(conversation) && (has_prefill || conversation.forces_call()) {
        conversation.effort = None;
        conversation.note("reasoning_effort");
    }
}

fn fit_sampling(conversation: &mut Conversation<'_>, to: &SettingRules, recipient: &Recipient<'_>) {
    let takes_any = recipient.takes_sampling && !(to.thinks_freely && thinks(conversation));
    let temperature = conversation.temperature.filter(|_| takes_any);
    let temperature = temperature.map(|value| value.min(to.highest_temperature));
    if std::mem::replace(&mut conversation.temperature, temperature) != temperature {
        conversation.note("temperature");
    }
    // Some models reject even the default.
    conversation.top_p.take_if(|top_p| *top_p >= 1.0);
    let takes_top_p = takes_any && (temperature.is_none() || to.takes_top_p_with_temperature);
    if conversation.top_p.take_if(|_| !takes_top_p).is_some() {
        conversation.note("top_p");
    }
    if conversation
        .top_k
        .take_if(|_| !takes_any || !to.takes_top_k)
        .is_some()
    {
        conversation.note("top_k");
    }
}

fn fit_output_cap(
    conversation: &mut Conversation<'_>,
    to: &SettingRules,
    recipient: &Recipient<'_>,
) {
    // Thinking counts towards the cap.
    let with_thinking =
        DEFAULT_OUTPUT_CAP.saturating_add(conversation.effort.map_or(0, Effort::budget));
    let cap = match conversation.output_cap {
        Some(cap) => Some(cap.max(to.lowest_output_cap)),
        None => to
            .needs_output_cap
            .then(|| recipient.output_cap.unwrap_or(with_thinking)),
    };
    if std::mem::replace(&mut conversation.output_cap, cap) != cap {
        conversation.note("max_tokens");
    }
}

fn fit_user(conversation: &mut Conversation<'_>, to: &SettingRules) {
    let Some(id) = &conversation.user else { return };
    // Anthropic rejects e-mail addresses.
    let is_fit = id.len() <= MAX_USER_ID && !id.contains('@');
    if !to.takes_user || !is_fit {
        conversation.user = to.takes_user.then(|| hashed_user_id(id).into());
        conversation.note("user");
    }
}

fn fit_strictness(conversation: &mut Conversation<'_>, to: &SettingRules) {
    let mut is_any_loosened = false;
    for tool in conversation.tools.iter_mut().filter(|tool| tool.is_strict) {
        tool.is_strict = (to.enforces_tool)(&tool.schema);
        is_any_loosened |= !tool.is_strict;
    }
    if is_any_loosened {
        conversation.note("tools.strict");
    }
    if let Output::Schema(output) = &mut conversation.output
        && output.is_strict
        && !(to.enforces_output)(&output.schema)
    {
        output.is_strict = false;
        conversation.note("response_format");
    }
}

/// It goes on to OpenRouter. A ban on keeping the prompt also goes to a host that we do not know, which may be a proxy for it.
fn fit_routing(conversation: &mut Conversation<'_>, to: &SettingRules, recipient: &Recipient<'_>) {
    let may_heed_it = match recipient.preset {
        Some(name) => name == "openrouter",
        None => forbids_retention(conversation.routing),
    };
    if conversation.routing.is_present() && !(to.takes_routing && may_heed_it) {
        conversation.routing = Default::default();
        conversation.note("provider");
    }
}
