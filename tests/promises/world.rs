//! The providers. They do as the scenario says, and note every request that reaches them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::scenario::{Fault, Model};

const ERROR_TIME: f64 = 0.05;
const PROBE_TIME: f64 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Answer,
    /// A status, and the seconds that it says to wait.
    Status(u16, Option<u64>),
    Refused,
    Reset,
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// `None` for a request that is no caller's, such as a probe.
    pub call: Option<usize>,
    pub model: usize,
    pub at: f64,
    pub reply: Reply,
    /// When the reply began, or the client gave up on it.
    pub ended: f64,
    pub was_replied: bool,
}

pub struct World {
    models: Vec<Model>,
    began: Instant,
    random: Mutex<fastrand::Rng>,
    arrivals: Mutex<Vec<Arrival>>,
}

/// Notes when a request ends, however it does.
struct Open(Arc<World>, usize);

impl Drop for Open {
    fn drop(&mut self) {
        let Self(world, index) = self;
        world.arrivals.lock().unwrap()[*index].ended = world.now();
    }
}

impl World {
    pub fn new(models: &[Model]) -> Arc<Self> {
        Arc::new(Self {
            models: models.to_vec(),
            began: Instant::now(),
            random: Mutex::new(fastrand::Rng::new()),
            arrivals: Mutex::default(),
        })
    }

    pub fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    pub fn arrivals(&self) -> Vec<Arrival> {
        self.arrivals.lock().unwrap().clone()
    }

    pub async fn ask(self: Arc<Self>, model: usize, call: Option<usize>) -> Reply {
        let at = self.now();
        let draw = self.random.lock().unwrap().f64();
        let reply = match self.models[model].fault_at(at) {
            Some((_, Fault::Status(status))) => Reply::Status(*status, None),
            Some((span, Fault::Throttle)) => {
                Reply::Status(429, Some((span.end - at).ceil() as u64))
            }
            Some((_, Fault::Refused)) => Reply::Refused,
            Some((_, Fault::Reset)) => Reply::Reset,
            Some((_, Fault::Hang(share))) if draw < *share => Reply::Nothing,
            Some((_, Fault::Hang(_))) | None => Reply::Answer,
        };
        let open = self.note(Arrival {
            call,
            model,
            at,
            reply,
            ended: f64::INFINITY,
            was_replied: false,
        });
        let time = match (reply, call) {
            (Reply::Nothing, _) => return std::future::pending().await,
            (Reply::Answer, Some(_)) => self.models[model].latency * (0.75 + draw / 2.0),
            (Reply::Answer, None) => PROBE_TIME,
            _ => ERROR_TIME,
        };
        sleep(Duration::from_secs_f64(time)).await;
        self.arrivals.lock().unwrap()[open.1].was_replied = true;
        reply
    }

    fn note(self: &Arc<Self>, arrival: Arrival) -> Open {
        let mut arrivals = self.arrivals.lock().unwrap();
        arrivals.push(arrival);
        Open(self.clone(), arrivals.len() - 1)
    }
}
