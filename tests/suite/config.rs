use crate::common::*;

const MINIMAL: &str = "[providers.acme]\nbase_url = \"http://acme.example/v1\"\n[routes.chat]\ntargets = [\"acme/a\", \"acme/b\"]\n";

fn configured(more: &str) -> StackLayer {
    format!("{MINIMAL}{more}")
        .parse::<Config>()
        .unwrap()
        .stack()
}

async fn chat(stack: &StackLayer, provider: &ScriptedProvider) -> Outcome {
    send(
        &stack.layer(provider.clone()),
        request_to("chat", json!({"max_tokens": 5})),
    )
    .await
}

#[test]
fn a_mistake_is_named_by_its_line_key_and_cause() {
    let cases = [
        (
            "[timeouts]\nidel = \"1s\"",
            "line 6: timeouts.idel: unknown field `idel`",
        ),
        (
            "[timeouts]\nidle = 30",
            "line 6: timeouts.idle: write a duration in quotes",
        ),
        (
            "[routes.other]\ntargets = [\"acne/a\"]",
            "line 6: routes.other.targets: no provider is named `acne`",
        ),
        (
            "[routes.other]\ntargets = []",
            "line 6: routes.other.targets: a route needs at least one target",
        ),
        (
            "[providers.groq]\napi_key_env = \"NO_SUCH_KEY\"",
            "line 6: providers.groq.api_key_env: the variable `NO_SUCH_KEY` is not set",
        ),
        (
            "[providers.x]\nbase_url = \"x.example/v1\"",
            "line 6: providers.x.base_url: the base URL",
        ),
        (
            "[providers.x]\npreset = \"gorq\"",
            "line 6: providers.x.preset: no preset is named `gorq`",
        ),
        (
            "[limits.\"acme/a\"]\nrequests_per_minute = 0",
            "line 6: limits.\"acme/a\".requests_per_minute: must be a number above zero",
        ),
        (
            "[limits.\"acme/a\"]\ntokens_per_minute = -5",
            "line 6: limits.\"acme/a\".tokens_per_minute: must be a number above zero",
        ),
        (
            "[limits.\"acme/z\"]\nconcurrency = 1",
            "line 5: limits.\"acme/z\": no route has the target `acme/z`",
        ),
        (
            "[limits]\none.targets = ['acme/a']\nall.targets = ['acme/*']",
            "line 7: limits.\"all\": `acme/a` is also under",
        ),
        (
            "[limits.'acme/a']\nwindows = [{ every = '1h' }]",
            "line 5: limits.\"acme/a\": a window needs",
        ),
        (
            "[budgets.day]\nmoney = 5",
            "line 5: budgets.day: it counts money, so add [prices.\"acme/a\"]",
        ),
        (
            "[[rules]]\nkind = \"timeout\"",
            "line 5: rules: a rule needs",
        ),
        (
            "[kinds.timout]",
            "line 5: kinds.timout: unknown variant `timout`",
        ),
        ("[routes.chat]", "line 5: not valid TOML"),
    ];
    for (mistake, expected) in cases {
        let error = format!("{MINIMAL}{mistake}")
            .parse::<Config>()
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(
        format!("version = 2\n{MINIMAL}")
            .parse::<Config>()
            .unwrap_err()
            .to_string()
            .contains("format version 1")
    );
}

#[test]
fn a_key_that_was_pasted_into_the_file_is_not_quoted() {
    for line in [
        "api_key_env = \"sk-SECRET\"",
        "api_key = \"sk-SECRET\"",
        "api_key_env = sk-SECRET",
        "headers = \"sk-SECRET\"",
    ] {
        let error = format!("{MINIMAL}[providers.groq]\n{line}")
            .parse::<Config>()
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("line 6") && !error.contains("SECRET"),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn files_as_people_save_them_give_the_same_stack() {
    let utf16 = format!("\u{feff}{MINIMAL}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let forms = [
        MINIMAL.replace('\n', "\r\n"),
        format!("\u{feff}{MINIMAL}"),
        MINIMAL.replace("/v1", "/v1/"),
        MINIMAL.replace("/v1", "/v1/chat/completions"),
    ];
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("saved.toml");
    for bytes in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        std::fs::write(&path, bytes).unwrap();
        let provider = primary([ok()]);
        chat(&Config::from_file(&path).unwrap().stack(), &provider)
            .await
            .unwrap();
        assert_eq!(
            provider.received("a")[0].request.uri(),
            "http://acme.example/v1/chat/completions"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn rules_kinds_and_the_breaker_take_effect() {
    let stack = configured(
        "[[rules]]\nprovider = 'acme'\nphrase = 'napping'\nkind = 'network'\n\
         [kinds.network]\nattempts = 3\nbase_delay = '1s'\njitter = 0\nmove_on = false\n[breaker]\nfailures = 3",
    );
    let (provider, began) = (primary([Answer::error(400, "Napping")]), Instant::now());
    assert_eq!(
        chat(&stack, &provider).await.unwrap_err().rule(),
        Some("config.1")
    );
    assert_eq!(
        (
            arrivals(&provider, "a", began),
            stack.circuits().status(&target("a")).trips
        ),
        (vec![0, 1_000, 3_000], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn limits_budgets_and_prices_take_effect() {
    let stack = configured(
        "[limits.'acme/a']\nrequests_per_minute = 500\ntokens_per_minute = 200_000\n\
         [budgets.day]\nmoney = 2.5\nevery = '1d'\n[prices.'acme/*']\ninput = 100\noutput = 200",
    );
    chat(&stack, &primary([ok()])).await.unwrap();
    let left = stack.balances().status(&target("a"));
    assert_eq!((left.requests, left.tokens), (Some(499.0), Some(199_985.0)));
    assert_eq!(stack.accounts().unwrap().spent("day").await, Some(0.002));
}

#[tokio::test(start_paused = true)]
async fn pools_detours_and_hedging_take_effect() {
    let stack = configured(
        "[routes.pooled]\ntargets = ['keys']\non.context_length = ['acme/vendor/large']\n\
         [pools.keys]\n'acme/a' = 0\n'acme/b' = 1\n[hedge]\nafter = '3s'",
    );
    let provider = primary([Answer::silence()])
        .script("b", [ok(), overflow()])
        .script("vendor/large", [ok()]);
    assert_eq!(served_by(chat(&stack, &provider).await), "b");
    assert_eq!(
        served_by(send(&stack.layer(provider), request_to("pooled", json!({}))).await),
        "vendor/large"
    );
}

#[test]
fn the_reference_in_the_docs_is_a_valid_file() {
    let page = include_str!("../../docs/configuration.md");
    let (_, reference) = page.split_once("## Providers").unwrap();
    let reference = reference.split("```toml\n").skip(1);
    let file: String = reference
        .filter_map(|block| block.split("```").next())
        .filter(|block| !block.contains("[redis]"))
        .collect();
    // Cargo sets this variable for every test.
    let file = regex::Regex::new(r#""\w+_KEY(_2)?""#)
        .unwrap()
        .replace_all(&file, "\"CARGO_PKG_NAME\"");
    assert_eq!(
        file.parse::<Config>().unwrap().routes(),
        ["*", "batch", "chat"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_presets_name_with_a_base_url_keeps_its_format() {
    for (name, path, key_header) in [
        ("anthropic", "/v1/messages", "x-api-key"),
        ("azure", "/v1/chat/completions", "api-key"),
    ] {
        let file = format!(
            "routes.chat.targets = ['{name}/a']\n[providers.{name}]\nbase_url = 'http://own/v1'\napi_key_env = 'CARGO_PKG_NAME'"
        );
        let provider = primary([status(400)]);
        chat(&file.parse::<Config>().unwrap().stack(), &provider)
            .await
            .unwrap_err();
        let sent = provider.received("a").remove(0).request;
        assert!(sent.uri().path() == path && sent.headers().contains_key(key_header));
    }
}

const TWO_TARGETS: &str = "[providers.one]\nbase_url = 'http://one/v1'\n[providers.two]\nbase_url = 'http://two/v1'\n[routes.chat]\ntargets = ['one/a', 'two/b']\n";

#[tokio::test(start_paused = true)]
async fn fixed_words_are_read_however_they_are_spelled() {
    let file = r#"
        providers.one = { api = "OpenAI", base_url = "http://one/v1" }
        routes.chat = { targets = ["one/a"], on.ContentFiltered = ["one/b"] }
        streams.delivery = "Buffered"
        kinds.SERVER_ERROR.breaker = "Set-Aside"
        budgets.all = { tokens = 1e6, per = "Tenant" }
        rules = [{ status = 418, kind = "Content Filtered" }]
    "#;
    let provider = primary([Answer::partial_stream(["lost"]).then_reset(), status(418)]);
    assert_eq!(
        served_by(
            send(
                &file.parse::<Config>().unwrap().stack().layer(provider),
                request_to("chat", json!({}))
            )
            .await
        ),
        "b"
    );
    let error = file
        .replace("OpenAI", "OpenAPI")
        .parse::<Config>()
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("line 2") && error.contains("`openai`"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_route_in_the_file_can_declare_its_own_targets_equivalent() {
    let config: Config = format!("{TWO_TARGETS}equivalent = ['one/a', 'two/b']")
        .parse()
        .unwrap();
    let request = ModelRequest::json("/embeddings", &json!({"model": "chat"})).unwrap();
    assert_eq!(
        served_by(
            send(
                &config
                    .stack()
                    .layer(primary([status(401)]).script("b", [vectors()])),
                request
            )
            .await
        ),
        "b"
    );
    let error = format!("{TWO_TARGETS}equivalent = ['one/a', 'two/c']")
        .parse::<Config>()
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "line 7: routes.chat.equivalent: `two/c` is not in this route"
    );
}

#[tokio::test(start_paused = true)]
async fn a_route_sets_its_pools_order_and_whether_it_races() {
    let pool = "[pools.both]\n\"acme/a\" = 99\n\"acme/b\" = 1\n[routes.cheap]\ntargets = [\"both\"]\norder = \"Cheapest\"\n";
    let price =
        |model, price| format!("[prices.\"acme/{model}\"]\ninput = {price}\noutput = {price}\n");
    let unpriced = format!("{MINIMAL}{pool}{}", price("a", 2))
        .parse::<Config>()
        .unwrap_err();
    assert!(
        unpriced.to_string().contains(
            "line 9: routes.cheap.targets: its order is `cheapest`, so add [prices.\"acme/b\"]"
        ),
        "{unpriced}"
    );
    let client =
        configured(&format!("{pool}{}{}", price("a", 2), price("b", 1))).layer(primary([ok()]));
    assert_eq!(
        served_by(send(&client, request_to("cheap", json!({}))).await),
        "b"
    );

    for (setting, is_served) in [("", true), ("race = false", false)] {
        let client = configured(setting).layer(primary([Answer::silence()]));
        let outcome = send(&client, request_to("chat", json!({})).with_timeout(secs(8))).await;
        assert_eq!(outcome.is_ok(), is_served);
    }
}

#[tokio::test(start_paused = true)]
async fn a_self_hosted_server_keeps_its_repairs_at_any_url_and_a_vendors_name_does_not() {
    for (name, asked, sent) in [
        ("ollama", "max_completion_tokens", "max_tokens"),
        ("openai", "max_tokens", "max_tokens"),
    ] {
        let file = format!(
            "routes.chat.targets = ['{name}/a']\nproviders.{name}.base_url = 'http://own/v1'"
        );
        let provider = primary([ok()]);
        let client = file
            .parse::<Config>()
            .unwrap()
            .stack()
            .layer(provider.clone());
        let body = json!({"model": "chat", asked: 9});
        let request = ModelRequest::json("/chat/completions", &body).unwrap();
        send(&client, request).await.unwrap();
        assert_eq!(sent_json(&provider, "a")[sent], 9, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn prices_count_spend_with_no_budget() {
    let file = format!("{MINIMAL}[prices.'acme/*']\ninput = 1e6\noutput = 2e6\n");
    let stack = file.parse::<Config>().unwrap().stack();
    chat(&stack, &primary([using(10, 5)])).await.unwrap();
    let health = json!(stack.health().await);
    assert_eq!(health["targets"][0]["spend"]["cost"], 20.0, "{health}");

    let provider = primary([Answer::stream(["Hi"])]);
    let body = json!({"model": "chat", "stream": true});
    let request = ModelRequest::json("/chat/completions", &body).unwrap();
    send(&stack.layer(provider.clone()), request).await.unwrap();
    assert_eq!(
        sent_json(&provider, "a")["stream_options"]["include_usage"],
        true
    );
}
