//! Reads every API's way of reporting usage.

use crate::dialect::formats::descriptor::UsageKeys;
use crate::dialect::formats::format::Format;
use crate::dialect::json::view::{Fields, Json, Path};
use crate::types::usage::Usage;

/// Counts as one event gives them. Anthropic sends them in parts, and may restate some and not others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    pub input: Option<u32>,
    pub output: Option<u32>,
    /// Anthropic and Bedrock leave the cache out of the input.
    is_cache_apart: bool,
    cache_reads: Option<u32>,
    cache_writes: Option<u32>,
    reasoning: Option<u32>,
    /// What else bears on the price. The counts above take the place of its own.
    details: Usage,
    /// Passes that are billed and lie outside the other counts, such as Anthropic's compaction.
    extra_passes: Option<Usage>,
    nano_usd: Option<u64>,
}

/// The first count that is stated under any format's keys. Relays mix them.
fn count(fields: &Fields<'_>, keys: fn(&UsageKeys) -> &'static [Path]) -> Option<u32> {
    let mut paths = Format::descriptors().flat_map(|format| keys(&format.usage));
    paths.find_map(|path| {
        let holder = fields.get(path[0]);
        path[1..]
            .iter()
            .fold(holder, |holder, key| holder.get(key))
            .count()
    })
}

impl Counts {
    pub(crate) fn read(usage: Json<'_>) -> Self {
        if !usage.is_object() {
            return Self::default();
        }
        let mut fields = usage.fields();
        // Cohere nests its counts.
        if fields.get("tokens").is_object() {
            fields = fields.get("tokens").fields();
        }
        Self {
            extra_passes: extra_passes(&fields),
            nano_usd: stated_dollars(&fields).map(|dollars| (dollars * 1e9).round() as u64),
            ..Self::of_one_pass(&fields)
        }
    }

    fn of_one_pass(fields: &Fields<'_>) -> Self {
        let reads_in_input = count(fields, |keys| keys.cache_reads_in_input);
        let reads_apart = count(fields, |keys| keys.cache_reads_apart);
        // Gemini bills what its own tools return as input.
        let tool_results = fields.get("toolUsePromptTokenCount").count().unwrap_or(0);
        let whole_input =
            count(fields, |keys| keys.whole_input).map(|input| input.saturating_add(tool_results));
        let mut counts = Self {
            input: whole_input.or_else(|| count(fields, |keys| keys.input)),
            output: count(fields, |keys| keys.output),
            is_cache_apart: whole_input.is_none()
                && (reads_in_input.is_none() || reads_apart.is_some()),
            cache_reads: reads_in_input.or(reads_apart),
            cache_writes: count(fields, |keys| keys.cache_writes),
            details: Format::descriptors()
                .map(|format| (format.usage.details)(fields))
                .fold(Usage::default(), Usage::or_more),
            reasoning: count(fields, |keys| keys.reasoning),
            extra_passes: None,
            nano_usd: None,
        };

        // xAI and Gemini count reasoning in the total only.
        let total = count(fields, |keys| keys.total);
        let rest_of_total = total.map(|total| total.saturating_sub(counts.whole_input()));
        counts.output = counts.output.max(rest_of_total);
        counts
    }

    /// Takes in a later event's counts. They are cumulative, so each replaces the earlier one. A zero means
    /// "not stated", and changes nothing.
    pub(crate) fn update(&mut self, newer: Self) {
        let latest =
            |new: Option<u32>, old: Option<u32>| new.filter(|&count| count > 0).or(old).or(new);
        let restates_input = newer.input > Some(0) || self.input.is_none();
        *self = Self {
            input: latest(newer.input, self.input),
            output: newer.output.or(self.output),
            is_cache_apart: if restates_input {
                newer.is_cache_apart
            } else {
                self.is_cache_apart
            },
            cache_reads: latest(newer.cache_reads, self.cache_reads),
            cache_writes: latest(newer.cache_writes, self.cache_writes),
            details: self.details.or_more(newer.details),
            reasoning: latest(newer.reasoning, self.reasoning),
            extra_passes: newer.extra_passes.or(self.extra_passes),
            nano_usd: newer.nano_usd.or(self.nano_usd),
        };
    }

