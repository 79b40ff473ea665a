//! Keeps one provider's token fresh, with one fetch for all its callers.
//!
//! Near a token's end the next is fetched in the background, and calls go on with the old one. They wait only
//! when there is no token that is good.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::credentials::{Credentials, Token};
use crate::dialect::errors::redact::Secrets;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::kind::Kind;
use crate::util::time::later;

const FETCH_TIME: Duration = Duration::from_secs(10);
/// A token is renewed this long before its end, or half-way if it is short-lived.
const RENEW_AHEAD: Duration = Duration::from_secs(5 * 60);
/// It is not used this near its end, or in its last tenth, since the request takes time to arrive.
const MARGIN: Duration = Duration::from_secs(10);
/// The least time between fetches of a token, unless a call has none to use. A failed fetch is also followed
/// by this gap.
const FETCH_GAP: Duration = Duration::from_secs(1);
/// A token that took the place of a refused one is not itself replaced this soon.
const REFUSAL_GAP: Duration = Duration::from_secs(10);

/// An extension on an HTTP request whose provider has [`Credentials`], and that still needs a token.
///
/// [`AuthorizeLayer`](crate::authorize::AuthorizeLayer) takes it off, and adds the [`Token`] that it gives as an
/// extension in its place. Classify signs with that token, after its own changes to the request.
#[derive(Clone)]
pub struct TokenCache(Arc<Inner>);

struct Inner {
    credentials: Box<dyn Credentials>,
    state: Mutex<State>,
}

type Fetch = Shared<BoxFuture<'static, Result<Token, ModelError>>>;

#[derive(Default)]
struct State {
    current: Option<Issued>,
    fetching: Option<Fetch>,
    /// When the last fetch ended, and its failure.
    last_fetch: Option<(Instant, Option<ModelError>)>,
    refused_at: Option<Instant>,
    issued: u64,
}

#[derive(Clone)]
struct Issued {
    token: Token,
    renew_at: Option<Instant>,
    usable_until: Option<Instant>,
}

impl TokenCache {
    pub(super) fn new(credentials: impl Credentials) -> Self {
        Self(Arc::new(Inner {
            credentials: Box::new(credentials),
            state: Mutex::default(),
        }))
    }

    pub(super) fn identity(&self) -> &str {
        self.0.credentials.identity()
    }

    /// A token that is good now. It waits only if there is none.
    pub async fn get(&self) -> Result<Token, ModelError> {
        let fetch = {
            let now = Instant::now();
            let mut state = self.0.state.lock();
            let recent = state
                .last_fetch
                .clone()
                .filter(|(at, _)| now < *at + FETCH_GAP);
            let usable = state
                .current
                .clone()
                .filter(|issued| issued.usable_until.is_none_or(|end| now < end));
            if let Some(issued) = usable {
                if issued.renew_at.is_some_and(|at| now >= at) && recent.is_none() {
                    drop(self.fetch(&mut state));
                }
                return Ok(issued.token);
            }
            if let Some((_, Some(failure))) = recent {
                return Err(failure);
            }
            self.fetch(&mut state)
        };
        fetch.await
    }

    /// Notes that the provider has refused a token, and says whether another is worth trying.
    pub fn refused(&self, refused: &Token) -> bool {
        let now = Instant::now();
        let mut state = self.0.state.lock();
        if state
            .current
            .as_ref()
            .is_none_or(|current| current.token.serial != refused.serial)
        {
            return true;
        }
        if state.refused_at.is_some_and(|at| now < at + REFUSAL_GAP) {
            return false;
        }
        state.refused_at = Some(now);
        state.current = None;
        true
    }

    /// The fetch that is under way. It is a task, so that no caller who leaves can stop it.
    fn fetch(&self, state: &mut State) -> Fetch {
        let start = || {
            let task = tokio::spawn(self.clone().run_fetch());
            task.map(|joined| joined.unwrap_or_else(|_| Err(unavailable("its task was stopped"))))
                .boxed()
                .shared()
        };
        // One that has an outcome here was stopped with its runtime.
        state.fetching.take_if(|fetch| fetch.peek().is_some());
        state.fetching.get_or_insert_with(start).clone()
    }

    async fn run_fetch(self) -> Result<Token, ModelError> {
        let asked_at = Instant::now();
        let fetching =
            std::panic::AssertUnwindSafe(async { self.0.credentials.fetch().await }).catch_unwind();
        let fetched = match timeout(FETCH_TIME, fetching).await {
            Ok(Ok(Ok(token))) => Ok(token),
            Ok(Ok(Err(error))) => Err(unavailable(&Secrets::default().message(&error.to_string()))),
            Ok(Err(_)) => Err(unavailable("they panicked")),
            Err(_) => Err(unavailable("no answer in 10 s")),
        };
        let mut state = self.0.state.lock();
        state.fetching = None;
        state.last_fetch = Some((Instant::now(), fetched.as_ref().err().cloned()));
        let mut token = fetched?;
        state.issued += 1;
        token.serial = state.issued;
        let issued = Issued {
            renew_at: token
                .life
                .map(|life| later(asked_at, life - RENEW_AHEAD.min(life / 2))),
            usable_until: token
                .life
                .map(|life| later(asked_at, life - MARGIN.min(life / 10))),
            token: token.clone(),
        };
        state.current = Some(issued);
        Ok(token)
    }
}

impl fmt::Debug for TokenCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenCache").finish_non_exhaustive()
    }
}

pub(crate) fn unavailable(cause: &str) -> ModelError {
    let message = format!("the provider's credentials gave no token: {cause}");
    ModelError::refusal(Kind::Network, "credentials_unavailable", message)
        .with_resume(Resume::After(FETCH_GAP))
}
