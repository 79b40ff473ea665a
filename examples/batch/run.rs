//! Sends one line until it has a result, or the run stops.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use bytes::Bytes;
use indicatif::ProgressBar;
use llm_tower::{ModelClient, ModelError, ModelRequest};
use serde_json::{Value, json};
use tokio::sync::SetOnce;
use tower::ServiceExt;

use crate::input::{Job, Line};
use crate::verdict::{Routes, Verdict};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

pub struct Run {
    client: ModelClient,
    bar: ProgressBar,
    routes: RefCell<Routes>,
    /// Why no more is sent.
    pub stopped_by: SetOnce<ModelError>,
    pause_was_reported: Cell<bool>,
}

impl Run {
    pub fn new(client: ModelClient, bar: ProgressBar) -> Self {
        Self {
            client,
            bar,
            routes: RefCell::default(),
            stopped_by: SetOnce::new(),
            pause_was_reported: Cell::new(false),
        }
    }

    /// The output for one line of input. `None` if it is left for the next run.
    pub async fn result_of(&self, line: &Line) -> Option<Value> {
        let job = match &line.job {
            Ok(job) => job,
            Err(cause) => {
                let message = format!("line {}: {cause}", line.number);
                let error = json!({"code": "invalid_line", "message": message});
                return Some(
                    json!({"custom_id": line.custom_id, "line": line.number, "error": error}),
                );
            }
        };
        self.routes.borrow_mut().begin(&job.route);
        let outcome = self.keep_asking(job, line.number).await;
        let is_answered = matches!(outcome, Some(Ok(_)));
        self.routes
            .borrow_mut()
            .end(&job.route, line.number, is_answered);

        let mut result = json!({"custom_id": line.custom_id, "request_hash": job.hash});
        match outcome?.or_else(providers_rejection) {
            Ok((status, body)) => {
                let body = serde_json::from_slice(&body)
                    .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&body)));
                result["response"] = json!({"status_code": status, "body": body});
            }
            Err(error) => {
                result["error"] = json!({"code": error.code(), "message": error.to_string()})
            }
        }
        Some(result)
    }

    async fn keep_asking(
        &self,
        job: &Job,
        number: u64,
    ) -> Option<Result<(u16, Bytes), ModelError>> {
        let mut pause = FIRST_PAUSE;
        loop {
            let error = match self.ask(job).await {
                Ok(answer) => return Some(Ok(answer)),
                Err(error) => error,
            };
            let verdict = self.routes.borrow_mut().judge(&job.route, number, &error);
            match verdict {
                Verdict::Record => return Some(Err(error)),
                Verdict::Stop => _ = self.stopped_by.set(error),
                Verdict::Retry => self.report_pause(&error),
            }
            let wait = pause.mul_f64(0.5 + fastrand::f64());
            if tokio::time::timeout(wait, self.stopped_by.wait())
                .await
                .is_ok()
            {
                return None;
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn ask(&self, job: &Job) -> Result<(u16, Bytes), ModelError> {
        let request = ModelRequest::json(&job.url, &job.body)?;
        let mut response = self.client.clone().oneshot(request).await?;
        let body = response.body_mut().bytes().await?;
        Ok((response.status().as_u16(), body))
    }

    fn report_pause(&self, error: &ModelError) {
        if !self.pause_was_reported.replace(true) {
            self.bar
                .suspend(|| eprintln!("lines are failing, and will be sent again: {error}"));
        }
    }
}

/// The status and body with which the provider rejected a request, if it did.
fn providers_rejection(error: ModelError) -> Result<(u16, Bytes), ModelError> {
    match error.response() {
        Some(response) if !response.status().is_success() => {
            Ok((response.status().as_u16(), response.body().clone()))
        }
        _ => Err(error),
    }
}
