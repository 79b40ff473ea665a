//! Writes the results, and finds those of an earlier run.

use std::collections::{HashMap, HashSet};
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
    by_id: HashMap<Box<str>, Summary>,
    numbers: HashSet<u64>,
}

struct Summary {
    is_answer: bool,
    request_hash: Option<Box<str>>,
}

/// The result that an earlier run wrote for a line.
#[derive(Clone, Copy, PartialEq)]
pub enum Earlier {
    Answer,
    Failure,
    ForAnotherRequest,
}

#[derive(Deserialize)]
struct Written {
    custom_id: Option<Box<str>>,
    line: Option<u64>,
    request_hash: Option<Box<str>>,
    response: Option<Response>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Response {
    status_code: u16,
}

impl Written {
    fn is_answer(&self) -> bool {
        let status = self.response.as_ref().map(|response| response.status_code);
        status.is_some_and(|status| status < 300)
    }
}

impl Finished {
    pub fn result_for(&self, line: &Line) -> Option<Earlier> {
        let Some(id) = &line.custom_id else {
            return self
                .numbers
                .contains(&line.number)
                .then_some(Earlier::Failure);
        };
        let earlier = self.by_id.get(id.as_str())?;
        let hash = line.job.as_ref().ok().map(|job| job.hash.as_str());
        Some(match earlier.request_hash.as_deref() {
            Some(earlier_hash) if Some(earlier_hash) != hash => Earlier::ForAnotherRequest,
            _ if earlier.is_answer => Earlier::Answer,
            _ => Earlier::Failure,
        })
    }

    fn add(&mut self, written: Written) {
        let is_answer = written.is_answer();
        let Written {
            custom_id,
            line,
            request_hash,
            ..
        } = written;
        match custom_id {
            Some(id) => {
                _ = self.by_id.insert(
                    id,
                    Summary {
                        is_answer,
                        request_hash,
                    },
                )
            }
            None => self.numbers.extend(line),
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
                Ok(written) if written.response.is_some() || written.error.is_some() => {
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

    /// Each line is one write, so a kill loses only the calls that were under way. Says whether it is an answer.
    pub fn write(&mut self, result: &Value) -> io::Result<bool> {
        self.0.write_all(format!("{result}\n").as_bytes())?;
        Ok(Written::deserialize(result)?.is_answer())
    }
}

/// serde calls a number that was cut invalid, so it is the place of the error that tells.
fn is_cut_short(line: &[u8], cause: &serde_json::Error) -> bool {
    line.starts_with(b"{")
        && !line.ends_with(b"\n")
        && !cause.is_data()
        && cause.column() >= line.len()
}
