//! Reads the requests, one line at a time.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

const MAX_LINE_BYTES: u64 = 64 << 20;

pub struct Line {
    /// From 1.
    pub number: u64,
    pub bytes: u64,
    /// `None` if the line has none, or repeats an earlier line's.
    pub custom_id: Option<String>,
    pub job: Result<Job, String>,
}

pub struct Job {
    pub url: String,
    pub body: Box<RawValue>,
    pub route: String,
    /// Of the URL and the body, however that is spaced and ordered.
    pub hash: String,
}

#[derive(Deserialize)]
struct Written {
    method: Option<String>,
    url: String,
    body: Box<RawValue>,
}

#[derive(Deserialize)]
struct Named {
    custom_id: String,
}

pub struct Input {
    reader: Box<dyn BufRead>,
    size: u64,
    lines_read: u64,
    ids: HashSet<Box<str>>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self, String> {
        let file = File::open(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        let mut reader = BufReader::new(text);
        let start = reader
            .fill_buf()
            .map_err(|cause| format!("{}: {cause}", path.display()))?;
        if is_one_json_document(start) {
            return Err(format!(
                "{}: it holds a JSON array or indented JSON; write one request on each line, as `jq -c` does",
                path.display()
            ));
        }
        Ok(Self {
            reader: Box::new(reader),
            size,
            lines_read: 0,
            ids: HashSet::new(),
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    fn next_line(&mut self) -> io::Result<Option<Line>> {
        loop {
            let mut text = Vec::new();
            let bytes = self
                .reader
                .by_ref()
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut text)? as u64;
            if bytes == 0 {
                return Ok(None);
            }
            self.lines_read += 1;
            if text.trim_ascii().is_empty() {
                continue;
            }
            let named = if bytes == MAX_LINE_BYTES && !text.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
                Err("it is longer than 64 MiB".to_owned())
            } else {
                self.new_id(&text)
            };
            let custom_id = named.as_ref().ok().cloned();
            let job = named.and_then(|_| job(&text));
            return Ok(Some(Line {
                number: self.lines_read,
                bytes,
                custom_id,
                job,
            }));
        }
    }

    fn new_id(&mut self, text: &[u8]) -> Result<String, String> {
        let Named { custom_id } = parse(text)?;
        if self.ids.insert(custom_id.as_str().into()) {
            Ok(custom_id)
        } else {
            Err(format!("an earlier line has the `custom_id` {custom_id:?}"))
        }
    }
}

impl Iterator for Input {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<io::Result<Line>> {
        self.next_line().transpose()
    }
}

fn is_one_json_document(start: &[u8]) -> bool {
    let first_line = start.trim_ascii_start().split(|&byte| byte == b'\n').next();
    first_line.is_some_and(|line| line.starts_with(b"[") || line.trim_ascii() == b"{")
}

fn job(text: &[u8]) -> Result<Job, String> {
    let Written { method, url, body } = parse(text)?;
    if method.is_some_and(|method| !method.eq_ignore_ascii_case("POST")) {
        return Err("its `method` must be POST".to_owned());
    }
    if !url.starts_with('/') {
        return Err("its `url` must be a path, such as /v1/chat/completions".to_owned());
    }
    // Providers accept some JSON that `Value` does not, such as half of an escaped emoji.
    let mut fields = parse(body.get().as_bytes()).unwrap_or_else(|_| Value::from(body.get()));
    fields.sort_all_objects();
    let digest = Sha256::digest(format!("{url} {fields}"));
    Ok(Job {
        route: fields["model"].as_str().unwrap_or_default().to_owned(),
        hash: digest[..8]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect(),
        url,
        body,
    })
}

fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T, String> {
    // To the parser every line is the first.
    serde_json::from_slice(text.trim_ascii_end())
        .map_err(|cause| cause.to_string().replace("line 1 ", ""))
}
