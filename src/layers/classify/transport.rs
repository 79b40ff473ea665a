//! Classifies a service's own errors, however they are wrapped.
//!
//! hyper and reqwest are not dependencies, and wrappers drop types, so an error's words count too.

use std::error::Error;
use std::io::{self, ErrorKind};

use http::HeaderMap;

use crate::dialect::errors::fields::ErrorFields;
use crate::dialect::errors::judge::RuleMatch;
use crate::dialect::errors::rules::matching::holds_phrase;
use crate::types::error::{ModelError, chain};
use crate::types::facts::{Facts, Resume, Stage};
use crate::types::kind::Kind;

struct TransportRule {
    finding: RuleMatch,
    stage: Stage,
    io_kinds: &'static [ErrorKind],
    phrases: &'static [&'static str],
}

#[rustfmt::skip]
const RULES: &[TransportRule] = &[
    TransportRule {
        finding: ("transport.connect", Kind::Network),
        stage: Stage::Undelivered,
        io_kinds: &[ErrorKind::ConnectionRefused, ErrorKind::HostUnreachable, ErrorKind::NetworkUnreachable],
        phrases: &[
            "(connect)",              // hyper-util
            "connect error",          // hyper-util
            "dns error",              // hyper-util
            "connection refused",     // the operating system
            "failed to lookup",       // the operating system
            "name resolution",        // the operating system
            "network *unreachable",   // the operating system
            "host *unreachable",      // the operating system
            "no route to host",       // the operating system
            "certificate*",           // rustls, OpenSSL
            "handshake*",             // rustls, OpenSSL
        ],
    },
    TransportRule {
        finding: ("transport.timeout", Kind::Timeout),
        stage: Stage::Started,
        io_kinds: &[ErrorKind::TimedOut],
        phrases: &[
            "timed out",              // reqwest, tower
            "deadline has elapsed",   // tokio
        ],
    },
    TransportRule {
        finding: ("transport.broken", Kind::Network),
        stage: Stage::Started,
        io_kinds: &[
            ErrorKind::ConnectionReset,
            ErrorKind::ConnectionAborted,
            ErrorKind::NotConnected,
            ErrorKind::BrokenPipe,
            ErrorKind::UnexpectedEof,
            ErrorKind::NetworkDown,
            ErrorKind::AddrNotAvailable,
        ],
        phrases: &[
            "connection reset",       // the operating system
            "connection aborted",     // the operating system
            "broken pipe",            // the operating system
            "connection closed",      // hyper
            "connection error",       // hyper
            "error reading *body",    // hyper
            "http2 error",            // hyper
            "client error (",         // hyper-util
            "error sending request",  // reqwest
            "error decoding *body",   // reqwest
            "stream error",           // h2
            "unexpected eof",         // rustls
            "unexpected end of file", // rustls
            "tls",                    // rustls
        ],
    },
];

pub(super) fn judge(
    error: &(dyn Error + 'static),
    envelope: &ErrorFields,
    facts: &Facts,
) -> RuleMatch {
    let by_provider_rules =
        |status| crate::dialect::errors::judge::kind(status, &HeaderMap::new(), envelope, facts);
    if let Some(status) = envelope.status {
        return by_provider_rules(status);
    }
    if let Some(rule) = matching_rule(error, envelope) {
        return rule.finding;
    }
    // A typed client's error often quotes the provider's.
    match by_provider_rules(0) {
        (_, Kind::Unknown) => ("transport.unknown", Kind::Unknown),
        finding => finding,
    }
}

/// How far the request got.
pub(super) fn stage(error: &(dyn Error + 'static), envelope: &ErrorFields) -> Stage {
    let rule = matching_rule(error, envelope).filter(|_| envelope.status.is_none());
    rule.map_or(Stage::Started, |rule| rule.stage)
}

fn matching_rule(
    error: &(dyn Error + 'static),
    envelope: &ErrorFields,
) -> Option<&'static TransportRule> {
    let words = envelope.message.to_lowercase();
    let io_errors = chain(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    let io_kinds: Vec<ErrorKind> = io_errors.map(io::Error::kind).collect();
    RULES.iter().find(|rule| {
        rule.io_kinds.iter().any(|kind| io_kinds.contains(kind))
            || rule
                .phrases
                .iter()
                .any(|phrase| holds_phrase(&words, phrase))
    })
}

/// The refusal for a connection that this process had no file descriptor for. That says nothing of the target.
pub(super) fn lack_of_descriptors(error: &(dyn Error + 'static)) -> Option<ModelError> {
    // The second is what glibc's resolver reports when it cannot open its own files.
    const PHRASES: [&str; 2] = ["Too many open files", "Device or resource busy"];
    let says_so = |cause: &(dyn Error + 'static)| {
        let message = cause.to_string();
        PHRASES.iter().any(|phrase| message.contains(phrase))
    };
    chain(error).any(says_so).then(|| {
        let message = "this process has too many open files to make a connection";
        ModelError::refusal(Kind::Network, "out_of_descriptors", message)
            .with_resume(Resume::WhenFree)
    })
}
