//! What layers tell a transport about connections.

/// An extension that asks the transport not to use a pooled connection, since those may have died without a word.
///
/// Retry adds it after a timeout or a broken connection, and Fallback to probes and copies.
#[derive(Clone, Copy, Debug)]
pub struct NewConnection;
