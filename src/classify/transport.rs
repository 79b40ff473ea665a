//! Classifies a service's own errors, however they are wrapped.

use std::error::Error;
use std::io::{self, ErrorKind};

use crate::model::error::chain;
use crate::wire::envelope::Envelope;
use crate::wire::judge::{self, Finding};
use crate::wire::pattern;
use crate::{Facts, Kind};

/// The rule for failures that come before anything is sent.
pub(super) const UNREACHABLE: &str = "transport.connect";

pub(super) fn judge(error: &(dyn Error + 'static), envelope: &Envelope, facts: &Facts) -> Finding {
    // hyper and reqwest are not dependencies, and wrappers drop types, so their words count too.
    let text = envelope.message.to_lowercase();
    let io_kinds = || chain(error).filter_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
    let connecting = pattern!(
        r"\(connect\)|connect error|connection refused|dns error|failed to lookup|name resolution|(network|host) (is )?unreachable|no route to host|certificate|handshake"
    );
    let elapsed = |cause: &(dyn Error + 'static)| {
        cause.is::<tower::timeout::error::Elapsed>() || cause.is::<tokio::time::error::Elapsed>()
    };
    if let Some(status) = envelope.status {
        judge::kind(status, envelope, facts)
    } else if connecting.is_match(&text)
        || io_kinds().any(|kind| matches!(kind, ErrorKind::ConnectionRefused | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable))
    {
        (UNREACHABLE, Kind::Network)
    } else if chain(error).any(elapsed) || io_kinds().any(|kind| kind == ErrorKind::TimedOut) || text.contains("timed out") {
        ("transport.timeout", Kind::Timeout)
    } else if io_kinds().any(is_broken)
        || pattern!(r"connection (reset|closed|aborted|error)|broken pipe|error sending request|client error \(|error (reading|decoding) .*body|unexpected (eof|end of file)|stream error|\btls\b|http2 error").is_match(&text)
    {
        ("transport.broken", Kind::Network)
    } else {
        // A typed client's error often quotes the provider's.
        Some(judge::kind(0, envelope, facts)).filter(|(_, kind)| *kind != Kind::Unknown).unwrap_or(("transport.unknown", Kind::Unknown))
    }
}

fn is_broken(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(
        kind,
        ConnectionReset
            | ConnectionAborted
            | NotConnected
            | BrokenPipe
            | UnexpectedEof
            | NetworkDown
            | AddrNotAvailable
    )
}
