//! Runs a file of requests in OpenAI's batch format as fast as the providers allow.
//!
//! `batch --config FILE --input FILE --output FILE`. Each input line has `custom_id`, `method`, `url` and
//! `body`, whose `model` names a route. Each output line has `custom_id`, and `response` or `error`.
//! Run it again after a kill or a stop, and it does only what is left.
//!
//! It exits with 0 if every line has an answer, 2 if some can never have one, and 1 if it stopped with lines left to do.

mod input;
mod output;
mod run;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use indicatif::{ProgressBar, ProgressStyle};
use llm_tower::Config;
use tower::BoxError;

use self::input::{Input, Line};
use self::output::{Earlier, Finished, Output};
use self::run::Run;

const USAGE: &str = "usage: batch --config FILE --input FILE --output FILE";
/// The lines that are worked on at once. The limiter decides how many of them are sent.
const OPEN_LINES: usize = 500;
const OPEN_BYTES: u64 = 64 << 20;
const CHANGES_NAMED: u64 = 10;

/// The lines of the input, by what has become of them in this run or an earlier one.
#[derive(Default)]
struct Tally {
    answered: u64,
    failed: u64,
    changed: u64,
    left: u64,
}

impl Tally {
    fn count_result(&mut self, is_answer: bool) {
        self.answered += u64::from(is_answer);
        self.failed += u64::from(!is_answer);
    }

    fn count_earlier(&mut self, earlier: Earlier, line: &Line, bar: &ProgressBar) {
        bar.dec_length(line.bytes);
        if earlier != Earlier::ForAnotherRequest {
            return self.count_result(earlier == Earlier::Answer);
        }
        self.changed += 1;
        if self.changed <= CHANGES_NAMED {
            let id = line.custom_id.as_deref().unwrap_or_default();
            let number = line.number;
            bar.suspend(|| {
                eprintln!("line {number}: {id:?} has changed since its result was written")
            });
        }
    }

    fn report(&self) -> ExitCode {
        let Self {
            answered,
            failed,
            changed,
            left,
        } = *self;
        eprintln!("{answered} answered, {failed} failed, {left} left to do");
        if changed > 0 {
            eprintln!(
                "{changed} changed and not sent: give each a new `custom_id`, or remove its old result"
            );
        }
        match (left, failed + changed) {
            (0, 0) => ExitCode::SUCCESS,
            (0, _) => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    }
}

async fn work_through(
    mut input: Input,
    finished: &Finished,
    output: &mut Output,
    run: &Run,
    bar: &ProgressBar,
) -> Result<Tally, BoxError> {
    let mut tally = Tally::default();
    let mut open = FuturesUnordered::new();
    let mut open_bytes = 0;
    loop {
        while open.len() < OPEN_LINES
            && open_bytes < OPEN_BYTES
            && let Some(line) = input.next().transpose()?
        {
            if let Some(earlier) = finished.result_for(&line) {
                tally.count_earlier(earlier, &line, bar);
            } else if run.stopped_by.initialized() {
                tally.left += 1;
            } else {
                open_bytes += line.bytes;
                open.push(async move { (run.result_of(&line).await, line.bytes) });
            }
        }
        let Some((result, bytes)) = open.next().await else {
            return Ok(tally);
        };
        open_bytes -= bytes;
        match result {
            Some(result) => tally.count_result(output.write(&result)?),
            None => tally.left += 1,
        }
        bar.set_message(format!(
            "{} answered, {} failed",
            tally.answered, tally.failed
        ));
        bar.inc(bytes);
    }
}

async fn run() -> Result<ExitCode, BoxError> {
    let mut arguments = pico_args::Arguments::from_env();
    let mut path = |name| {
        arguments
            .value_from_str::<_, PathBuf>(name)
            .map_err(|cause| format!("{cause}\n{USAGE}"))
    };
    let config = Config::from_file(path("--config")?)?;
    let input = Input::open(&path("--input")?)?;
    let (mut output, finished) = Output::resume(&path("--output")?)?;
    if let Some(fleet) = config.fleet() {
        fleet.ready(Duration::from_secs(2)).await;
    }

    // The bar counts bytes of input, so that the file need not be read ahead.
    let bar = ProgressBar::new(input.size());
    bar.set_style(ProgressStyle::with_template(
        "{wide_bar} {msg}, {eta} left",
    )?);
    let run = Run::new(config.client()?, bar.clone());
    let tally = work_through(input, &finished, &mut output, &run, &bar).await;
    bar.finish_and_clear();
    if let Some(fleet) = config.fleet() {
        fleet.flush(Duration::from_secs(2)).await;
    }
    if let Some(error) = run.stopped_by.get() {
        eprintln!(
            "stopped: {error}\nOnce that is mended, run the same command again to do the rest."
        );
    }
    Ok(tally?.report())
}

#[tokio::main]
async fn main() -> ExitCode {
    run().await.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
