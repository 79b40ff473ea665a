//! Judges each call from what the providers really did. It knows nothing of how the layers work.

use std::collections::BTreeMap;

use crate::client::{Outcome, Record};
use crate::scenario::{
    Call, Cap, Errand, Fault, INPUT_TOKENS, Model, OUTPUT_TOKENS, Payload, Scenario,
};
use crate::world::{Arrival, Reply};

/// A target may be taken for down for this long after its fault has ended, and until it has given a few answers.
const KNOWN_DOWN_FOR: f64 = 660.0;
/// A fault is brief if it says that it will pass, and is over within this time.
const BRIEF: f64 = 5.0;
/// With no deadline, an attempt that nothing shows to be alive ends after this long.
const DEFAULT_TIMEOUT: f64 = 600.0;
/// In this time a probe leaves and is missed, whatever the target's usual times.
const SILENCE_SHOWS_IN: f64 = 45.0;

/// One call, with the requests that it made.
struct Case<'a> {
    scenario: &'a Scenario,
    record: &'a Record,
    call: Call,
    ended: f64,
    outcome: &'a Outcome,
    requests: Vec<Arrival>,
    slack: f64,
}

type Check = fn(&Case<'_>) -> Result<(), String>;

const CHECKS: [(&str, Check); 9] = [
    ("Reach: a healthy target answers", healthy_target_answers),
    (
        "Reach: a brief fault fails no call",
        brief_fault_is_outlasted,
    ),
    ("Reach: a deadline is met", deadline_is_met),
    ("Preference", first_target_answers),
    ("Once", acts_once),
    ("Progress: every wait ends", ends),
    (
        "Progress: no wait while there is room",
        leaves_when_there_is_room,
    ),
    (
        "Progress: a lost request is sent again",
        resends_what_was_lost,
    ),
    ("Nothing overlaps unless it may", overlaps_only_if_it_may),
];

/// For each promise that was broken, its first case. Anything may come `slack` seconds late.
pub fn judge(scenario: &Scenario, record: &Record, slack: f64) -> BTreeMap<&'static str, String> {
    let mut requests = vec![Vec::new(); scenario.calls.len()];
    for arrival in &record.arrivals {
        if let Some(number) = arrival.call {
            requests[number].push(*arrival);
        }
    }
    let mut broken = BTreeMap::new();
    for (number, requests) in requests.into_iter().enumerate() {
        let case = Case {
            scenario,
            record,
            call: scenario.calls[number],
            ended: record.calls[number].at,
            outcome: &record.calls[number].outcome,
            requests,
            slack,
        };
        for (promise, check) in CHECKS {
            if let Err(detail) = check(&case) {
                broken
                    .entry(promise)
                    .or_insert(format!("call {number} {detail}"));
            }
        }
    }
    if let Err(detail) = cap_holds(scenario, record) {
        broken.insert("Cap", detail);
    }
    broken
}

/// Counts the answers that were written. `restarts` judges what abandoned requests cost.
fn cap_holds(scenario: &Scenario, record: &Record) -> Result<(), String> {
    let one_call = u64::from(INPUT_TOKENS + OUTPUT_TOKENS);
    let is_billed = |it: &&Arrival| it.call.is_some() && it.reply == Reply::Answer;
    let billed = record.arrivals.iter().filter(is_billed);
    let was_waited_for = |it: &&Arrival| it.was_replied;
    let bill = billed.filter(was_waited_for).count() as u64 * one_call;
    match scenario.most_tokens() {
        Some(cap) if bill > cap + one_call => {
            Err(format!("{bill} tokens were billed, on a cap of {cap}"))
        }
        _ => Ok(()),
    }
}

fn may_have_run(request: &Arrival) -> bool {
    !matches!(
        request.reply,
        Reply::Refused | Reply::Status(401 | 402 | 429 | 503, _)
    )
}

