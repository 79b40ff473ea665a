/// What writes to a cache cost by default, as multiples of the input's price. No provider is known to ask more.
const CACHE_WRITE: f64 = 1.25;
const HOUR_CACHE_WRITE: f64 = 2.0;
/// An advisor can be a vendor's dearest model, and the target its cheapest.
const ADVISOR: f64 = 10.0;

/// What a million tokens cost at one target, in any currency.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    pub(crate) input: f64,
    pub(crate) cached_input: f64,
    pub(crate) cache_write: f64,
    pub(crate) hour_cache_write: f64,
    pub(crate) output: f64,
    pub(crate) advisor_input: f64,
    pub(crate) advisor_output: f64,
}

impl Price {
    /// The price of a million input tokens, and of a million output tokens.
    pub fn per_million(input: f64, output: f64) -> Self {
        Self {
            input,
            cached_input: input,
            cache_write: CACHE_WRITE * input,
            hour_cache_write: HOUR_CACHE_WRITE * input,
            output,
            advisor_input: ADVISOR * input,
            advisor_output: ADVISOR * output,
        }
    }

    /// Sets the price of a million input tokens that are read from the provider's cache.
    #[must_use]
    pub fn cached_input(self, price: f64) -> Self {
        Self {
            cached_input: price,
            ..self
        }
    }

    /// Sets the price of a million input tokens that are written to that cache. Default: 1.25 times the input's.
    #[must_use]
    pub fn cache_write(self, price: f64) -> Self {
        Self {
            cache_write: price,
            ..self
        }
    }

    /// Sets the price of a million that are written to be kept for an hour. Default: twice the input's.
    #[must_use]
    pub fn hour_cache_write(self, price: f64) -> Self {
        Self {
            hour_cache_write: price,
            ..self
        }
    }

    /// Sets the prices of the model that this target consults as its advisor. Default: ten times its own.
    #[must_use]
    pub fn advisor(self, input: f64, output: f64) -> Self {
        Self {
            advisor_input: input,
            advisor_output: output,
            ..self
        }
    }

    pub(crate) fn is_valid(&self) -> bool {
        [
            self.input,
            self.cached_input,
            self.cache_write,
            self.hour_cache_write,
            self.output,
            self.advisor_input,
            self.advisor_output,
        ]
        .iter()
        .all(|price| (0.0..f64::INFINITY).contains(price))
    }
}
