//! Builds a scenario's stack as a user would, and makes its calls.

use std::time::Duration;
use std::{fmt, io};

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryStreamExt, stream};
use llm_tower::budget::Budget;
use llm_tower::call::{PayloadView, Repeat};
use llm_tower::classify::{AnswerForm, Item};
use llm_tower::fleet::Fleet;
use llm_tower::limit::{Limits, Rate};
use llm_tower::*;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::time::{Instant, sleep_until, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::scenario::{Call, Errand, INPUT_TOKENS, OUTPUT_TOKENS, Payload, Scenario};
use crate::world::{Arrival, Reply, World};

/// A call that is still waiting after this long never ends.
const FOR_EVER: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug)]
pub enum Outcome {
    /// By the model of this index.
    Served(usize),
    Failed(ModelError),
    HungUp,
    NeverEnded,
}

#[derive(Debug)]
pub struct Ended {
    pub at: f64,
    pub outcome: Outcome,
}

pub struct Record {
    pub calls: Vec<Ended>,
    pub arrivals: Vec<Arrival>,
}

/// Makes the call of this number, and reads its answer to the end.
type Client = Box<dyn Fn(usize, Call) -> BoxFuture<'static, Result<Target, ModelError>>>;

/// Each of `processes` has its own stack and its own way to the fleet, if any. They take the calls in turn.
pub async fn run(scenario: &Scenario, processes: &[Option<Fleet>]) -> Record {
    let began = Instant::now();
    let world = World::new(&scenario.models);
    let client = |fleet: &Option<Fleet>| match scenario.payload {
        Payload::Http => http_client(scenario, world.clone(), fleet.as_ref()),
        Payload::Typed { has_probe } => {
            typed_client(scenario, world.clone(), fleet.as_ref(), has_probe)
        }
    };
    let clients: Vec<Client> = processes.iter().map(client).collect();
    let mut tasks = Vec::new();
    for (number, &call) in scenario.calls.iter().enumerate() {
        sleep_until(began + Duration::from_secs_f64(call.at)).await;
        let answer = clients[number % clients.len()](number, call);
        let world = world.clone();
        tasks.push(tokio::spawn(async move {
            let patience = call.hangs_up_after.map(Duration::from_secs_f64);
            let outcome = match timeout(patience.unwrap_or(FOR_EVER), answer).await {
                Ok(Ok(target)) => Outcome::Served(index_of(&target)),
                Ok(Err(error)) => Outcome::Failed(error),
                Err(_) if patience.is_some() => Outcome::HungUp,
                Err(_) => Outcome::NeverEnded,
            };
            let at = world.now();
            Ended { at, outcome }
        }));
    }
    let calls = join_all(tasks).await;
    Record {
        calls: calls.into_iter().map(Result::unwrap).collect(),
        arrivals: world.arrivals(),
    }
}

fn target(index: usize) -> Target {
    Target::new("acme", index.to_string())
}

fn index_of(target: &Target) -> usize {
    target.model().parse().unwrap()
}

fn route<P>(scenario: &Scenario) -> Route<P> {
    let mut route = Route::default();
    for step in &scenario.steps {
        route = route.pool(step.clone().map(target));
    }
    if scenario.races {
        route
    } else {
        route.race(false)
    }
}

fn limiter(scenario: &Scenario) -> RateLimitLayer {
    let mut limiter = RateLimitLayer::default();
    for (index, model) in scenario.models.iter().enumerate() {
        let mut limits = Limits::default();
        if let Some(calls) = model.per_second {
            limits = limits.requests(Rate::new(calls, Duration::from_secs(1)));
        }
        if let Some(calls) = model.concurrency {
            limits = limits.concurrency(calls);
        }
        limiter = limiter.limit(target(index), limits);
    }
    limiter
}