impl Case<'_> {
    /// The faults of a model that this call could have met, or heard of.
    fn faults<'m>(&self, model: &'m Model) -> impl Iterator<Item = (f64, Fault)> + use<'m> {
        let from = self.call.at - KNOWN_DOWN_FOR - 3.0 * model.latency;
        let until = self.ended;
        let met = model.faults.iter();
        met.filter(move |(span, _)| span.start <= until && span.end >= from)
            .map(|(span, fault)| (span.end - span.start, *fault))
    }

    fn is_healthy(&self, model: &Model) -> bool {
        self.faults(model).next().is_none()
    }

    fn can_be_probed(&self) -> bool {
        self.scenario.payload != Payload::Typed { has_probe: false }
    }

    fn may_overlap(&self) -> bool {
        self.scenario.races && self.call.errand == Errand::None
    }

    /// Whether its answer comes before any timeout. Probes extend that, if the limits leave them room.
    fn answers_in_time(&self, model: &Model) -> bool {
        let slowest = 1.25 * model.latency;
        match self.scenario.deadline {
            Some(deadline) => slowest < 0.9 * deadline,
            None => slowest < DEFAULT_TIMEOUT || self.can_be_probed() && !model.is_limited(),
        }
    }

    /// The error of a call that failed, unless it is one of the exceptions to Reach.
    fn failure(&self) -> Option<String> {
        let Outcome::Failed(error) = self.outcome else {
            return None;
        };
        let has_acted = self.call.errand == Errand::Act && self.requests.iter().any(may_have_run);
        let is_over_budget = self.scenario.cap == Cap::Tight && error.code() == "budget_exceeded";
        (!has_acted && !is_over_budget).then(|| error.to_string())
    }

    fn has_deadline_passed(&self) -> bool {
        let took = self.ended - self.call.at;
        self.scenario
            .deadline
            .is_some_and(|deadline| took >= deadline - self.slack)
    }

    /// Whether a model in health would serve the call, given the time that it had left when it failed.
    fn could_serve(&self, model: &Model) -> bool {
        let Some(deadline) = self.scenario.deadline else {
            return self.answers_in_time(model);
        };
        let time_left = self.call.at + deadline - self.ended;
        !model.is_limited() && 1.25 * model.latency < time_left / 2.0
    }
}

fn healthy_target_answers(case: &Case<'_>) -> Result<(), String> {
    let mut models = case.scenario.models.iter();
    let healthy = models.position(|model| case.is_healthy(model) && case.could_serve(model));
    match case.failure().zip(healthy) {
        Some((error, model)) => Err(format!("failed while {model} was healthy: {error}")),
        None => Ok(()),
    }
}

fn brief_fault_is_outlasted(case: &Case<'_>) -> Result<(), String> {
    let is_brief = |(length, fault): (f64, Fault)| {
        length <= BRIEF && matches!(fault, Fault::Throttle | Fault::Status(429 | 502 | 503))
    };
    let mut models = case.scenario.models.iter();
    let recovers = models.position(|model| {
        !case.is_healthy(model) && case.faults(model).all(is_brief) && case.could_serve(model)
    });
    let had_time = case.scenario.deadline.is_none_or(|time| time > 8.0 * BRIEF);
    match case.failure().zip(recovers).filter(|_| had_time) {
        Some((error, model)) => Err(format!("did not outlast the fault of {model}: {error}")),
        None => Ok(()),
    }
}

/// Whatever befalls a quick first target, a quick and healthy second one answers in time.
fn deadline_is_met(case: &Case<'_>) -> Result<(), String> {
    let Scenario { models, steps, .. } = case.scenario;
    let (Some(deadline), [first, second, ..]) = (case.scenario.deadline, &steps[..]) else {
        return Ok(());
    };
    let is_quick = |model: &Model| model.latency < deadline / 8.0;
    let is_sure = |model: &Model| case.is_healthy(model) && is_quick(model) && !model.is_limited();
    let applies = case.may_overlap()
        && case.scenario.cap != Cap::Tight
        && first.len() == 1
        && is_quick(&models[first.start])
        && models[second.clone()].iter().all(is_sure);
    match case.failure() {
        Some(error) if applies && case.has_deadline_passed() => Err(error),
        _ => Ok(()),
    }
}

fn first_target_answers(case: &Case<'_>) -> Result<(), String> {
    let first = &case.scenario.models[0];
    let applies = case.scenario.steps[0].len() == 1
        && case.is_healthy(first)
        && !first.is_limited()
        && case.answers_in_time(first)
        && case.scenario.cap != Cap::Tight;
    match case.outcome {
        Outcome::Served(model) if applies && *model != 0 => Err(format!("was served by {model}")),
        Outcome::Failed(error) if applies => Err(error.to_string()),
        _ => Ok(()),
    }
}

