//! What one seed draws: the providers and their faults, the stack's settings, and the calls. Times are in seconds.

use std::fmt;
use std::ops::Range;

use fastrand::Rng;

/// A warm process has this long to learn its targets before the first fault.
const WARM_UP: f64 = 120.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Every request gets this status.
    Status(u16),
    /// Every request gets a 429 that says when the fault ends.
    Throttle,
    Refused,
    Reset,
    /// This share of requests is never answered.
    Hang(f64),
}

#[derive(Clone, Debug)]
pub struct Model {
    /// An answer begins after this time, give or take a quarter.
    pub latency: f64,
    pub faults: Vec<(Range<f64>, Fault)>,
    /// The limits that the stack is given for it.
    pub per_second: Option<u64>,
    pub concurrency: Option<u32>,
}

impl Model {
    pub fn fault_at(&self, time: f64) -> Option<&(Range<f64>, Fault)> {
        self.faults.iter().find(|(span, _)| span.contains(&time))
    }

    pub fn is_limited(&self) -> bool {
        self.per_second.is_some() || self.concurrency.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Payload {
    Http,
    Typed { has_probe: bool },
}

/// What a request has the provider do, besides answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Errand {
    None,
    Search,
    Act,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cap {
    None,
    Ample,
    /// About half of the calls fit.
    Tight,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub at: f64,
    pub errand: Errand,
    pub tenant: Option<u8>,
    pub hangs_up_after: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub models: Vec<Model>,
    /// The route: each step is a range of the models.
    pub steps: Vec<Range<usize>>,
    pub payload: Payload,
    pub streams: bool,
    pub races: bool,
    pub deadline: Option<f64>,
    pub cap: Cap,
    /// Whether its requests say how long an answer may be.
    pub caps_output: bool,
    pub calls: Vec<Call>,
}

/// Small values are as likely as large ones.
fn any_scale(random: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(random.f64())
}

fn chance(random: &mut Rng, share: f64) -> bool {
    random.f64() < share
}

fn draw_faults(random: &mut Rng, start: f64) -> Vec<(Range<f64>, Fault)> {
    let kinds = [
        Fault::Status(503),
        Fault::Status(503),
        Fault::Status(502),
        Fault::Status(500),
        Fault::Status(504),
        Fault::Status(429),
        Fault::Status(401),
        Fault::Status(402),
        Fault::Throttle,
        Fault::Refused,
        Fault::Reset,
        Fault::Hang(1.0),
        Fault::Hang(1.0),
        Fault::Hang(1.0),
        Fault::Hang(0.05),
        Fault::Hang(0.4),
    ];
    let mut from = start;
    let mut faults = Vec::new();
    for _ in 0..random.choice([0, 0, 1, 1, 1, 2]).unwrap() {
        if random.bool() {
            from += any_scale(random, 0.1, 60.0);
        }
        let until = from + any_scale(random, 0.2, 100_000.0);
        faults.push((from..until, random.choice(kinds).unwrap()));
        from = until;
    }
    faults
}

/// The members of a pool are keys to one model, so most often they fail together.
fn draw_step(random: &mut Rng, start: f64) -> Vec<Model> {
    let members = random.choice([1, 1, 1, 1, 2, 3, 5, 20]).unwrap();
    let slowest = if chance(random, 0.15) { 900.0 } else { 5.0 };
    let latency = any_scale(random, 0.2, slowest);
    let shared_faults = chance(random, 0.6).then(|| draw_faults(random, start));
    let per_second = chance(random, 0.15).then(|| random.u64(1..50));
    let concurrency = chance(random, 0.15).then(|| random.u32(1..100));
    let member = |_| Model {
        latency,
        faults: shared_faults
            .clone()
            .unwrap_or_else(|| draw_faults(random, start)),
        per_second,
        concurrency,
    };
    (0..members).map(member).collect()
}

fn draw_calls(random: &mut Rng, start: f64) -> Vec<Call> {
    let plain = |at| Call {
        at,
        errand: Errand::None,
        tenant: None,
        hangs_up_after: None,
    };
    let warming = (0..(start / 4.0) as u32).map(|number| plain(f64::from(3 * number)));
    let mut calls: Vec<Call> = warming.collect();

    let count = any_scale(random, 1.0, 1_001.0) as u32;
    let gap = if chance(random, 0.3) {
        0.0
    } else {
        any_scale(random, 0.002, 20.0)
    };
    let errand = random
        .choice([Errand::None, Errand::None, Errand::Search, Errand::Act])
        .unwrap();
    let errand_share = random.choice([0.1, 1.0]).unwrap();
    let has_tenants = chance(random, 0.2);
    let hang_up_share = random.choice([0.0, 0.0, 0.3]).unwrap();
    for number in 0..count {
        let mut call = plain(start + gap * f64::from(number));
        if chance(random, errand_share) {
            call.errand = errand;
        }
        call.tenant = has_tenants.then(|| random.u8(..4));
        call.hangs_up_after = chance(random, hang_up_share).then(|| any_scale(random, 0.01, 60.0));
        calls.push(call);
    }
    calls
}

/// What every answer uses.
pub const INPUT_TOKENS: u32 = 20;
pub const OUTPUT_TOKENS: u32 = 30;

impl Scenario {
    /// The budget, in tokens.
    pub fn most_tokens(&self) -> Option<u64> {
        let all_calls = self.calls.len() as u64 * u64::from(INPUT_TOKENS + OUTPUT_TOKENS);
        match self.cap {
            Cap::None => None,
            Cap::Ample => Some(1 << 40),
            Cap::Tight => Some(all_calls / 2),
        }
    }

    pub fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let start = if random.bool() { WARM_UP } else { 0.0 };
        let mut models = Vec::new();
        let mut steps = Vec::new();
        for _ in 0..random.u8(1..=3) {
            let first = models.len();
            models.extend(draw_step(random, start));
            steps.push(first..models.len());
        }
        let payload = if chance(random, 0.7) {
            Payload::Http
        } else {
            let has_probe = random.bool();
            Payload::Typed { has_probe }
        };
        Self {
            models,
            steps,
            payload,
            streams: random.bool(),
            races: chance(random, 0.8),
            deadline: random.bool().then(|| any_scale(random, 4.0, 3_600.0)),
            cap: random
                .choice([Cap::None, Cap::None, Cap::None, Cap::Ample, Cap::Tight])
                .unwrap(),
            calls: draw_calls(random, start),
            caps_output: chance(random, 0.7),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, model) in self.models.iter().enumerate() {
            writeln!(f, "model {index}: {model:.2?}")?;
        }
        write!(
            f,
            "steps {:?}, {:?}, streams {}, races {}, deadline {:.1?}, cap {:?}, caps output {}, {} calls",
            self.steps,
            self.payload,
            self.streams,
            self.races,
            self.deadline,
            self.cap,
            self.caps_output,
            self.calls.len()
        )
    }
}
