//! Writes the results, and finds those of an earlier run.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tower::BoxError;

use crate::input::Line;

pub struct Output(File);

/// The lines that have a result. One with no id of its own is known by its number.
#[derive(Default)]
pub struct Finished {
    ids: HashSet<Box<str>>,
    numbers: HashSet<u64>,
}

#[derive(Deserialize)]
struct Written {
    custom_id: Option<Box<str>>,
    line: Option<u64>,
    response: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

impl Finished {
    pub fn has(&self, line: &Line) -> bool {
        match &line.custom_id {
            Some(id) => self.ids.contains(id.as_str()),
            None => self.numbers.contains(&line.number),
        }
    }

    fn add(&mut self, written: Written) {
        match written.custom_id {
            Some(id) => self.ids.extend([id]),
            None => self.numbers.extend(written.line),
        }
    }
}

impl Output {
    /// Opens the file to add to it, and drops half a line that a kill left at its end.
    pub fn resume(path: &Path) -> Result<(Self, Finished), String> {
        Self::open(path).map_err(|cause| format!("{}: {cause}", path.display()))
    }

    fn open(path: &Path) -> Result<(Self, Finished), BoxError> {
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path)?;
        file.try_lock()
            .map_err(|_| "another run is writing to it")?;
        let mut finished = Finished::default();
        let mut whole_bytes = 0;
        let mut reader = BufReader::new(&file);
        let mut text = Vec::new();
        let mut lacks_line_end = false;
        while reader.read_until(b'\n', &mut text)? > 0 {
            match serde_json::from_slice::<Written>(&text) {
                Ok(written) if written.response.or(written.error).is_some() => {
                    finished.add(written)
                }
                Err(_) if text.trim_ascii().is_empty() => {}
                Err(cause) if is_cut_short(&text, &cause) => break,
                _ => {
                    return Err(
                        "it holds something other than results, so it is left as it is".into(),
                    );
                }
            }
            lacks_line_end = !text.ends_with(b"\n");
            whole_bytes += text.len() as u64;
            text.clear();
        }
        file.set_len(whole_bytes)?;
        if lacks_line_end {
            file.write_all(b"\n")?;
        }
        Ok((Self(file), finished))
    }

    /// Each line is one write, so a kill loses only the calls that were under way.
    pub fn write(&mut self, result: &Value) -> io::Result<()> {
        self.0.write_all(format!("{result}\n").as_bytes())
    }
}

/// serde calls a number that was cut invalid, so it is the place of the error that tells.
fn is_cut_short(line: &[u8], cause: &serde_json::Error) -> bool {
    line.starts_with(b"{")
        && !line.ends_with(b"\n")
        && !cause.is_data()
        && cause.column() >= line.len()
}
