//! How an attempt ends, and what it is charged.

use crate::types::error::ModelError;
use crate::types::facts::Stage;
use crate::types::usage::Usage;

/// How an attempt ended at the provider, which is what it is billed by.
///
/// It is apart from the call's result: a layer can still reject an answer that was finished and billed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The provider never saw the request.
    NotSent,
    /// The provider turned it away before any content.
    Rejected,
    /// It timed out, broke or was dropped, and is billed as far as it got.
    CutShort {
        /// The usage that the provider had stated by then.
        stated: Option<Usage>,
        /// About how many tokens of the answer had come.
        output_seen: u32,
    },
    /// The provider finished its answer.
    Finished {
        /// The usage that it reported.
        usage: Option<Usage>,
        /// About how many tokens came, which stands in where no usage is reported.
        output_seen: u32,
    },
}

impl Ending {
    /// The ending of a request that failed after this much of its answer had come.
    pub fn of_failure(error: &ModelError, output_seen: u32) -> Self {
        match error.stage() {
            Stage::Refused | Stage::Undelivered => Self::NotSent,
            Stage::StaleConnection | Stage::Rejected => Self::Rejected,
            Stage::Started => Self::CutShort {
                stated: None,
                output_seen,
            },
            Stage::Filtered => Self::Finished {
                usage: None,
                output_seen,
            },
        }
    }

    /// Whether what it is charged is an estimate, since the provider did work and gave no final usage.
    pub fn is_estimated(self) -> bool {
        matches!(
            self,
            Self::CutShort { .. } | Self::Finished { usage: None, .. }
        )
    }

    /// The final usage that the provider reported.
    pub fn usage(self) -> Option<Usage> {
        match self {
            Self::Finished { usage, .. } => usage,
            Self::NotSent | Self::Rejected | Self::CutShort { .. } => None,
        }
    }
}

/// What one attempt is charged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bill {
    /// The tokens: those reported, or else an estimate.
    pub usage: Usage,
    /// Their price, if the target has one.
    pub cost: Option<f64>,
}
