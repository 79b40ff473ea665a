//! The sections that set how the layers behave.

use super::file::{File, Handling};
use super::source::Source;
use super::word::Word;
use crate::layers::breaker::layer::CircuitBreakerLayer;
use crate::layers::breaker::thresholds::Thresholds;
use crate::layers::classify::layer::ClassifyLayer;
use crate::layers::classify::rule::Rule;
use crate::layers::classify::timeouts::Timeouts;
use crate::layers::compact::drop_oldest::DropOldest;
use crate::layers::compact::layer::CompactLayer;
use crate::layers::hedge::layer::HedgeLayer;
use crate::layers::mend::layer::MendLayer;
use crate::layers::retry::layer::RetryLayer;
use crate::layers::retry::policy::RetryPolicy;
use crate::layers::retry::strategy::Strategy;
use crate::stack::layer::StackLayer;
use crate::types::config_error::ConfigError;
use crate::types::kind::Kind;

/// Applies a setter if the file gives its value.
trait Optional: Sized {
    fn given<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> Optional for T {}

pub(super) fn apply(
    mut stack: StackLayer,
    file: &File,
    source: Source<'_>,
) -> Result<StackLayer, ConfigError> {
    let classify = classify(file, source)?;
    stack = stack
        .classify(|_| classify)
        .retry(|_| retry(file))
        .breaker(|_| breaker(file));
    for (&Word(kind), handling) in &file.kinds {
        stack = stack
            .fallback(|layer| {
                layer.given(handling.move_on, |layer, moves_on| {
                    layer.move_on(kind, moves_on)
                })
            })
            .breaker(|layer| {
                layer.given(handling.breaker, |layer, effect| layer.on(kind, effect.0))
            })
            .limiter(|layer| {
                layer.given(handling.pause, |layer, pauses| layer.pause_on(kind, pauses))
            });
    }
    let hedge = file.hedge.as_ref().map(|hedge| {
        let layer = hedge
            .after
            .map_or_else(HedgeLayer::default, |delay| HedgeLayer::after(delay.0));
        layer.given(hedge.max_share, |layer, share| layer.max_share(share.0))
    });
    let compact = file.compaction.as_ref().map(|it| {
        CompactLayer::new(DropOldest).given(it.max_rounds, |layer, n| layer.max_rounds(n.0))
    });
    let stack = validate(stack, file, source)?
        .mend(|layer| layer.given(file.mending.enabled, MendLayer::builtin));
    join_fleet(
        stack
            .given(hedge, StackLayer::hedge)
            .given(compact, StackLayer::compact),
        file,
        source,
    )
}

#[cfg(feature = "validate")]
fn validate(stack: StackLayer, file: &File, _: Source<'_>) -> Result<StackLayer, ConfigError> {
    use crate::layers::validate::layer::ValidateLayer;

    let section = file.validation.as_ref().map(|section| section.get_ref());
    let layer = section.map(|section| {
        ValidateLayer::default().given(section.max_rounds, ValidateLayer::max_rounds)
    });
    Ok(stack.given(layer, StackLayer::validate))
}

#[cfg(not(feature = "validate"))]
fn validate(stack: StackLayer, file: &File, source: Source<'_>) -> Result<StackLayer, ConfigError> {
    match &file.validation {
        Some(section) => Err(source.error(
            section.span(),
            "validation",
            "it needs the feature `validate`",
        )),
        None => Ok(stack),
    }
}

fn classify(file: &File, source: Source<'_>) -> Result<ClassifyLayer, ConfigError> {
    let timeouts = Timeouts::default()
        .given(file.timeouts.first_token, |it, span| it.first_token(span.0))
        .given(file.timeouts.response, |it, span| it.response(span.0))
        .given(file.timeouts.idle, |it, span| it.idle(span.0))
        .given(file.timeouts.stream, |it, span| it.stream(span.0));
    let layer = ClassifyLayer::default()
        .timeouts(timeouts)
        .delivery(file.streams.delivery.0);
    file.rules
        .iter()
        .enumerate()
        .try_fold(layer, |layer, (index, entry)| {
            let rule = entry.get_ref();
            let is_defined = |name: &String| {
                file.providers
                    .keys()
                    .any(|provider| provider.get_ref() == name)
            };
            if let Some(name) = rule.provider.as_ref().filter(|name| !is_defined(name)) {
                return Err(source.error(
                    entry.span(),
                    "rules.provider",
                    format!("no provider is named `{name}`"),
                ));
            }
            if rule.status.is_none()
                && [&rule.provider, &rule.code, &rule.phrase]
                    .iter()
                    .all(|it| it.as_ref().is_none_or(String::is_empty))
            {
                return Err(source.error(
                    entry.span(),
                    "rules",
                    "a rule needs a `provider`, `status`, `code` or `phrase`",
                ));
            }
            let name = rule
                .name
                .clone()
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| format!("config.{}", index + 1));
            let rule = Rule::new(name, rule.kind.0)
                .given(rule.provider.as_ref(), Rule::provider)
                .given(rule.status, Rule::status)
                .given(rule.code.as_ref(), Rule::code)
                .given(rule.phrase.as_ref(), Rule::phrase);
            Ok(layer.classifier(rule))
        })
}

