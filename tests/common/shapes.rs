//! Providers whose limits have other shapes than our limiter's, and batches to run against them.

use std::collections::VecDeque;

use super::*;

/// One limit. It counts requests, or tokens where a batch's requests have sizes.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Bucket {
        burst: f64,
        per_second: f64,
    },
    Sliding {
        amount: f64,
        window: f64,
    },
    Fixed {
        amount: f64,
        window: f64,
    },
    Concurrency(usize),
    /// Every call is throttled for a while.
    Shut {
        from: f64,
        seconds: f64,
    },
}

/// A shape, and what it has counted. Times are seconds from the start.
struct Limit {
    shape: Shape,
    /// What is used of a bucket or a window, as of `at`.
    used: f64,
    at: f64,
    /// For a sliding window, when each charge expires. For concurrency, when each call ends.
    charges: VecDeque<(f64, f64)>,
}

impl Limit {
    /// The seconds until `cost` fits, with the limit multiplied by `scale`.
    fn wait(&mut self, cost: f64, scale: f64, now: f64) -> f64 {
        let last = std::mem::replace(&mut self.at, now);
        while let Some((_, cost)) = self.charges.pop_front_if(|(end, _)| *end <= now) {
            self.used -= cost;
        }
        match self.shape {
            Shape::Bucket { burst, per_second } => {
                self.used = (self.used - (now - last) * per_second * scale).max(0.0);
                (self.used + cost - burst) / (per_second * scale)
            }
            Shape::Fixed { amount, window } => {
                if (now / window).floor() > (last / window).floor() {
                    self.used = 0.0;
                }
                if self.used + cost > amount * scale {
                    window - now % window
                } else {
                    0.0
                }
            }
            Shape::Sliding { amount, .. } => {
                self.until_freed(self.used + cost - amount * scale, now)
            }
            Shape::Concurrency(calls) => {
                self.until_freed(self.used + 1.0 - (calls as f64 * scale).ceil(), now)
            }
            Shape::Shut { from, seconds } if now >= from => from + seconds - now,
            Shape::Shut { .. } => 0.0,
        }
    }

    fn until_freed(&self, mut lack: f64, now: f64) -> f64 {
        let mut freed_at = now;
        for (end, cost) in &self.charges {
            if lack <= 1e-9 {
                break;
            }
            lack -= cost;
            freed_at = *end;
        }
        freed_at - now
    }

    /// `takes` is `None` for a call that is throttled and counted all the same.
    fn charge(&mut self, cost: f64, takes: Option<f64>, now: f64) {
        let (end, cost) = match (self.shape, takes) {
            (Shape::Sliding { window, .. }, _) => (now + window, cost),
            (Shape::Concurrency(_), Some(takes)) => (now + takes, 1.0),
            (Shape::Bucket { burst, .. }, _) => return self.used = (self.used + cost).min(burst),
            (Shape::Fixed { .. }, _) => return self.used += cost,
            (Shape::Concurrency(_) | Shape::Shut { .. }, _) => return,
        };
        self.used += cost;
        self.charges.insert(
            self.charges.partition_point(|(other, _)| *other <= end),
            (end, cost),
        );
    }
}

pub struct Simulated {
    batch: Batch,
    limits: Vec<Limit>,
    began: Instant,
    calls: usize,
}

pub struct Reply {
    pub is_accepted: bool,
    pub after: Duration,
    pub wait: Option<Duration>,
}

impl Simulated {
    pub fn new(batch: &Batch) -> Self {
        let limit = |&shape| Limit {
            shape,
            used: 0.0,
            at: 0.0,
            charges: VecDeque::new(),
        };
        Self {
            batch: batch.clone(),
            limits: batch.shapes.iter().map(limit).collect(),
            began: Instant::now(),
            calls: 0,
        }
    }

    /// The seconds until a request of this size fits every limit.
    fn wait(&mut self, size: u32) -> f64 {
        let now = self.began.elapsed().as_secs_f64();
        let scale = self
            .batch
            .change
            .filter(|(at, _)| now >= *at)
            .map_or(1.0, |(_, scale)| scale);
        self.limits
            .iter_mut()
            .map(|limit| limit.wait(size.into(), scale, now))
            .fold(0.0, f64::max)
    }

