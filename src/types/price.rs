/// What a million tokens cost at one target, in any currency.
///
/// Whatever it leaves out is never free. It is charged as a [price list](crate::budget::PriceList) has it, in
/// proportion to your price, or else by the default that each method states.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    pub(crate) input: f64,
    pub(crate) output: f64,
    pub(crate) cached_input: Option<f64>,
    pub(crate) cache_write: Option<f64>,
    pub(crate) hour_cache_write: Option<f64>,
    pub(crate) advisor_input: Option<f64>,
    pub(crate) advisor_output: Option<f64>,
    pub(crate) audio_input: Option<f64>,
    pub(crate) audio_output: Option<f64>,
    pub(crate) image_output: Option<f64>,
    pub(crate) search: Option<f64>,
}

impl Price {
    /// The price of a million input tokens, and of a million output tokens.
    pub fn per_million(input: f64, output: f64) -> Self {
        Self {
            input,
            output,
            ..Self::default()
        }
    }

    /// Sets the price of a million input tokens that are read from the provider's cache. Default: the input's.
    #[must_use]
    pub fn cached_input(self, price: f64) -> Self {
        Self {
            cached_input: Some(price),
            ..self
        }
    }

    /// Sets the price of a million input tokens that are written to that cache. Default: 1.25 times the input's.
    #[must_use]
    pub fn cache_write(self, price: f64) -> Self {
        Self {
            cache_write: Some(price),
            ..self
        }
    }

    /// Sets the price of a million that are written to be kept for an hour or more. Default: twice the input's,
    /// or 2.5 times for 12 hours.
    #[must_use]
    pub fn hour_cache_write(self, price: f64) -> Self {
        Self {
            hour_cache_write: Some(price),
            ..self
        }
    }

    /// Sets the prices of the model that this target consults as its advisor. Default: ten times its own.
    #[must_use]
    pub fn advisor(self, input: f64, output: f64) -> Self {
        Self {
            advisor_input: Some(input),
            advisor_output: Some(output),
            ..self
        }
    }

    /// Sets the prices of a million tokens of audio. Default: 16 times the input's and 8 times the output's.
    #[must_use]
    pub fn audio(self, input: f64, output: f64) -> Self {
        Self {
            audio_input: Some(input),
            audio_output: Some(output),
            ..self
        }
    }

    /// Sets the price of a million tokens of images that the model draws. Default: 12 times the output's.
    #[must_use]
    pub fn image_output(self, price: f64) -> Self {
        Self {
            image_output: Some(price),
            ..self
        }
    }

    /// Sets the price of one search of the web. Default: 0.035.
    #[must_use]
    pub fn search(self, price: f64) -> Self {
        Self {
            search: Some(price),
            ..self
        }
    }

    fn all(&self) -> impl Iterator<Item = f64> {
        let optional = [
            self.cached_input,
            self.cache_write,
            self.hour_cache_write,
            self.advisor_input,
            self.advisor_output,
            self.audio_input,
            self.audio_output,
            self.image_output,
            self.search,
        ];
        optional
            .into_iter()
            .flatten()
            .chain([self.input, self.output])
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.all()
            .all(|price| (0.0..f64::INFINITY).contains(&price))
    }

    /// Nothing is the same in every currency.
    pub(crate) fn is_free(&self) -> bool {
        self.all().all(|price| price == 0.0)
    }
}
