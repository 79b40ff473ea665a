//! A preset and its repairs.

use std::fmt;
use std::sync::LazyLock;

use super::change;
use super::change::Change;
use super::list::repairs_of;
use crate::dialect::formats::format::Format;
use crate::dialect::presets::{PRESETS, Preset};
use crate::types::error::ModelError;
use crate::types::payload::HttpRequest;

/// An extension on an HTTP request for a provider that has a [preset](crate::Provider::preset).
#[derive(Clone, Copy)]
pub struct Vendor {
    preset: &'static Preset,
    repairs: &'static [Change],
}

impl Vendor {
    pub(crate) fn of(preset: &'static Preset) -> Self {
        static REPAIRS: LazyLock<foldhash::HashMap<&str, Vec<Change>>> = LazyLock::new(|| {
            PRESETS
                .iter()
                .map(|preset| (preset.name, repairs_of(preset.name)))
                .collect()
        });
        Self {
            preset,
            repairs: &REPAIRS[preset.name],
        }
    }

    /// The preset's name.
    pub fn name(self) -> &'static str {
        self.preset.name
    }

    /// Whether a catalogue is built in, and may have its models.
    pub(crate) fn may_have_prices(self) -> bool {
        cfg!(feature = "prices") && self.preset.needs_key
    }

    /// Changes a request of this format as far as the vendor needs. It fails if the vendor cannot give the request
    /// the answer that it asks for.
    pub fn repair(self, request: &mut HttpRequest, format: Format) -> Result<(), ModelError> {
        let repairs = match format {
            Format::Responses if self.repairs.contains(&Change::DeveloperAsSystem) => {
                &[Change::DeveloperAsSystem]
            }
            // The repairs are for the vendor's usual format, and for no other that it may have.
            _ if format == self.preset.api.main_format() => self.repairs,
            _ => return Ok(()),
        };
        change::apply(request, format, repairs).map(drop)
    }

    /// Whether it is known to reject this field at the top of a request.
    pub fn rejects(self, field: &str) -> bool {
        self.repairs
            .iter()
            .any(|change| matches!(change, Change::Drop([key]) if *key == field))
    }

    /// The format in which its newer models take tools, if that is not its usual one.
    pub(crate) fn format_for_tools(self) -> Option<Format> {
        matches!(self.name(), "openai" | "azure").then_some(Format::Responses)
    }

    /// The only name under which Chat's output cap works there.
    pub(crate) fn cap_name(self) -> Option<&'static str> {
        self.repairs.iter().find_map(|change| match *change {
            Change::Rename("max_tokens" | "max_completion_tokens", name) => Some(name),
            _ => None,
        })
    }
}

impl fmt::Debug for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Vendor").field(&self.name()).finish()
    }
}
