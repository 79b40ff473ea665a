//! What each target is sent of its own: its parameters, and its model's name in a form.

use crate::common::process::Gateway;
use crate::common::*;

fn provider(api: Api) -> Provider {
    Provider::new("acme", "http://acme/v1").unwrap().api(api)
}

async fn sent_to(destination: Destination, fields: Value) -> (Value, Vec<String>) {
    let provider = primary([ok()]);
    let client = StackLayer::new(Route::new([destination])).layer(provider.clone());
    let response = send(&client, request_to("chat", fields)).await.unwrap();
    (sent_json(&provider, "a"), response.changed().to_vec())
}

#[tokio::test(start_paused = true)]
async fn fields_are_set_and_removed_after_any_translation_and_are_listed() {
    let thinking = json!({"type": "adaptive"});
    for api in [Api::OpenAi, Api::Anthropic] {
        let destination = provider(api)
            .model("a")
            .set("thinking", thinking.clone())
            .remove("temperature")
            .remove("seed");
        let (body, changed) = sent_to(
            destination,
            json!({"temperature": 0.5, "max_tokens": 2_000}),
        )
        .await;
        assert_eq!(
            (&body["thinking"], body.get("temperature")),
            (&thinking, None)
        );
        assert_eq!(changed, ["thinking", "temperature"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_keeps_what_the_caller_set_in_it() {
    let destination = provider(Api::Gemini)
        .model("a")
        .set("generationConfig", json!({"topK": 3}));
    let (body, _) = sent_to(destination, json!({"max_tokens": 50})).await;
    assert_eq!(
        body["generationConfig"],
        json!({"maxOutputTokens": 50, "topK": 3})
    );
}

#[tokio::test(start_paused = true)]
async fn a_parameter_that_a_hook_adds_outlasts_translation() {
    let destination = provider(Api::Anthropic).model("a").rewrite(|request| {
        let mut body: Value = serde_json::from_slice(request.payload().body()).unwrap();
        body["thinking"] = json!({"type": "adaptive", "display": "omitted"});
        body["stop"] = json!(["END"]);
        *request.payload_mut().body_mut() = body.to_string().into();
        Ok(())
    });
    let (body, _) = sent_to(destination, json!({})).await;
    assert_eq!(
        body["thinking"],
        json!({"type": "adaptive", "display": "omitted"})
    );
    assert_eq!(body["stop_sequences"], json!(["END"]));
}

const FILE: &str = "providers.acme = { base_url = 'http://acme/v1', api = 'anthropic' }\nroutes.chat.targets = ['acme/a', 'acme/b']\n";

#[tokio::test(start_paused = true)]
async fn the_file_sets_them_for_one_target_and_for_none_of_its_probes() {
    let text = format!(
        "{FILE}[targets.'acme/a']\nset = {{ thinking = {{ type = 'adaptive' }} }}\nremove = ['temperature']"
    );
    let provider = primary([Answer::silence()]);
    let probes = Arc::new(Mutex::new(Vec::new()));
    let seen = probes.clone();
    let spy = provider.clone().map_request(move |request: ModelRequest| {
        seen.lock()
            .unwrap()
            .extend(request.is_probe().then(|| request.payload().body().clone()));
        request
    });
    let client = text.parse::<Config>().unwrap().stack().layer(spy);
    send(&client, request_to("chat", json!({"temperature": 0.5})))
        .await
        .unwrap();

    let fields = |model| {
        ["thinking", "temperature"].map(|key| sent_json(&provider, model).get(key).is_some())
    };
    assert_eq!([fields("a"), fields("b")], [[true, false], [false, true]]);
    let probe = probes.lock().unwrap()[0].clone();
    assert!(!String::from_utf8_lossy(&probe).contains("thinking"));
}

#[test]
fn a_mistake_in_them_is_named() {
    for (section, cause) in [
        (
            "[targets.'acme/typo']\nremove = ['seed']",
            "no route has the target `acme/typo`",
        ),
        (
            "[targets.'acme/a']\nset = { model = 'b' }",
            "`model` is for the route",
        ),
    ] {
        let error = format!("{FILE}{section}")
            .parse::<Config>()
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// The file looks like a field, so that only the form's own structure can tell them apart.
fn form(model: &str) -> String {
    let field = "Content-Disposition: form-data; name=\"model\"\r\n\r\n";
    format!(
        "--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"model\"\r\n\r\n\0\r\n{field}listen\r\n\
         --edge\r\n{field}{model}\r\n--edge--\r\n"
    )
}

#[tokio::test]
async fn a_form_takes_a_route_and_each_target_gets_its_own_models_name() {
    let provider =
        primary([status(401)]).script("backup-model", [Answer::raw(200, r#"{"text": "Hello"}"#)]);
    let server = provider.serve().unwrap();
    let config = format!(
        "providers.acme.base_url = '{}'\nroutes.listen.targets = ['acme/a', 'acme/backup-model']",
        server.url()
    );
    let gateway = Gateway::start(&config, &[]);
    let request = reqwest::Client::new().post(format!("{}/audio/transcriptions", gateway.url));
    let request = request
        .header("content-type", "multipart/form-data; boundary=\"edge\"")
        .body(form("listen"));
    assert_eq!(
        request.send().await.unwrap().text().await.unwrap(),
        r#"{"text": "Hello"}"#
    );
    for model in ["a", "backup-model"] {
        assert_eq!(provider.received(model)[0].request.body(), &form(model));
    }
}