fn strategy(kind: Kind, handling: &Handling) -> Strategy {
    Strategy::for_kind(kind)
        .given(handling.attempts, |it, count| it.attempts(count.0))
        .given(handling.attempts_before_fallback, |it, count| {
            it.attempts_before_fallback(count.0)
        })
        .given(handling.persist_for, |it, span| it.persist_for(span.0))
        .given(handling.base_delay, |it, span| it.base_delay(span.0))
        .given(handling.max_delay, |it, span| it.max_delay(span.0))
        .given(handling.multiplier, |it, factor| it.multiplier(factor.0))
        .given(handling.jitter, |it, share| it.jitter(share.0))
}

fn retry(file: &File) -> RetryLayer {
    let policy = (file.kinds.iter())
        .fold(RetryPolicy::default(), |policy, (&Word(kind), handling)| {
            policy.on(kind, strategy(kind, handling))
        })
        .given(file.retry.deadline, |it, span| it.deadline(span.0))
        .given(file.retry.max_attempts, |it, count| {
            it.max_attempts(count.0)
        });
    let layer = RetryLayer::new(policy).given(file.retry.budget, |it, ratio| it.budget(ratio.0));
    if file.retry.learning {
        layer.learning()
    } else {
        layer
    }
}

fn breaker(file: &File) -> CircuitBreakerLayer {
    let usual = Thresholds::DEFAULT.open_for;
    let first = file.breaker.open_for.map_or(usual.shortest, |span| span.0);
    let longest = file
        .breaker
        .max_open_for
        .map_or(usual.longest, |span| span.0);
    CircuitBreakerLayer::default()
        .open_for(first, longest)
        .given(file.breaker.failures, |it, count| it.failures(count.0))
        .given(file.breaker.successes, |it, count| it.successes(count.0))
}

#[cfg(feature = "redis")]
fn join_fleet(
    stack: StackLayer,
    file: &File,
    source: Source<'_>,
) -> Result<StackLayer, ConfigError> {
    use crate::fleet::client::Fleet;
    use crate::fleet::redis::RedisStore;

    let Some(section) = &file.redis else {
        return Ok(stack);
    };
    let redis = section.get_ref();
    let store = match (&redis.url, &redis.url_env) {
        (Some(url), None) => RedisStore::open(url.get_ref())
            .map_err(|cause| source.error(url.span(), "redis.url", cause)),
        (None, Some(variable)) => crate::provider::read_variable(variable.get_ref())
            .and_then(|url| RedisStore::open(&url))
            .map_err(|cause| source.error(variable.span(), "redis.url_env", cause)),
        _ => Err(source.error(section.span(), "redis", "set one of `url` and `url_env`")),
    };
    Ok(stack.fleet(&Fleet::new(
        store?.given(redis.prefix.as_deref(), RedisStore::prefix),
    )))
}

#[cfg(not(feature = "redis"))]
fn join_fleet(
    stack: StackLayer,
    file: &File,
    source: Source<'_>,
) -> Result<StackLayer, ConfigError> {
    file.redis.as_ref().map_or(Ok(stack), |section| {
        Err(source.error(
            section.span(),
            "redis",
            "this program was built without the feature `redis`",
        ))
    })
}
