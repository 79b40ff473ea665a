//! The shape of a built-in rule.

use crate::types::kind::Kind;

/// Gives a kind to errors that hold any of some phrases or codes.
pub(crate) struct Rule {
    pub name: &'static str,
    pub kind: Kind,
    pub statuses: Statuses,
    pub any_of: &'static [&'static str],
}

/// The statuses with which a rule is believed.
pub(crate) enum Statuses {
    All,
    Only(&'static [u16]),
    Except(&'static [u16]),
}

impl Statuses {
    pub(crate) fn include(&self, status: u16) -> bool {
        match self {
            Self::All => true,
            Self::Only(statuses) => statuses.contains(&status),
            Self::Except(statuses) => !statuses.contains(&status),
        }
    }
}
