//! What tool breakers are told, and what they tell.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::layers::breaker::circuit::CircuitStatus;

/// How a tool call went. All but `Success` lengthen the agent's streak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It worked.
    Success,
    /// The tool is fine and rejected the model's arguments. Its circuit is untouched.
    BadArguments,
    /// A person or a policy forbade the call. Its circuit is untouched.
    Denied,
    /// The tool is broken. It counts against the tool.
    Failed,
    /// The tool gave no answer in time. It counts against the tool.
    TimedOut,
    /// No connection could be made. It counts against the tool's server, or the tool if it has none.
    Unreachable,
}

/// A call that was refused because a circuit is open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Blocked {
    /// The tool that was asked for.
    pub tool: String,
    /// Its server, if that is what is blocked.
    pub server: Option<String>,
    /// The failure that opened the circuit.
    pub cause: Outcome,
    /// The time left, or `None` while a trial call is under way.
    pub retry_in: Option<Duration>,
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the tool `{}` is blocked because ",
            self.tool.escape_debug()
        )?;
        match (&self.server, self.cause) {
            (Some(server), _) => {
                write!(f, "its server `{}` is unreachable", server.escape_debug())?
            }
            (None, Outcome::Unreachable) => f.write_str("it is unreachable")?,
            (None, Outcome::TimedOut) => f.write_str("it keeps timing out")?,
            (None, _) => f.write_str("it keeps failing")?,
        }
        match self.retry_in {
            Some(left) => write!(f, "; try again in {} s", left.as_secs_f64().ceil()),
            None => f.write_str("; a trial call is under way"),
        }
    }
}

impl std::error::Error for Blocked {}

/// The state of a set of tool breakers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolReport {
    /// Failures and refusals in a row, across all tools.
    pub streak: u32,
    /// The last tool that ran, and how it went.
    pub last: Option<(String, Outcome)>,
    /// The circuit of each tool that has failed.
    pub troubled: BTreeMap<String, CircuitStatus>,
    /// Tools that would be refused now, those of a blocked server included.
    pub blocked: Vec<String>,
    /// Tools whose group has a tripped member. They still run.
    pub flagged: Vec<String>,
    /// How many times likelier a call has been to fail after a failure than after a success.
    pub cascade_factor: Option<f64>,
}

impl ToolReport {
    /// Whether any circuit is open.
    pub fn any_open(&self) -> bool {
        !self.blocked.is_empty()
    }
}
