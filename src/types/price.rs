/// What a million tokens cost at one target, in any currency.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    pub(crate) input: f64,
    pub(crate) cached_input: f64,
    pub(crate) output: f64,
}

impl Price {
    /// The price of a million input tokens, and of a million output tokens.
    pub fn per_million(input: f64, output: f64) -> Self {
        Self {
            input,
            cached_input: input,
            output,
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

    pub(crate) fn is_valid(&self) -> bool {
        [self.input, self.cached_input, self.output]
            .iter()
            .all(|price| (0.0..f64::INFINITY).contains(price))
    }
}