fn budget(scenario: &Scenario) -> BudgetLayer {
    BudgetLayer::new(
        scenario
            .most_tokens()
            .map(|tokens| Budget::tokens("cap", tokens)),
    )
}

fn with_limits<P: 'static, A: AnswerForm>(
    stack: StackLayer<P, A>,
    scenario: &Scenario,
    fleet: Option<&Fleet>,
) -> StackLayer<P, A> {
    let stack = stack
        .limiter(|_| limiter(scenario))
        .budget(budget(scenario));
    fleet.into_iter().fold(stack, StackLayer::fleet)
}

fn with_settings<P>(
    request: ModelRequest<P>,
    call: Call,
    deadline: Option<f64>,
) -> ModelRequest<P> {
    let mut request = request;
    if let Some(seconds) = deadline {
        request = request.with_timeout(Duration::from_secs_f64(seconds));
    }
    if let Some(tenant) = call.tenant {
        request = request.with_tenant(tenant.to_string());
    }
    request
}

/// What a client library makes of anything but an answer.
fn transport_error(reply: Reply) -> BoxError {
    match reply {
        Reply::Refused => io::Error::from(io::ErrorKind::ConnectionRefused).into(),
        _ => io::Error::from(io::ErrorKind::ConnectionReset).into(),
    }
}

fn http_client(scenario: &Scenario, world: Arc<World>, fleet: Option<&Fleet>) -> Client {
    let stack = with_limits(StackLayer::new(route(scenario)), scenario, fleet);
    let client = stack.layer(service_fn(move |request: ModelRequest| {
        let body: Value = serde_json::from_slice(request.payload().body()).unwrap();
        let prompt = body["messages"][0]["content"].as_str().unwrap();
        let number = prompt.strip_prefix("call ").map(|it| it.parse().unwrap());
        let asked = world.clone().ask(index_of(request.target()), number);
        asked.map(move |reply| http_response(reply, body["stream"] == true))
    }));
    let Scenario {
        streams,
        deadline,
        caps_output,
        ..
    } = *scenario;
    Box::new(move |number, call| {
        let turn = json!({"role": "user", "content": format!("call {number}")});
        let mut body = json!({"model": "chat", "stream": streams, "messages": [turn]});
        if caps_output {
            body["max_tokens"] = OUTPUT_TOKENS.into();
        }
        match call.errand {
            Errand::None => {}
            Errand::Search => body["web_search_options"] = json!({}),
            Errand::Act => body["tools"] = json!([{"type": "mcp", "server_label": "mail"}]),
        }
        let request = ModelRequest::json("/chat/completions", &body).unwrap();
        let response = client
            .clone()
            .oneshot(with_settings(request, call, deadline));
        Box::pin(async move {
            let mut response = response.await?;
            response.body_mut().bytes().await?;
            Ok(response.target().clone())
        })
    })
}

fn http_response(reply: Reply, is_stream: bool) -> Result<http::Response<String>, BoxError> {
    let usage = json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS});
    let head = http::Response::builder();
    let response = match reply {
        Reply::Answer if is_stream => {
            let choice = json!({"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"});
            let event = json!({"choices": [choice], "usage": usage});
            head.header("content-type", "text/event-stream")
                .body(format!("data: {event}\n\ndata: [DONE]\n\n"))
        }
        Reply::Answer => {
            let choice = json!({"message": {"content": "Hi"}, "finish_reason": "stop"});
            head.body(json!({"choices": [choice], "usage": usage}).to_string())
        }
        Reply::Status(status, None) => head.status(status).body(String::new()),
        Reply::Status(status, Some(wait)) => head
            .status(status)
            .header("retry-after", wait)
            .body(String::new()),
        Reply::Refused | Reply::Reset | Reply::Nothing => return Err(transport_error(reply)),
    };
    Ok(response?)
}

/// A typed client's request: the number and the errand of its call, or `None` for a probe.
type Prompt = Option<(usize, Errand)>;

