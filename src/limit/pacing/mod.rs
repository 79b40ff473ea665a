//! Learns a provider's limit from its 429s alone, whatever its shape. Nothing here reads a clock.
//!
//! | Part | Question |
//! |---|---|
//! | [`verdicts`] | Which calls did the provider let in, in the order sent? |
//! | [`window`] | How many may be out before that is known? |
//! | [`detector`] | Are these 429s strays, or is the provider full? |
//! | [`cap`] | Is it full of calls in flight? |
//! | [`door`] | If not, when is it worth asking again? |
//! | [`pace`] | How fast can calls go once it lets one in? |
//! | [`sizes`] | Does it count requests, or tokens? |
//!
//! [`pacer`] puts them together.

mod cap;
mod detector;
mod door;
mod pace;
pub(super) mod pacer;
mod sizes;
pub(super) mod verdicts;
mod window;
