use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{BoxError, Layer, Service};

use super::lessons::Lessons;
use super::mender::Mender;
use crate::call::bounded::BoxedCall;
use crate::call::extensions::OutputCeiling;
use crate::call::forward::Forward;
use crate::call::request::ModelRequest;
use crate::call::response::Classified;
use crate::call::service::inner_accessors;
use crate::dialect::fixes::change;
use crate::dialect::fixes::change::Change;
use crate::dialect::fixes::list::mends_for;
use crate::dialect::formats::format::Format;
use crate::types::attempt::Action;
use crate::types::changes::Changes;
use crate::types::error::ModelError;
use crate::types::facts::Resume;
use crate::types::hook::contain;
use crate::types::target::Target;
use crate::util::state_map::StateMap;

/// A provider names one flaw at a time, and a request can have several.
const MAX_MENDS: usize = 8;
/// A mender of the user's may find something to change in every refusal, so it is asked only this often.
const MAX_USERS_MENDS: usize = 4;

/// Makes the smallest change that a refusal asks for, and tries the same target again.
///
/// It lowers an output cap, finds the nearest effort, and drops stale reasoning and hints that the model rejects. It never
/// alters the words of the user, the system or a tool. What a mend shows to be true of the model, such as its
/// output ceiling, is applied to later calls for an hour.
///
/// [`StackLayer`](crate::StackLayer) has it. In a stack of your own, put it below Translate and above the limiter.
///
/// ```
/// use llm_tower::mend::MendLayer;
/// use llm_tower::{ClassifyLayer, RetryLayer};
///
/// let layers = tower::ServiceBuilder::new().layer(RetryLayer::default()).layer(MendLayer::default()).layer(ClassifyLayer::default());
/// ```
#[derive(Clone, Default)]
pub struct MendLayer(Arc<Shared>);

#[derive(Clone, Default)]
struct Shared {
    menders: Vec<Arc<dyn Mender>>,
    is_builtin_off: bool,
    lessons: Arc<StateMap<Target, Mutex<Lessons>>>,
}

impl MendLayer {
    /// Adds a mend of your own. Yours are asked first, in order.
    #[must_use]
    pub fn with(mut self, mender: impl Mender) -> Self {
        Arc::make_mut(&mut self.0).menders.push(Arc::new(mender));
        self
    }

    /// Takes over what another layer has learned of models.
    #[must_use]
    pub fn inherit(mut self, older: &Self) -> Self {
        Arc::make_mut(&mut self.0).lessons = older.0.lessons.clone();
        self
    }

    /// Turns the built-in mends on or off. Default: on.
    #[must_use]
    pub fn builtin(mut self, is_on: bool) -> Self {
        Arc::make_mut(&mut self.0).is_builtin_off = !is_on;
        self
    }
}

impl Shared {
    async fn send<S>(
        self: Arc<Self>,
        mut inner: S,
        mut request: ModelRequest,
    ) -> Result<S::Response, ModelError>
    where
        S: Service<ModelRequest, Response: Classified, Error: Into<BoxError>> + Clone,
    {
        let call = request.call().clone();
        let kept_for_others = request.alternatives().unwrap_or_default().targets_left();
        let format = Format::of(request.payload()).filter(|_| !self.is_builtin_off);
        if let Some(format) = format {
            self.apply_lessons(&mut request, format);
        }
        let mut made = Vec::new();
        let mut mends = 0;
        // Where a refusal comes back unchanged, it was misread, and nothing is learned from this request.
        let mut last_complaint = None;
        let mut was_misread = false;
        loop {
            let error = match Forward::new(&mut inner, request.clone()).await {
                Ok(response) => {
                    if !was_misread {
                        self.learn(request.target(), format, made);
                    }
                    return Ok(response);
                }
                Err(error) => error,
            };
            was_misread |= last_complaint.as_deref() == Some(error.message());
            last_complaint = Some(error.message().to_owned());
            let may_send = mends < MAX_MENDS && call.attempts_left() > kept_for_others;
            if !may_send || !blames_request(&error) {
                return Err(error);
            }
            let is_mended_by_user = mends < MAX_USERS_MENDS
                && self
                    .mend_by_user(&mut request, &error)
                    .map_err(|panic| request.attempt().fail(panic))?;
            let is_mended = is_mended_by_user
                || format.is_some_and(|format| mend(&mut request, format, &error, &mut made));
            if !is_mended {
                return Err(error);
            }
            mends += 1;
            call.record_action(&error, Action::Mended);
        }
    }

    fn apply_lessons(&self, request: &mut ModelRequest, format: Format) {
        if let Some(lessons) = self.lessons.get(request.target()) {
            let changes = lessons.lock().for_format(format, Instant::now());
            apply(request, format, &changes);
            for change in changes.iter() {
                if let Change::OutputCeiling(tokens) = *change {
                    request.extensions_mut().insert(OutputCeiling(tokens));
                }
            }
        }
    }

    /// Only a mend that has worked is believed.
    fn learn(&self, target: &Target, format: Option<Format>, made: Vec<Change>) {
        for (change, format) in made
            .into_iter()
            .filter(Change::is_true_of_model)
            .zip(format.into_iter().cycle())
        {
            let lessons = self.lessons.get_or(target, Arc::default);
            lessons.lock().learn(format, change, Instant::now());
        }
    }

    fn mend_by_user(
        &self,
        request: &mut ModelRequest,
        error: &ModelError,
    ) -> Result<bool, ModelError> {
        let ask = || {
            self.menders
                .iter()
                .find_map(|mender| mender.mend(request.payload(), error))
        };
        let Some(mended) = contain("mender", ask)? else {
            return Ok(false);
        };
        *request.payload_mut() = mended;
        Changes::note(request.payload_mut(), "mender");
        Ok(true)
    }
}

/// OpenAI answers 404 to reasoning that it has never seen.
fn blames_request(error: &ModelError) -> bool {
    let is_at_fault = error.kind().defaults().blames_request
        || error.status() == Some(http::StatusCode::NOT_FOUND);
    is_at_fault && !error.is_refusal() && error.resume() != Resume::Mended
}

fn mend(
    request: &mut ModelRequest,
    format: Format,
    error: &ModelError,
    made: &mut Vec<Change>,
) -> bool {
    let mut asked_for = mends_for(error, request.payload(), format, made).into_iter();
    let change = asked_for.find(|change| apply(request, format, std::slice::from_ref(change)));
    change.map(|change| made.push(change)).is_some()
}

/// Says whether the request has changed. Only repairs refuse a request, so a mend never fails.
fn apply(request: &mut ModelRequest, format: Format, changes: &[Change]) -> bool {
    change::apply(request.payload_mut(), format, changes).unwrap_or(false)
}

impl fmt::Debug for MendLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MendLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for MendLayer {
    type Service = Mend<S>;

    fn layer(&self, inner: S) -> Mend<S> {
        Mend {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`MendLayer`] makes.
#[derive(Clone, Debug)]
pub struct Mend<S> {
    inner: S,
    layer: MendLayer,
}

inner_accessors!(Mend<S>);

impl<S> Service<ModelRequest> for Mend<S>
where
    S: Service<ModelRequest, Response: Classified + Send, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = S::Response;
    type Error = ModelError;
    type Future = BoxedCall<S::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ModelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: ModelRequest) -> Self::Future {
        let bounds = request.begin();
        bounds.enforce(Box::pin(
            self.layer.0.clone().send(self.inner.clone(), request),
        ))
    }
}