    pub fn call(&mut self, size: u32) -> Reply {
        self.calls += 1;
        let now = self.began.elapsed().as_secs_f64();
        let wait = self.wait(size);
        let is_accepted = wait <= 1e-9 && fastrand::f64() >= self.batch.strays;
        let takes = is_accepted.then(|| self.batch.latency * (0.5 + fastrand::f64()));
        if is_accepted || self.batch.counts_rejected {
            self.limits
                .iter_mut()
                .for_each(|limit| limit.charge(size.into(), takes, now));
        }
        Reply {
            is_accepted,
            after: takes.map_or(self.batch.throttle_time, Duration::from_secs_f64),
            wait: self
                .batch
                .states_waits
                .then(|| secs(wait.ceil().max(1.0) as u64)),
        }
    }

    pub fn answer(&mut self, size: u32) -> Answer {
        let reply = self.call(size);
        let refusal = if self.batch.says_overloaded { 503 } else { 429 };
        let answer = match reply.wait {
            _ if reply.is_accepted => using(size, 0),
            Some(wait) => status(refusal).header("retry-after", wait.as_secs()),
            None => status(refusal),
        };
        self.with_headers(answer).after(reply.after)
    }

    /// They tell of the first limit alone, as if it were a bucket.
    fn with_headers(&self, answer: Answer) -> Answer {
        let Some(limit) = self.limits.first().filter(|_| self.batch.sends_headers) else {
            return answer;
        };
        let (amount, window) = match limit.shape {
            Shape::Bucket { burst, per_second } => (burst, burst / per_second),
            Shape::Sliding { amount, window } | Shape::Fixed { amount, window } => (amount, window),
            Shape::Concurrency(_) | Shape::Shut { .. } => return answer,
        };
        let name = |field| {
            format!(
                "x-ratelimit-{field}-{}",
                if self.batch.largest > 1 {
                    "tokens"
                } else {
                    "requests"
                }
            )
        };
        answer
            .header(&name("limit"), amount)
            .header(&name("remaining"), (amount - limit.used).max(0.0).floor())
            .header(&name("renewalperiod"), window)
    }
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub shapes: Vec<Shape>,
    pub requests: usize,
    pub workers: usize,
    /// Requests have sizes from a twentieth of this to all of it.
    pub largest: u32,
    /// An answer takes from half to one and a half times this many seconds.
    pub latency: f64,
    /// The share of calls that get a 429 at random.
    pub strays: f64,
    /// From this second on, the limits are multiplied by this.
    pub change: Option<(f64, f64)>,
    pub states_waits: bool,
    pub sends_headers: bool,
    pub counts_rejected: bool,
    /// It throttles with a 503, as nginx and HAProxy do by default.
    pub says_overloaded: bool,
    pub throttle_time: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    /// Against a client that knows when each request will fit.
    pub time: f64,
    /// For each request.
    pub calls: f64,
    pub lost: usize,
}

impl Figures {
    pub fn worse(self, other: Self) -> Self {
        Self {
            time: self.time.max(other.time),
            calls: self.calls.max(other.calls),
            lost: self.lost.max(other.lost),
        }
    }
}

impl Batch {
    pub fn usual() -> Self {
        Self {
            shapes: Vec::new(),
            requests: 20_000,
            workers: 100,
            largest: 1,
            latency: 2.0,
            strays: 0.0,
            change: None,
            states_waits: false,
            sends_headers: false,
            counts_rejected: false,
            says_overloaded: false,
            throttle_time: ms(50),
        }
    }

    pub fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut between = |least: f64, most: f64| least * (most / least).powf(random.f64());
        let [rate, latency, workers, strays, scale] = [
            between(0.5, 100.0),
            between(0.1, 60.0),
            between(8.0, 600.0),
            between(0.005, 0.2),
            between(0.3, 3.0),
        ];
        let spans = [between(1.0, 60.0), between(1.0, 60.0)];
        let largest = if random.u8(..4) == 0 { 4_000 } else { 1 };
        let usual_size = (f64::from(largest) * 0.32).max(1.0);
        let requests = 3_000;

