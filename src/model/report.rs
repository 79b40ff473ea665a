//! What a provider's headers say of its limits, on the way from Classify to the limiter.

/// What a limit counts. The values index arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meter {
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
}

pub(crate) const METERS: usize = 4;

/// One limit as the provider saw it when the request arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reading {
    pub limit: f64,
    pub remaining: f64,
    pub per_second: f64,
}

pub(crate) type Report = [Option<Reading>; METERS];
