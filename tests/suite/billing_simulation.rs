//! Our books against those of a provider that keeps its own, and that counts tokens in its own way.

use llm_tower::budget::{Budget, Price};

use crate::common::*;

#[derive(Default)]
struct Books {
    dollars: f64,
    dearest_call: f64,
    cached_prompts: std::collections::HashSet<u64>,
}

impl Books {
    /// `so_far` is what the call has cost before this.
    fn add(&mut self, so_far: &mut f64, dollars_per_million: f64) {
        *so_far += dollars_per_million / 1e6;
        self.dollars += dollars_per_million / 1e6;
        self.dearest_call = self.dearest_call.max(*so_far);
    }
}

#[derive(Clone)]
struct Biller {
    books: Arc<Mutex<Books>>,
    /// The share of calls that meets each trouble.
    trouble: f64,
    /// Its tokenizer, which ours does not match.
    bytes_per_token: f64,
    /// Tokens that it reasons in secret for each that it shows.
    hidden_share: f64,
}

impl Biller {
    fn meets_trouble(&self) -> bool {
        fastrand::f64() < self.trouble
    }

    /// Bills the input when it has read it, and each piece of output as it is written.
    async fn answer(self, request: ModelRequest) -> Result<http::Response<Body>, BoxError> {
        let body: Value = serde_json::from_slice(request.payload().body())?;
        if self.meets_trouble() {
            return Ok(http::Response::builder()
                .status(500)
                .body(bytes::Bytes::new().into())?);
        }
        let input = (request.payload().body().len() as f64 / self.bytes_per_token) as u32;
        let is_cached = !self
            .books
            .lock()
            .unwrap()
            .cached_prompts
            .insert(body["seed"].as_u64().unwrap_or(u64::MAX));
        let (read, written) = if is_cached {
            (input * 3 / 4, 0)
        } else {
            (0, input * 3 / 4)
        };
        let mut cost = 0.0;
        let input_cost = 3.0 * f64::from(input - read - written)
            + 0.3 * f64::from(read)
            + 3.75 * f64::from(written);
        self.books.lock().unwrap().add(&mut cost, input_cost);

        sleep(if self.meets_trouble() {
            secs(20)
        } else {
            usual_latency()
        })
        .await;
        if self.meets_trouble() {
            return Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into());
        }
        let pieces = fastrand::u32(2..20);
        let per_piece = (20.0 * (1.0 + self.hidden_share)) as u32;
        let text = "x".repeat((20.0 * self.bytes_per_token) as usize);
        let mut events: Vec<_> = (0..pieces)
            .map(|_| {
                (
                    per_piece,
                    json!({"choices": [{"delta": {"content": text}}]}),
                )
            })
            .collect();
        events.push((
            0,
            json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}),
        ));
        if body["stream_options"]["include_usage"] == true && !self.meets_trouble() {
            let details = json!({"cached_tokens": read, "cache_write_tokens": written});
            let usage = json!({"prompt_tokens": input, "completion_tokens": pieces * per_piece, "prompt_tokens_details": details});
            events.push((0, json!({"choices": [], "usage": usage})));
        }
        if self.meets_trouble() {
            events.truncate(fastrand::usize(..pieces as usize));
        }
        let paced = futures_util::stream::iter(events).then(|event| async {
            sleep(ms(20)).await;
            event
        });
        let billed = paced.map(move |(tokens, event)| {
            self.books
                .lock()
                .unwrap()
                .add(&mut cost, 15.0 * f64::from(tokens));
            Ok(format!("data: {event}\n\n").into())
        });
        Ok(http::Response::builder()
            .header("content-type", "text/event-stream")
            .body(Body::from_stream(billed))?)
    }
}

/// Makes calls until the budget is spent, and drops some streams half-way.
async fn keep_calling(client: &ModelClient, biller: &Biller) {
    loop {
        let messages =
            json!([{"role": "user", "content": "word ".repeat(fastrand::usize(200..1_200))}]);
        let fields = json!({
            "stream": true, "max_tokens": 1_000, "messages": messages, "seed": fastrand::u64(..40),
            "cache_control": {"type": "ephemeral"},
        });
        match send(client, request_to("a", fields)).await {
            Ok(mut response) if biller.meets_trouble() => _ = response.body_mut().next().await,
            Ok(mut response) => _ = drain(response.body_mut()).await,
            Err(error) if error.kind() == Kind::BudgetExceeded => return,
            Err(_) => sleep(secs(1)).await,
        }
    }
}

const CAP: f64 = 4.0;

/// What we booked, and the provider's books.
async fn spend_all(seed: u64, trouble: f64) -> (f64, Books) {
    fastrand::seed(seed);
    let biller = Biller {
        books: Arc::default(),
        trouble,
        bytes_per_token: 2.8 + 2.0 * fastrand::f64(),
        hidden_share: fastrand::f64(),
    };
    let price = Price::per_million(3.0, 15.0).cached_input(0.3);
    let stack = stack("ab")
        .hedge(HedgeLayer::after(secs(5)))
        .budget(BudgetLayer::new([Budget::money("cap", CAP)]).price(target("*"), price));
    let provider = biller.clone();
    let client = stack.layer(service_fn(move |request| provider.clone().answer(request)));
    join_all((0..fastrand::u32(1..60)).map(|_| keep_calling(&client, &biller))).await;
    let booked = stack.accounts().unwrap().spent("cap").await.unwrap();
    (booked, std::mem::take(&mut *biller.books.lock().unwrap()))
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("LLM_TOWER_BILLING_SEEDS").map_or(4, |count| count.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn where_usage_is_reported_the_books_are_exact_and_the_cap_holds() {
    for seed in seeds() {
        let (booked, bill) = spend_all(seed, 0.0).await;
        assert!(
            (booked - bill.dollars).abs() < 1e-6,
            "seed {seed}: {booked} for {}",
            bill.dollars
        );
        assert!((0.9 * CAP..=CAP).contains(&booked), "seed {seed}: {booked}");
    }
}

/// This provider bills nothing for a stall. We cannot tell that from reasoning in secret, and charge for its time.
#[tokio::test(start_paused = true)]
async fn with_drops_resets_hedges_and_missing_usage_the_books_are_close_and_cautious() {
    for seed in seeds() {
        let (booked, bill) = spend_all(seed, 0.05).await;
        println!(
            "seed {seed}: booked {:.4} of the bill, which is {:.4} of the cap",
            booked / bill.dollars,
            bill.dollars / CAP
        );
        assert!(
            (0.9..=1.2).contains(&(booked / bill.dollars)),
            "seed {seed}: {booked} for {}",
            bill.dollars
        );
        assert!(
            (0.85 * CAP..=CAP + bill.dearest_call).contains(&bill.dollars),
            "seed {seed}: {}",
            bill.dollars
        );
    }
}
