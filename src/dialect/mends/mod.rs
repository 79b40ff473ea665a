//! The changes that providers' refusals ask for. None alters the words of the user, the system or a tool.

pub(crate) mod change;
mod hints;
mod output_cap;
mod reasoning;
mod roles;

use self::change::{Change, Complaint};
use super::format::Format;
use super::object::Object;
use super::repair::rename_developer;
use super::text::pattern;
use crate::types::error::ModelError;

impl Change {
    /// The change that a refusal asks for, given those that were made already.
    pub(crate) fn asked_for(error: &ModelError, body: &Object, made: &[Self]) -> Option<Self> {
        // Some servers name the field only beside the message.
        let field = pattern!(r#""(?:param|loc)"\s*:\s*("[^"]{1,200}"|\[[^\]]{1,200}\])"#);
        let response = error
            .response()
            .map(|response| String::from_utf8_lossy(response.body()))
            .unwrap_or_default();
        let field = field
            .captures(&response)
            .map(|found| found[1].to_owned())
            .unwrap_or_default();
        let complaint = Complaint {
            text: format!("{} {field}", error.message()).to_lowercase(),
            error,
        };
        output_cap::asked_for(&complaint, body)
            .or_else(|| reasoning::asked_for(&complaint, made))
            .or_else(|| roles::asked_for(&complaint))
            .or_else(|| hints::asked_for(&complaint, body))
    }

    /// Whether it holds for every request to the model, and not for one conversation alone.
    pub(crate) fn is_true_of_model(&self) -> bool {
        matches!(
            self,
            Self::OutputCeiling(_)
                | Self::CapName(_)
                | Self::Hint(..)
                | Self::DeveloperRole
                | Self::OneSystemMessage
                | Self::ResultsApart
        )
    }

    pub(crate) fn reaches_into_messages(&self) -> bool {
        match self {
            Self::OutputCeiling(_) | Self::OutputRoom(_) | Self::CapName(_) => false,
            Self::Hint(hint, _) | Self::ClashingHint(hint) => {
                matches!(hint.0[0], "messages" | "tools")
            }
            _ => true,
        }
    }

    /// Says whether it changed anything.
    pub(crate) fn apply(&self, body: &mut Object, format: Format) -> bool {
        match self {
            Self::OutputCeiling(tokens) | Self::OutputRoom(tokens) => {
                output_cap::lower(body, *tokens)
            }
            Self::CapName(name) => output_cap::rename(body, name),
            Self::Hint(hint, value) => hint.remove(body, format, value.as_deref()),
            Self::ClashingHint(hint) => hint.remove(body, format, None),
            Self::StaleBlock(turn, block) => reasoning::remove(body, format, Some((*turn, *block))),
            Self::StaleReasoning => reasoning::remove(body, format, None),
            Self::ThoughtSignatures => reasoning::replace_thought_signatures(body),
            Self::ReasoningContent => reasoning::add_reasoning_content(body),
            Self::DeveloperRole => body.edit_each("messages", rename_developer),
            Self::OneSystemMessage => roles::join_system_messages(body),
            Self::ResultsApart => roles::set_results_apart(body),
        }
    }
}
