//! Reads a file of bounded size.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) fn read_at_most(path: &Path, mebibytes: u64) -> io::Result<Vec<u8>> {
    let most = mebibytes << 20;
    let mut bytes = Vec::new();
    File::open(path)?.take(most + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most {
        return Err(io::Error::other(format!(
            "the file is larger than {mebibytes} MiB"
        )));
    }
    Ok(bytes)
}
