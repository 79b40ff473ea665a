//! A [`ModelError`] as a durable executor stores it: all but its source, and of its response's headers only the type.

use http::header::CONTENT_TYPE;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::attempt::Attempt;
use super::error::ModelError;
use super::facts::{Facts, Resume, Stage};
use super::kind::Kind;
use super::target::Target;

#[derive(Serialize, Deserialize)]
struct Stored {
    kind: Kind,
    code: String,
    message: String,
    user_message: Option<String>,
    rule: Option<String>,
    target: Option<Target>,
    facts: Facts,
    stage: Stage,
    resume: Option<Resume>,
    is_postponed: bool,
    ends_call: bool,
    response: Option<Response>,
    attempts: Vec<Attempt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    changed: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Response {
    status: u16,
    content_type: Option<String>,
    body: String,
}

impl Serialize for ModelError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let response = self.response().map(|response| Response {
            status: response.status().as_u16(),
            content_type: response
                .headers()
                .get(CONTENT_TYPE)
                .and_then(|value| Some(value.to_str().ok()?.to_owned())),
            body: String::from_utf8_lossy(response.body()).into_owned(),
        });
        let stored = Stored {
            kind: self.kind(),
            code: self.code().to_owned(),
            message: self.message().to_owned(),
            user_message: self.user_message().map(str::to_owned),
            rule: self.rule().map(str::to_owned),
            target: self.target().cloned(),
            facts: self.facts().clone(),
            stage: self.stage(),
            resume: self.stated_resume(),
            is_postponed: self.is_postponed(),
            ends_call: self.ends_call(),
            response,
            attempts: self.attempts().to_vec(),
            changed: self.changed().to_vec(),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ModelError {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Stored::deserialize(deserializer)?;
        let mut error = Self::new(stored.kind, stored.message)
            .with_code(stored.code)
            .with_facts(stored.facts)
            .with_stage(stored.stage)
            .postponed(stored.is_postponed);
        error.set_resume(stored.resume);
        error.set_attempts(stored.attempts);
        error.set_changed(stored.changed);
        error = stored
            .user_message
            .into_iter()
            .fold(error, Self::with_user_message);
        error = stored.rule.into_iter().fold(error, Self::with_rule);
        error = stored.target.into_iter().fold(error, Self::with_target);
        if stored.ends_call {
            error = error.ending_call();
        }
        if let Some(Response {
            status,
            content_type,
            body,
        }) = stored.response
        {
            let head = http::Response::builder().status(status);
            let head = content_type
                .into_iter()
                .fold(head, |head, value| head.header(CONTENT_TYPE, value));
            error = error.with_response(head.body(body.into()).map_err(D::Error::custom)?);
        }
        Ok(error)
    }
}