    /// Takes in what the answer says beside its usage.
    pub(crate) fn add_details(&mut self, details: Usage) {
        self.details = self.details.or_more(details);
    }

    fn whole_input(&self) -> u32 {
        let cache = [self.cache_reads, self.cache_writes].into_iter().flatten();
        let apart = cache.filter(|_| self.is_cache_apart);
        apart.fold(self.input.unwrap_or(0), u32::saturating_add)
    }

    /// The usage, or `None` if every count is zero. Servers that do not count send zeros, which must not
    /// refund a reservation.
    pub(crate) fn usage(self) -> Option<Usage> {
        let input = self.whole_input();
        let cached_input = self.cache_reads.unwrap_or(0).min(input);
        let cache_write = self.cache_writes.unwrap_or(0).min(input - cached_input);
        let output = self.output.unwrap_or(0);
        let details = self.details;
        let own = Usage {
            input,
            output,
            cached_input,
            cache_write,
            hour_cache_write: details.hour_cache_write.min(cache_write),
            long_cache_write: details.long_cache_write.min(cache_write),
            reasoning: self.reasoning.unwrap_or(0).min(output),
            audio_input: details.audio_input.min(input),
            image_input: details.image_input.min(input),
            audio_output: details.audio_output.min(output),
            image_output: details.image_output.min(output),
            stated_nano_usd: self.nano_usd,
            ..details
        };
        let usage = own.plus(self.extra_passes.unwrap_or_default());
        (usage.total() > 0 || usage.audio_seconds > 0).then_some(usage)
    }
}

impl From<Usage> for Counts {
    fn from(usage: Usage) -> Self {
        Self {
            input: Some(usage.input),
            output: Some(usage.output),
            cache_reads: Some(usage.cached_input),
            cache_writes: Some(usage.cache_write),
            details: usage,
            reasoning: Some(usage.reasoning),
            nano_usd: usage.stated_nano_usd,
            ..Self::default()
        }
    }
}

/// The usage of passes that Anthropic bills but leaves out of its totals. Those count only the passes of the model
/// that answered, and so not a compaction, an advisor or a model that declined.
fn extra_passes(fields: &Fields<'_>) -> Option<Usage> {
    let passes = fields.get("iterations").objects()?;
    let last_message = passes
        .iter()
        .rfind(|pass| matches!(pass.get("type").word(), "message" | "fallback_message"));
    let is_in_totals = |pass: &Fields<'_>| {
        let is_alike = |last: &Fields<'_>, key| pass.get(key).word() == last.get(key).word();
        last_message.is_some_and(|last| is_alike(last, "type") && is_alike(last, "model"))
    };
    let extra = passes.iter().filter(|pass| !is_in_totals(pass));
    extra.filter_map(usage_of_pass).reduce(Usage::plus)
}

fn usage_of_pass(pass: &Fields<'_>) -> Option<Usage> {
    let usage = Counts::of_one_pass(pass).usage()?;
    if pass.get("type").word() != "advisor_message" {
        return Some(usage);
    }
    Some(Usage {
        advisor_input: usage.input,
        advisor_output: usage.output,
        ..Usage::new(usage.input, usage.output)
    })
}

/// The cost that the provider states, in dollars. A bare `cost` could be in any currency, so only known forms
/// are read.
fn stated_dollars(fields: &Fields<'_>) -> Option<f64> {
    const TICKS_PER_DOLLAR: f64 = 1e10;
    let cost = fields.get("cost");
    let openrouter_details = fields.get("cost_details");
    if fields.get("is_byok").is_filled() {
        // With the customer's own key, `cost` is only OpenRouter's fee.
        let upstream = openrouter_details.get("upstream_inference_cost");
        return Some(cost.number()? + upstream.number()?);
    }
    if openrouter_details.is_present() {
        return cost.number();
    }
    let of_perplexity = cost.get("total_cost").number();
    let of_xai = fields.get("cost_in_usd_ticks").number();
    of_perplexity.or(of_xai.map(|ticks| ticks / TICKS_PER_DOLLAR))
}