fn acts_once(case: &Case<'_>) -> Result<(), String> {
    let before_last = case.requests.iter().rev().skip(1);
    match before_last.clone().find(|request| may_have_run(request)) {
        Some(request) if case.call.errand == Errand::Act => {
            Err(format!("was sent again after {:?}", request.reply))
        }
        _ => Ok(()),
    }
}

/// A client with only a timeout would send it again after ten minutes, so we must not take longer.
fn resends_what_was_lost(case: &Case<'_>) -> Result<(), String> {
    let scenario = case.scenario;
    let has_probe = scenario.payload != Payload::Typed { has_probe: false };
    let may_copy = scenario.races && case.call.errand == Errand::None;
    let may_queue = scenario.cap == Cap::Tight || scenario.models.iter().any(Model::is_limited);
    if !has_probe || !may_copy || may_queue {
        return Ok(());
    }
    let faults = scenario.models.iter().flat_map(|model| &model.faults);
    let all_well_at = faults.map(|(span, _)| span.end).fold(0.0, f64::max);
    let was_lost_in_silence = |request: &Arrival| {
        matches!(
            scenario.models[request.model].fault_at(request.at),
            Some((span, Fault::Hang(1.0))) if span.end > request.at + SILENCE_SHOWS_IN
        )
    };
    let due = all_well_at + DEFAULT_TIMEOUT;
    let is_still_awaited = |it: &&Arrival| was_lost_in_silence(it) && it.ended > due;
    let is_remedy = |it: &Arrival| it.reply == Reply::Answer && it.at <= due;
    match case.requests.iter().find(is_still_awaited) {
        Some(lost) if !case.requests.iter().any(is_remedy) => Err(format!(
            "waited until {:.0} for model {}",
            lost.ended, lost.model
        )),
        _ => Ok(()),
    }
}

fn ends(case: &Case<'_>) -> Result<(), String> {
    if matches!(case.outcome, Outcome::NeverEnded) {
        return Err("never ended".to_owned());
    }
    let is_left_open = |request: &Arrival| request.ended > case.ended + case.slack;
    if case.requests.iter().any(is_left_open) {
        return Err("left a request open".to_owned());
    }
    let (Some(deadline), Outcome::Failed(_)) = (case.scenario.deadline, case.outcome) else {
        return Ok(());
    };
    if case.ended > case.call.at + deadline + case.slack {
        return Err("outlived its deadline".to_owned());
    }
    Ok(())
}

/// While a call waits to be sent at all, a healthy first target is as busy as its limits allow.
fn leaves_when_there_is_room(case: &Case<'_>) -> Result<(), String> {
    const IDLE: f64 = 2.5;
    let first = &case.scenario.models[0];
    let waited_until = case.requests.first().map_or(case.ended, |it| it.at);
    let is_alone = case.scenario.models.len() == 1;
    let applies = (is_alone || !first.is_limited())
        && first.faults.is_empty()
        && case.answers_in_time(first)
        && case.scenario.cap != Cap::Tight;
    if !applies || waited_until < case.call.at + IDLE {
        return Ok(());
    }
    // The last stretch of the wait stands for all of it, since every call has one.
    let stretch = waited_until - IDLE..waited_until - case.slack;
    let arrivals = || case.record.arrivals.iter().filter(|it| it.model == 0);
    let is_sending = arrivals().any(|it| stretch.contains(&it.at));
    let in_flight = arrivals().filter(|it| it.at < stretch.start && it.ended > stretch.start);
    let is_full = first
        .concurrency
        .is_some_and(|limit| in_flight.count() >= limit as usize);
    if is_sending || is_full {
        Ok(())
    } else {
        Err(format!("waited until {waited_until:.2} for an idle target"))
    }
}

fn overlaps_only_if_it_may(case: &Case<'_>) -> Result<(), String> {
    let overlaps = |pair: &[Arrival]| pair[1].at < pair[0].ended;
    if !case.may_overlap() && case.requests.windows(2).any(overlaps) {
        return Err("had two requests in flight".to_owned());
    }
    Ok(())
}
