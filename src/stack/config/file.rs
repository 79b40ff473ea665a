//! The shape of the configuration file. Values that can be wrong on their own are checked here.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::word::Word;
use crate::dialect::formats::api::Api;
use crate::layers::classify::timeouts::Delivery;
use crate::types::kind::Kind;
use crate::types::kind_defaults::Effect;

pub(super) type Name = Spanned<String>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub version: Option<Spanned<u32>>,
    pub providers: BTreeMap<Name, Provider>,
    pub routes: BTreeMap<Name, Route>,
    pub pools: BTreeMap<Name, BTreeMap<Name, u32>>,
    pub targets: BTreeMap<Name, Parameters>,
    pub limits: BTreeMap<Name, Limit>,
    pub budgets: BTreeMap<Name, Budget>,
    pub prices: BTreeMap<Name, Price>,
    pub rules: Vec<Spanned<Rule>>,
    pub kinds: BTreeMap<Word<Kind>, Handling>,
    pub timeouts: Timeouts,
    pub streams: Streams,
    pub retry: Retry,
    pub breaker: Breaker,
    pub spending: Spending,
    pub hedge: Option<Hedge>,
    pub compaction: Option<Compaction>,
    pub validation: Option<Spanned<Validation>>,
    pub mending: Mending,
    pub redis: Option<Spanned<Redis>>,
    pub state: Option<Spanned<State>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Provider {
    pub preset: Option<Name>,
    pub api: Option<Word<Api>>,
    pub base_url: Option<Name>,
    pub api_key_env: Option<Name>,
    pub aws_region: Option<Name>,
    pub headers: BTreeMap<Name, String>,
    pub forward_headers: Vec<Name>,
    pub max_output_tokens: Option<Count>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Route {
    pub targets: Spanned<Vec<Name>>,
    #[serde(default)]
    pub on: BTreeMap<Word<Kind>, Vec<Name>>,
    #[serde(default)]
    pub equivalent: Vec<Name>,
    #[serde(default)]
    pub optional_tools: Vec<String>,
    pub race: Option<bool>,
    pub patience: Option<SpanOrZero>,
    pub probe: Option<bool>,
    pub order: Option<Word<Order>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Parameters {
    pub set: BTreeMap<Name, serde_json::Value>,
    pub remove: Vec<Name>,
}

/// How a route orders the members of its pools.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    Quickest,
    Weighted,
    Cheapest,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    pub name: Option<String>,
    pub kind: Word<Kind>,
    pub provider: Option<String>,
    pub status: Option<u16>,
    pub code: Option<String>,
    pub phrase: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limit {
    pub targets: Option<Vec<Name>>,
    pub requests_per_minute: Option<Positive>,
    pub tokens_per_minute: Option<Positive>,
    pub input_tokens_per_minute: Option<Positive>,
    pub output_tokens_per_minute: Option<Positive>,
    pub request_burst: Option<Count>,
    pub token_burst: Option<Count>,
    pub concurrency: Option<Count>,
    pub requests_per_day: Option<Positive>,
    pub tokens_per_day: Option<Positive>,
    pub windows: Vec<Window>,
}

/// Limits over any other period.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Window {
    pub every: Span,
    pub requests: Option<Positive>,
    pub tokens: Option<Positive>,
    pub input_tokens: Option<Positive>,
    pub output_tokens: Option<Positive>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Budget {
    pub tokens: Option<Positive>,
    pub money: Option<Positive>,
    pub currency: Option<String>,
    pub every: Option<Span>,
    pub per: Option<Word<Payer>>,
    pub targets: Vec<Name>,
    pub allow_without_store: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Payer {
    Tenant,
    Run,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Price {
    pub input: Amount,
    pub output: Amount,
    pub cached_input: Option<Amount>,
    pub cache_write: Option<Amount>,
    pub hour_cache_write: Option<Amount>,
    pub advisor: Option<InAndOut>,
    pub audio: Option<InAndOut>,
    pub image_output: Option<Amount>,
    pub search: Option<Amount>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InAndOut {
    pub input: Amount,
    pub output: Amount,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Spending {
    pub max_output_tokens: Option<Count>,
    pub max_input_tokens: Option<Count>,
    pub catalogue: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Handling {
    pub attempts: Option<Count>,
    pub attempts_before_fallback: Option<Count>,
    pub persist_for: Option<Span>,
    pub base_delay: Option<Span>,
    pub max_delay: Option<Span>,
    pub multiplier: Option<Positive>,
    pub jitter: Option<Share>,
    pub move_on: Option<bool>,
    pub breaker: Option<Word<Effect>>,
    pub pause: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Timeouts {
    pub connect: Option<Span>,
    pub first_token: Option<Span>,
    pub response: Option<Span>,
    pub idle: Option<Span>,
    pub stream: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Streams {
    pub delivery: Word<Delivery>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Retry {
    pub deadline: Option<Span>,
    pub max_attempts: Option<Count>,
    pub budget: Option<Amount>,
    pub learning: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Breaker {
    pub failures: Option<Count>,
    pub successes: Option<Count>,
    pub open_for: Option<Span>,
    pub max_open_for: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Hedge {
    pub after: Option<Span>,
    pub max_share: Option<Share>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Compaction {
    pub max_rounds: Option<Count>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Validation {
    pub max_rounds: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Mending {
    pub enabled: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Redis {
    pub url: Option<Name>,
    pub url_env: Option<Name>,
    pub prefix: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct State {
    pub path: Option<Name>,
    pub memory: bool,
}

/// A number that must pass a test.
macro_rules! checked {
    ($name:ident($kind:ty), $wanted:literal, $convert:expr) => {
        #[derive(Clone, Copy, Deserialize)]
        #[serde(try_from = "f64")]
        pub(super) struct $name(pub $kind);

        impl TryFrom<f64> for $name {
            type Error = String;

            fn try_from(value: f64) -> Result<Self, String> {
                let convert: fn(f64) -> Option<$kind> = $convert;
                convert(value)
                    .map(Self)
                    .ok_or_else(|| format!("must be {}, and is {value}", $wanted))
            }
        }
    };
}

checked!(Positive(f64), "a number above zero", |it| (it > 0.0
    && it.is_finite())
.then_some(it));
checked!(Amount(f64), "zero or more", |it| (it >= 0.0
    && it.is_finite())
.then_some(it));
checked!(Share(f64), "from 0 to 1", |it| (0.0..=1.0)
    .contains(&it)
    .then_some(it));
checked!(Count(u32), "a whole number from 1 to 4294967295", |it| (it
    >= 1.0
    && f64::from(it as u32) == it)
    .then_some(it as u32));

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct Span(pub Duration);

impl TryFrom<toml::Value> for Span {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match SpanOrZero::try_from(value)? {
            SpanOrZero(Duration::ZERO) => Err("must be longer than zero".to_owned()),
            SpanOrZero(duration) => Ok(Self(duration)),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct SpanOrZero(pub Duration);

impl TryFrom<toml::Value> for SpanOrZero {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        const HOW: &str = "write a duration in quotes with its unit, such as \"30s\" or \"2m\"";
        humantime::parse_duration(value.as_str().ok_or(HOW)?)
            .map(Self)
            .map_err(|cause| format!("{cause}; {HOW}"))
    }
}