        let mut shape = |rate: f64, span: f64| {
            // Even when the limit has fallen, the largest request fits twice.
            let amount = (rate * usual_size * span)
                .max(7.0 * f64::from(largest))
                .round();
            let window = (amount / (rate * usual_size)).min(60.0);
            match random.u8(..4) {
                0 => Shape::Bucket {
                    burst: amount,
                    per_second: rate * usual_size,
                },
                1 => Shape::Sliding { amount, window },
                2 => Shape::Fixed { amount, window },
                _ => Shape::Concurrency((rate * latency).clamp(2.0, 300.0) as usize),
            }
        };
        let mut shapes = vec![shape(rate, spans[0]), shape(rate * 1.3, spans[1])];
        shapes.truncate(if random.u8(..4) == 0 { 2 } else { 1 });
        Self {
            shapes,
            requests,
            workers: workers as usize,
            largest,
            latency,
            strays: if random.u8(..3) == 0 { strays } else { 0.0 },
            change: (random.u8(..4) == 0).then_some((requests as f64 / rate / 3.0, scale)),
            states_waits: random.bool(),
            sends_headers: random.u8(..3) == 0,
            counts_rejected: random.u8(..4) == 0,
            says_overloaded: random.u8(..4) == 0,
            ..Self::usual()
        }
    }

    pub async fn through_the_stack(&self) -> Figures {
        let client = Arc::new(std::sync::OnceLock::new());
        self.run(move |simulated, size| {
            let client: &ModelClient = client.get_or_init(|| {
                let answer = move |it: &llm_tower::testing::Received| {
                    simulated
                        .lock()
                        .unwrap()
                        .answer(*it.request.extensions().get().unwrap())
                };
                stack("a").layer(primary([]).respond("a", answer))
            });
            let guess = f64::from(size) * (0.7 + 0.6 * fastrand::f64());
            let mut request = request().with_estimate(Estimate::rough(guess.ceil() as u32));
            request.payload_mut().extensions_mut().insert(size);
            let outcome = client.clone().oneshot(request);
            async { outcome.await.is_ok() }
        })
        .await
    }

    /// `send` gets a request's size, and says whether it was answered.
    pub async fn run<F>(
        &self,
        send: impl Fn(Arc<Mutex<Simulated>>, u32) -> F + Send + Sync + 'static,
    ) -> Figures
    where
        F: Future<Output = bool> + Send,
    {
        let size = |_| (f64::from(self.largest) / 20f64.powf(fastrand::f64())).ceil() as u32;
        let sizes: Vec<u32> = (0..self.requests).map(size).collect();
        let (least, ..) = Self {
            strays: 0.0,
            ..self.clone()
        }
        .timed(&sizes, knowing_when_it_fits())
        .await;
        let (seconds, calls, answered) = self.timed(&sizes, send).await;
        Figures {
            time: seconds / least,
            calls: calls as f64 / sizes.len() as f64,
            lost: sizes.len() - answered,
        }
    }

    /// The seconds, the calls and the answered requests.
    async fn timed<F>(
        &self,
        sizes: &[u32],
        send: impl Fn(Arc<Mutex<Simulated>>, u32) -> F + Send + Sync + 'static,
    ) -> (f64, usize, usize)
    where
        F: Future<Output = bool> + Send,
    {
        let began = Instant::now();
        let provider = Arc::new(Mutex::new(Simulated::new(self)));
        let shared = Arc::new((Mutex::new(sizes.to_vec()), send));
        let worker = |_| {
            let provider = provider.clone();
            let shared = shared.clone();
            tokio::spawn(async move {
                let (sizes, send) = &*shared;
                let next = || sizes.lock().unwrap().pop();
                let mut answered = 0;
                while let Some(size) = next() {
                    answered += usize::from(send(provider.clone(), size).await);
                }
                answered
            })
        };
        let answered = join_all((0..self.workers).map(worker))
            .await
            .into_iter()
            .map(Result::unwrap)
            .sum();
        let calls = provider.lock().unwrap().calls;
        (began.elapsed().as_secs_f64(), calls, answered)
    }
}

/// The ideal client: first come, first served, at the very moment that there is room.
fn knowing_when_it_fits()
-> impl Fn(Arc<Mutex<Simulated>>, u32) -> futures_util::future::BoxFuture<'static, bool> {
    let line = Arc::new(tokio::sync::Mutex::new(()));
    move |provider, size| {
        let line = line.clone();
        Box::pin(async move {
            let turn = line.lock().await;
            let wait = || provider.lock().unwrap().wait(size);
            while let seconds @ 1e-9.. = wait() {
                sleep(Duration::from_secs_f64(seconds.min(1.0)).max(ms(1))).await;
            }
            let reply = provider.lock().unwrap().call(size);
            drop(turn);
            sleep(reply.after).await;
            reply.is_accepted
        })
    }
}
