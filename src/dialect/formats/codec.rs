//! The part of a format's descriptor that translation and validation use.

use crate::dialect::json::tree::Node;
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::conversation::{AnswerOptions, Conversation, Output, Recipient, Text};
use crate::dialect::neutral::playback::AnswerWriter;
use crate::dialect::neutral::reading::Result;
use crate::dialect::neutral::rules::Rules;
use crate::dialect::stream::editor::EventWriter;

pub(crate) struct Codec {
    pub rules: Rules,
    pub read_request: for<'a> fn(&Fields<'a>) -> Result<Conversation<'a>>,
    pub write_request: for<'a> fn(&'a Conversation<'_>, &Recipient<'a>) -> Result<Node<'a>>,
    pub answer_writer: fn(AnswerOptions) -> Box<dyn AnswerWriter>,
    /// Cuts a whole answer into events. `None` if it is not in this format.
    pub restream: fn(&Fields<'_>, &mut EventWriter) -> Option<()>,
    #[cfg_attr(not(feature = "validate"), expect(dead_code))]
    pub schemas: Schemas,
}

/// Finds the schemas in a request, whatever else it holds.
#[cfg_attr(not(feature = "validate"), expect(dead_code))]
pub(crate) struct Schemas {
    pub of_output: for<'a> fn(&Fields<'a>) -> Result<Output<'a>>,
    /// The functions that one item of the list of tools declares.
    pub functions: fn(Json<'_>) -> Vec<Json<'_>>,
    pub of_function: for<'a> fn(&Fields<'a>) -> Text<'a>,
    /// Whether the model can call no tool that is not in that list.
    pub lists_all_tools: bool,
}
