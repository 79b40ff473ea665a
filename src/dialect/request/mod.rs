//! What a request says, in whichever format it is.

pub(crate) mod billing;
pub(crate) mod estimate;
#[cfg(feature = "validate")]
pub(crate) mod expectations;
pub(crate) mod form;
mod from_http;
mod http_view;
pub(crate) mod optional_tools;
pub(crate) mod outline;
pub(crate) mod probe;
pub(crate) mod recalled;
pub(crate) mod repeat;
pub(crate) mod routing;
pub(crate) mod scan;
pub(crate) mod stored;
pub(crate) mod telemetry;
pub(crate) mod token_count;
pub(crate) mod turns;
pub(crate) mod untranslated;
pub(crate) mod usage_request;
