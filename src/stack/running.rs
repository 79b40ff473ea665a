//! A stack whose settings can change while it serves calls.

use std::fmt;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tower::{Layer, ServiceExt, service_fn};

use super::layer::StackLayer;
use crate::call::service::ModelClient;
use crate::layers::classify::adapter::AnswerForm;
use crate::layers::classify::http::Http;
use crate::types::payload::HttpRequest;

/// A stack on a transport, whose settings can be replaced while calls run. Clones are the same stack.
///
/// ```
/// use llm_tower::testing::ScriptedProvider;
/// use llm_tower::{Route, RunningStack, StackLayer, Target};
///
/// let stack = |model| StackLayer::new(Route::new([Target::new("acme", model)]));
/// let running = RunningStack::new(stack("old"), ScriptedProvider::default());
/// let client = running.client();
/// running.reload(stack("new")); // `client` now calls the new model
/// ```
pub struct RunningStack<P = HttpRequest, A: AnswerForm = Http>(Arc<Inner<P, A>>);

type Build<P, A> =
    dyn Fn(&StackLayer<P, A>) -> ModelClient<P, <A as AnswerForm>::Answer> + Send + Sync;

struct Inner<P, A: AnswerForm> {
    /// Puts a stack on the transport, which outlasts reloads and so keeps its connections.
    build: Box<Build<P, A>>,
    /// Locked for the whole of a reload, so that each inherits from the one before.
    stack: Mutex<StackLayer<P, A>>,
    client: RwLock<ModelClient<P, A::Answer>>,
}

impl<P: Send + 'static, A: AnswerForm> RunningStack<P, A> {
    /// Starts with these settings.
    pub fn new<S>(stack: StackLayer<P, A>, transport: S) -> Self
    where
        S: Clone + Send + Sync + 'static,
        StackLayer<P, A>: Layer<S, Service = ModelClient<P, A::Answer>>,
    {
        Self(Arc::new(Inner {
            client: RwLock::new(stack.layer(transport.clone())),
            stack: Mutex::new(stack),
            build: Box::new(move |stack| stack.layer(transport.clone())),
        }))
    }

    /// Sends new calls through `stack`, which [inherits](StackLayer::inherit) all state. Calls in flight finish on
    /// the old one.
    pub fn reload(&self, stack: StackLayer<P, A>) {
        let mut current = self.0.stack.lock();
        *current = stack.inherit(&current);
        let client = (self.0.build)(&current);
        *self.0.client.write() = client;
    }

    /// A client that always uses the newest settings.
    pub fn client(&self) -> ModelClient<P, A::Answer> {
        let running = self.0.clone();
        ModelClient::new(service_fn(move |request| {
            running.client.read().clone().oneshot(request)
        }))
    }

    /// The newest settings, for their [`health`](StackLayer::health) and their other views.
    pub fn stack(&self) -> StackLayer<P, A> {
        self.0.stack.lock().clone()
    }
}

impl<P, A: AnswerForm> Clone for RunningStack<P, A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P, A: AnswerForm> fmt::Debug for RunningStack<P, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningStack").finish_non_exhaustive()
    }
}
