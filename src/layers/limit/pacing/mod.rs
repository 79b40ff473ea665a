//! Learns a provider's limit from its throttles alone, whatever its shape. Nothing here reads a clock.
//!
//! | Part | Question |
//! |---|---|
//! | [`verdicts`] | Which calls did the provider accept, in the order sent? |
//! | [`window`] | How many may be out before that is known? |
//! | [`detector`] | Are these throttles strays, or is the provider full? |
//! | [`shut`] | When is a full provider worth asking again? |
//! | [`cap`] | Was it full of calls in flight? |
//! | [`pace`] | If not, how fast can calls go? |
//! | [`sizes`] | Does it count requests, or tokens? |
//!
//! [`pacer`] puts them together. Beside each special rule stands the name of the test that needs it, in `tests/suite/pacing.rs`.

mod cap;
mod detector;
mod pace;
pub(super) mod pacer;
mod shut;
mod sizes;
pub(super) mod verdicts;
mod window;
