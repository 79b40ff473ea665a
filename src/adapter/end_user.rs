//! What the people who use an application may be told of a failure.

use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;

impl ModelError {
    /// This failure with nothing of the operator's in it: no provider, model, account or message of theirs.
    ///
    /// It says what the user can put right, and any [message for users](Self::with_user_message). All else,
    /// such as an empty account, is a 503 with the code `unavailable`. Log the original first.
    ///
    /// ```
    /// use llm_tower::{Kind, ModelError};
    ///
    /// let error = ModelError::new(Kind::QuotaExhausted, "Your credit balance is too low.").for_end_user();
    /// assert_eq!((error.code(), error.to_http().status().as_u16()), ("unavailable", 503));
    /// ```
    #[must_use]
    pub fn for_end_user(&self) -> Self {
        if let Some(message) = self.user_message() {
            let error = Self::refusal(self.kind(), self.code().to_owned(), message)
                .with_user_message(message);
            return match self.retry_after() {
                Some(wait) => error.with_resume(Resume::After(wait)),
                None => error,
            };
        }
        let message = match self.kind() {
            Kind::ContextLength => "The conversation is too long.",
            Kind::RequestTooLarge => "The request is too large.",
            Kind::ContentFiltered => "A content filter stopped the answer.",
            Kind::InvalidRequest => "The request was not accepted.",
            Kind::Timeout => "The answer took too long.",
            Kind::Cancelled => "The request was cancelled.",
            _ => {
                let message = "The service is not available. Please try again later.";
                return Self::new(Kind::Overloaded, message).with_code("unavailable");
            }
        };
        Self::new(self.kind(), message)
    }
}
