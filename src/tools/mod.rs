//! Circuit breakers and advice for an agent's tools. See [`ToolBreakers`].

mod advice;
mod breakers;
mod layer;
#[cfg(feature = "mcp")]
mod mcp;
mod report;
mod running;
mod settings;
mod state;

pub use self::advice::{Advice, Ladder, Severity, Step};
pub use self::breakers::ToolBreakers;
pub use self::layer::{GuardedTools, ToolLayer};
#[cfg(feature = "mcp")]
pub use self::mcp::McpTools;
pub use self::report::{Blocked, Outcome, ToolReport};
pub use self::running::RunningTool;
pub use self::settings::Tool;
