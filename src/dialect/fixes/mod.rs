//! Changes that make a provider accept a request. None alters the words of the user, the system or a tool.
//!
//! A fix that a preset needs from the start is a *repair*, and one that a refusal asks for is a *mend*. [`list`] has both.

mod cache;
mod ceilings;
pub(crate) mod change;
pub(crate) mod complaint;
mod effort;
pub(crate) mod hints;
pub(crate) mod ids;
pub(crate) mod invented;
pub(crate) mod list;
pub(crate) mod openai;
pub(crate) mod output_cap;
pub(crate) mod parameters;
pub(crate) mod prefill;
pub(crate) mod reasoning;
pub(crate) mod roles;
mod tools;
pub(crate) mod vendor;
