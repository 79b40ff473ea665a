//! Plain values: targets, kinds, errors, usage and time. Nothing here knows of a call or a layer.

pub(crate) mod attempt;
pub(crate) mod body;
pub(crate) mod bucket;
pub(crate) mod changes;
pub(crate) mod config_error;
pub(crate) mod credential;
pub(crate) mod error;
pub(crate) mod facts;
pub(crate) mod hook;
pub(crate) mod kind;
pub(crate) mod kind_defaults;
pub(crate) mod payload;
pub(crate) mod price;
pub(crate) mod quota;
mod stored_error;
pub(crate) mod target;
pub(crate) mod timing;
pub(crate) mod typical;
pub(crate) mod usage;