struct Prompts {
    has_probe: bool,
    caps_output: bool,
}

impl PayloadView<Prompt> for Prompts {
    fn text(&self, prompt: &Prompt) -> bytes::Bytes {
        format!("{prompt:?}").into()
    }

    fn estimate(&self, _: &Prompt) -> Estimate {
        let mut estimate = Estimate::exact(INPUT_TOKENS);
        estimate.output_cap = self.caps_output.then_some(OUTPUT_TOKENS);
        estimate
    }

    fn repeat(&self, prompt: &Prompt) -> Repeat {
        match prompt {
            Some((_, Errand::Act)) => Repeat::Never,
            Some((_, Errand::Search)) => Repeat::InTurn,
            _ => Repeat::Overlap,
        }
    }

    fn probe(&self, _: &Prompt) -> Option<Prompt> {
        self.has_probe.then_some(None)
    }
}

fn typed_reply(reply: Reply) -> Result<Usage, BoxError> {
    let (status, wait) = match reply {
        Reply::Answer => return Ok(Usage::new(INPUT_TOKENS, OUTPUT_TOKENS)),
        Reply::Status(status, wait) => (status, wait),
        Reply::Refused | Reply::Reset | Reply::Nothing => return Err(transport_error(reply)),
    };
    let kind = match status {
        401 => Kind::Authentication,
        402 => Kind::QuotaExhausted,
        429 => Kind::RateLimited,
        503 => Kind::Overloaded,
        504 => Kind::Timeout,
        _ => Kind::ServerError,
    };
    let response = http::Response::builder().status(status).body("".into())?;
    let error = ModelError::new(kind, "no").with_response(response);
    Err(match wait {
        Some(seconds) => error.with_retry_after(Duration::from_secs(seconds)).into(),
        None => error.into(),
    })
}

fn typed_client(
    scenario: &Scenario,
    world: Arc<World>,
    fleet: Option<&Fleet>,
    has_probe: bool,
) -> Client {
    let route: Route<Prompt> = route(scenario);
    let whole = service_fn(move |request: ModelRequest<Prompt>| {
        let asked = world.clone().ask(
            index_of(request.target()),
            request.payload().map(|(number, _)| number),
        );
        asked.map(typed_reply)
    });
    let deadline = scenario.deadline;
    let view = Prompts {
        has_probe,
        caps_output: scenario.caps_output,
    };
    let request = move |number, call: Call| {
        let request = ModelRequest::new(Target::route("chat"), Some((number, call.errand)));
        with_settings(request, call, deadline)
    };
    if !scenario.streams {
        let stack = StackLayer::typed(route, |usage: &Usage| Some(*usage));
        let client = with_limits(stack.view(view), scenario, fleet).layer(whole);
        return Box::new(move |number, call| {
            let response = client.clone().oneshot(request(number, call)).boxed();
            Box::pin(async move { Ok(response.await?.target().clone()) })
        });
    }
    let items =
        |usage| stream::iter([Item::Content, Item::End(Some(usage))].map(Ok::<_, BoxError>));
    let stack = StackLayer::typed_stream(route, |item: &Item| *item);
    let client = with_limits(stack.view(view), scenario, fleet).layer(whole.map_response(items));
    Box::new(move |number, call| {
        let response = client.clone().oneshot(request(number, call)).boxed();
        Box::pin(async move {
            let mut response = response.await?;
            while response.try_next().await?.is_some() {}
            Ok(response.target().clone())
        })
    })
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for arrival in &self.arrivals {
            writeln!(f, "{arrival:.2?}")?;
        }
        for (number, Ended { at, outcome }) in self.calls.iter().enumerate() {
            match outcome {
                Outcome::Failed(error) => writeln!(f, "call {number} at {at:.2}: {error:#}")?,
                outcome => writeln!(f, "call {number} at {at:.2}: {outcome:?}")?,
            }
        }
        Ok(())
    }
}
