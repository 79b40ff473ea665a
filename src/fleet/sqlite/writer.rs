//! Runs decisions on the file, off the runtime's threads.
//!
//! Decisions queue up, and one blocking task runs all that wait in one transaction. So a burst of calls costs few commits,
//! and a locked file holds up only that task.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::tables::{Outcome, Tables};

/// Keeps the lock short enough for other processes to decide in time.
const MAX_IN_A_TRANSACTION: usize = 500;

/// A request to the store. Its answer must wait for the commit.
trait Decision: Send {
    fn decide(&mut self, tables: &Tables<'_>) -> Outcome;
    fn answer(self: Box<Self>, commit: &Outcome);
}

struct Request<F, T> {
    decide: F,
    decided: Option<T>,
    caller: oneshot::Sender<Outcome<T>>,
}

impl<F: FnMut(&Tables<'_>) -> Outcome<T> + Send, T: Send> Decision for Request<F, T> {
    fn decide(&mut self, tables: &Tables<'_>) -> Outcome {
        self.decided = Some((self.decide)(tables)?);
        Ok(())
    }

    fn answer(self: Box<Self>, commit: &Outcome) {
        let answer = match commit {
            Ok(()) => Ok(self.decided.expect("all are decided before a commit")),
            Err(cause) => Err(cause.to_string().into()),
        };
        _ = self.caller.send(answer);
    }
}

pub(super) struct Writer {
    connection: Mutex<Connection>,
    /// `None` while no task runs them. A fleet sends no more to a store that has stopped answering.
    queue: Mutex<Option<VecDeque<Box<dyn Decision>>>>,
}

/// Runs the queue when it is dropped, so that also happens if the runtime shuts down before its task has started.
struct Drain(Arc<Writer>);

impl Writer {
    pub(super) fn new(connection: Connection) -> Arc<Self> {
        Arc::new(Self {
            connection: connection.into(),
            queue: Mutex::default(),
        })
    }

    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        decide: impl FnMut(&Tables<'_>) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let (caller, answer) = oneshot::channel();
        self.submit(Box::new(Request {
            decide,
            decided: None,
            caller,
        }));
        answer.await?
    }

    fn submit(self: &Arc<Self>, decision: Box<dyn Decision>) {
        let mut queue = self.queue.lock();
        let is_running = queue.is_some();
        queue.get_or_insert_default().push_back(decision);
        drop(queue);
        if is_running {
            return;
        }
        let drain = Drain(self.clone());
        match Handle::try_current() {
            Ok(runtime) => _ = runtime.spawn_blocking(move || drop(drain)),
            Err(_) => drop(drain),
        }
    }

    /// `None` once the queue is empty, which ends the task.
    fn next_batch(&self) -> Option<Vec<Box<dyn Decision>>> {
        let mut queue = self.queue.lock();
        queue.take_if(|waiting| waiting.is_empty());
        let waiting = queue.as_mut()?;
        Some(
            waiting
                .drain(..waiting.len().min(MAX_IN_A_TRANSACTION))
                .collect(),
        )
    }

    fn commit(&self, batch: &mut [Box<dyn Decision>]) -> Outcome {
        let mut connection = self.connection.lock();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let tables = Tables::new(&transaction);
        for decision in batch {
            decision.decide(&tables)?;
        }
        Ok(transaction.commit()?)
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        let Self(writer) = self;
        while let Some(mut batch) = writer.next_batch() {
            let commit = writer.commit(&mut batch);
            for decision in batch {
                decision.answer(&commit);
            }
        }
    }
}
