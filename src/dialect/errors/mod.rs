//! Failures: how providers state them, the rules that give them a kind, and how we write our own.

pub(crate) mod body;
pub(crate) mod echo;
pub(crate) mod facts;
pub(crate) mod fields;
pub(crate) mod judge;
pub(crate) mod rate_headers;
pub(crate) mod redact;
pub(crate) mod rules;
pub(crate) mod span;
pub(crate) mod wait;
