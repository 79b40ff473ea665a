//! One case or more for each built-in rule, and near misses. The provider's name is never given.

use crate::common::*;

async fn judge(code: u16, body: &str) -> Result<ModelResponse, ModelError> {
    call(&ClassifyLayer::default().layer(primary([Answer::raw(code, body.to_owned())]))).await
}

async fn check(code: u16, body: Value, expected: &str) {
    let found = match judge(code, &body.to_string()).await {
        Ok(_) => "ok".to_owned(),
        Err(error) => format!("{} {}", error.kind(), error.rule().unwrap()),
    };
    assert_eq!(found, expected, "{code} {body}");
}

#[tokio::test]
async fn phrases() {
    #[rustfmt::skip]
    let cases = [
        (400, "Budget has been exceeded for this team.", "budget_exceeded text.budget"),
        (400, "max tokens of 200000 exceeded", "context_length text.context"),
        (400, "Please make sure your payload is below 26214400 bytes", "request_too_large text.too_large"),
        (500, "Value is not callable: null at row 49, column 79", "invalid_request text.template"),
        (500, "Context size has been exceeded.", "overloaded text.full_cache"),
        (403, "Your request did not allow prompt caching.", "invalid_request text.no_caching"),
        (400, "A short history can lead to degraded answers.", "invalid_request status"),
        (400, "The operator named here cannot be overloaded.", "invalid_request status"),
        (400, "Overloaded", "overloaded text.capacity"),
        (400, "Function id 'f': DEGRADED function cannot be invoked", "overloaded text.capacity"),
        (429, "Request too large for this tier.", "request_too_large text.whole_allowance"),
        (429, "Rate limit on tokens per minute: Limit 70, Used 0, Requested ~129.", "request_too_large limit.never_fits"),
        (429, "Rate limit reached on tokens per day.", "quota_exhausted text.long_window"),
        (429, "Trial keys get 1000 calls / month.", "quota_exhausted text.long_window"),
        (429, "Over 3 requests per min. Add a payment method to top up.", "rate_limited text.short_window"),
        (400, "Your credit balance is too low.", "quota_exhausted text.billing"),
        (403, "The team has used all available credits.", "quota_exhausted text.billing"),
        (403, "A valid payment instrument must be provided.", "quota_exhausted text.billing"),
        (400, "Failed to load model big.", "model_unavailable text.model"),
        (400, "The model tried to call unavailable tool x.", "tool_call text.tool_call"),
        (400, "You must be verified to stream this model.", "invalid_request text.feature"),
        (500, "Insufficient account balance", "quota_exhausted text.billing"),
        (429, "账户余额不足", "quota_exhausted text.billing"),
        (429, "You have exhausted your capacity. It will reset after 3h2m.", "quota_exhausted text.billing"),
        (429, "You have exhausted your capacity. It will reset after 3s.", "rate_limited status"),
        (429, "Quota exceeded for metric: free_requests, limit: 0", "quota_exhausted quota.zero"),
        (429, "Too many tokens, please wait before trying again.", "rate_limited text.token_throttle"),
        (400, "max_tokens must be less than the context length.", "invalid_request text.output_cap"),
        (400, "prompt is too long: 300 tokens > 200 maximum", "context_length text.context"),
        (400, "prompt token count of 90 exceeds the limit of 64", "context_length text.context"),
        (400, "Input tokens exceed the configured limit.", "context_length text.context"),
        (500, "The request exceeds the available context size.", "context_length text.context"),
        (400, "The tool's name is too long.", "invalid_request status"),
        (400, "Request body too large", "request_too_large text.too_large"),
        (400, "Output blocked by content filtering policy", "content_filtered text.filter"),
        (403, "Your input was flagged.", "content_filtered text.filter"),
        (500, "error parsing tool call: unexpected end", "tool_call text.tool_call"),
        (400, "API key not valid.", "authentication text.key"),
        (400, "User location is not supported.", "authentication text.key"),
        (403, "Permission 'predict' denied on 'models/x' (or it may not exist).", "authentication text.key"),
        (500, "Loading model", "overloaded text.loading"),
        (500, "image input is not supported", "invalid_request text.feature"),
        (404, "No endpoints found that support tool use.", "invalid_request text.feature"),
        (400, "The model `old` has been decommissioned.", "model_unavailable text.model"),
        (403, "You don't have access to the model.", "model_unavailable text.model"),
        (429, "The engine is overloaded.", "overloaded text.capacity"),
        (400, "A DEGRADED function cannot run.", "overloaded text.capacity"),
        (403, "Rate limit exceeded", "rate_limited text.throttle"),
        (400, "The model has crashed.", "server_error text.crash"),
        (502, "Upstream gave an empty response", "empty_response text.empty"),
        (500, "The upstream request timed out.", "timeout text.timeout"),
        (400, "The field timeout is unknown.", "invalid_request status"),
        (400, "Invalid value 'my credit balance is too low' for role.", "invalid_request status"),
        (400, "Invalid schema for function 'overdue'.", "invalid_request status"),
        (400, "tools.check_rate_limit.parameters is wrong", "invalid_request status"),
        (400, "'max_tokens' must be less than the context length.", "invalid_request text.output_cap"),
        (400, "Relay: {'error': {'message': 'Your credit balance is too low'}}", "quota_exhausted text.billing"),
        (400, "Bad field. See https://example.com/rate-limits", "invalid_request status"),
        (500, "Upstream failed with status code 429", "rate_limited status"),
        (429, "Tokens per min: Limit 0, Requested 19.", "quota_exhausted quota.zero"),
        (429, "Rate limit: 0.5 requests a second.", "rate_limited text.throttle"),
        (429, "Slow down. Try again in 2 hours and 5 minutes.", "quota_exhausted quota.long_wait"),
        (429, "You exceeded your current quota: https://example.com/error-code#token-limit", "rate_limited text.metered"),
        (403, "The token quota is exceeded.", "quota_exhausted text.spent_quota"),
        (429, "The token quota is exceeded.", "rate_limited status"),
        (401, "This plan supports only 8K context.", "context_length text.context"),
        (500, "Jinja Exception: roles are out of order", "invalid_request text.template"),
        (500, "Unsupported param: echo", "invalid_request text.feature"),
        (503, "No available channel for this model", "model_unavailable text.no_route"),
        (200, "messages can not be empty", "invalid_request text.bad_request"),
        (400, "上游服务异常", "server_error text.upstream"),
        (400, "Недостаточно средств на счёте", "quota_exhausted text.billing"),
        (400, "Something went wrong, please try again later.", "server_error text.upstream"),
        (500, "relay.BadRequestError: tools[0] has no name", "invalid_request code.relayed_bad_request"),
        (400, "Upstream request failed: [model_not_found] No.", "model_unavailable code.model"),
        (400, "Upstream request failed: [invalid_request_error] No.", "invalid_request status"),
        (400, "Could not download the file. Upstream status code: 404", "invalid_request status"),
        (400, "The model returned the following errors: `top_p` is deprecated for this model.", "invalid_request status"),
        (400, "Invalid key in logit_bias: abc.", "invalid_request status"),
        (400, "Your organization has web search disabled", "invalid_request status"),
        (400, "Unable to fetch image from URL. Status code: 403", "invalid_request text.feature"),
        (500, "context deadline exceeded", "timeout text.too_slow"),
        (429, "Limit crossed. current rpm: 0, rpm limit: 100", "rate_limited text.short_window"),
        (500, "unsupported operand type(s) for +", "server_error status"),
        (400, "ExceededBudget: the key is past its 30d limit", "budget_exceeded text.budget"),
        (200, "Something broke.", "server_error body.error"),
    ];
    for (code, message, expected) in cases {
        check(code, json!({"error": {"message": message}}), expected).await;
    }
}

#[tokio::test]
async fn codes() {
    #[rustfmt::skip]
    let cases = [
        (402, "in_flight_budget_exhausted", "rate_limited code.credit_reserved"),
        (400, "context_length_exceeded", "context_length code.context"),
        (400, "exceed_context_size_error", "context_length code.context"),
        (400, "budget_exceeded", "budget_exceeded code.budget"),
        (429, "insufficient_quota", "quota_exhausted code.billing"),
        (429, "QUOTA_EXHAUSTED", "quota_exhausted code.billing"),
        (429, "token_quota_exceeded", "rate_limited status"),
        (400, "ResponsibleAIPolicyViolation", "content_filtered code.filter"),
        (400, "tool_use_failed", "tool_call code.tool_call"),
        (400, "model_not_found", "model_unavailable code.model"),
        (400, "API_KEY_INVALID", "authentication code.key"),
        (400, "request_too_large", "request_too_large code.too_large"),
        (429, "ModelNotReadyException", "overloaded code.capacity"),
        (400, "com.example#ThrottlingException", "rate_limited code.throttle"),
        (429, "1113", "quota_exhausted code.vendor_billing"),
        (200, "1027", "content_filtered code.vendor_filter"),
        (200, "1039", "context_length code.vendor_context"),
        (200, "UNAVAILABLE", "overloaded code.unavailable"),
        (500, "DEADLINE_EXCEEDED", "timeout code.timeout"),
        (200, "authentication_error", "authentication code.denied"),
        (200, "not_found_error", "model_unavailable code.missing"),
        (200, "server_error", "server_error code.fault"),
        (200, "invalid_request_error", "invalid_request code.bad_request"),
        (401, "invalid_request_error", "authentication status"),
    ];
    for (status, code, expected) in cases {
        check(
            status,
            json!({"error": {"message": "No.", "code": code}}),
            expected,
        )
        .await;
    }
}

#[tokio::test]
async fn statuses() {
    let kinds = [
        ("authentication", &[401, 403, 451][..]),
        ("quota_exhausted", &[402]),
        ("model_unavailable", &[404, 410]),
        ("timeout", &[408, 504, 524]),
        ("request_too_large", &[413]),
        ("rate_limited", &[429]),
        ("overloaded", &[498, 503, 529]),
        ("server_error", &[409, 424, 500, 502, 520]),
        ("invalid_request", &[400, 405, 422, 501]),
        ("unknown", &[301, 307]),
    ];
    for (kind, codes) in kinds {
        for &code in codes {
            check(code, json!({}), &format!("{kind} status")).await;
        }
    }
}

#[tokio::test]
async fn envelopes() {
    let quota = |id| json!({"error": {"message": "Check billing.", "details": [{"violations": [{"quotaId": id}]}]}});
    let relayed = json!({"error": {"code": "context_length_exceeded"}}).to_string();
    #[rustfmt::skip]
    let cases = [
        (429, quota("RequestsPerDay"), "quota_exhausted quota.daily"),
        (429, json!([quota("TokensPerMinute")]), "rate_limited quota.per_minute"),
        (400, json!({"code": "invalid-argument", "error": "Incorrect API key."}), "authentication text.key"),
        (400, json!({"object": "error", "message": "Invalid model: x"}), "model_unavailable text.model"),
        (500, json!({"detail": "Server is busy"}), "overloaded text.capacity"),
        (502, json!({"error": {"message": "Provider error", "metadata": {"raw": relayed}}}), "context_length code.context"),
        (200, json!({"error": {"code": 429, "message": "No."}}), "rate_limited status"),
        (200, json!({"base_resp": {"status_code": 1002, "status_msg": "No."}}), "rate_limited code.throttle"),
        (200, json!({"error_code": 18, "error_msg": "QPS limit reached"}), "rate_limited text.short_window"),
        (200, json!({"status": "434", "msg": "Invalid apiKey"}), "authentication text.key"),
        (200, json!({"code": 200, "msg": "success", "data": "An answer"}), "ok"),
        (422, json!({"detail": [{"msg": "Field required", "input": "the rate limit is overloaded"}]}), "invalid_request status"),
        (400, json!({"error": {"message": "No.", "failed_generation": "insufficient balance"}}), "invalid_request status"),
    ];
    for (code, body, expected) in cases {
        check(code, body, expected).await;
    }
}

fn choice(message: Value, finish: &str) -> Value {
    json!({"choices": [{"message": message, "finish_reason": finish}]})
}

#[tokio::test]
async fn failures_inside_a_200() {
    let ending = |reason| json!({"candidates": [{"finishReason": reason}]});
    let incomplete = json!({"object": "response", "status": "incomplete", "incomplete_details": {"reason": "content_filter"}});
    let cases = [
        (json!({}), "empty_response body.empty"),
        (json!({"choices": []}), "empty_response answer.empty"),
        (json!({"choices": null}), "empty_response answer.empty"),
        (
            choice(json!({"content": ""}), "stop"),
            "empty_response answer.empty",
        ),
        (
            json!({"promptFeedback": {"blockReason": "OTHER"}}),
            "content_filtered prompt.blocked",
        ),
        (
            choice(json!({"content": "Half"}), "content_filter"),
            "content_filtered finish.filter",
        ),
        (
            choice(json!({"refusal": "I cannot."}), "stop"),
            "content_filtered finish.filter",
        ),
        (
            json!({"type": "message", "content": [], "stop_reason": "refusal"}),
            "content_filtered finish.filter",
        ),
        (incomplete, "content_filtered finish.filter"),
        (
            ending("MALFORMED_FUNCTION_CALL"),
            "tool_call finish.tool_call",
        ),
        (
            ending("PUP_LIMITED_DISABLED"),
            "authentication finish.account",
        ),
        (
            ending("MISSING_THOUGHT_SIGNATURE"),
            "invalid_request finish.signature",
        ),
        (
            choice(json!({"content": "Half"}), "insufficient_system_resource"),
            "overloaded finish.capacity",
        ),
        (
            choice(json!({"content": "Half"}), "error"),
            "server_error finish.error",
        ),
    ];
    for (body, expected) in cases {
        check(200, body, expected).await;
    }
    for (body, rule) in [
        ("<html>Log in</html>", "body.html"),
        ("{\"choices\": [{\"mess", "body.cut"),
        ("", "body.empty"),
    ] {
        assert_eq!(judge(200, body).await.unwrap_err().rule(), Some(rule));
    }
}

#[tokio::test]
async fn good_answers_that_look_like_failures() {
    let call =
        json!([{"id": "1", "function": {"name": "f", "arguments": "{\"error\": \"rate limit\"}"}}]);
    let cases = [
        choice(
            json!({"content": "Error 429: rate limit exceeded, insufficient_quota"}),
            "stop",
        ),
        choice(json!({"content": ""}), "length"),
        choice(json!({"content": null, "tool_calls": call}), "tool_calls"),
        choice(
            json!({"content": null, "reasoning_content": "Hm."}),
            "length",
        ),
        json!({"choices": [{"message": {"content": "Fine"}, "finish_reason": "stop"}], "error": null}),
        json!({"choices": [{"message": {"content": "Fine"}}], "error": {"message": "", "code": null}}),
        json!({"choices": [{"finish_reason": "content_filter"}, {"index": 1, "message": {"content": "Fine"}}]}),
        json!({"type": "message", "content": [], "stop_reason": "end_turn"}),
        json!({"candidates": [{"content": {"role": "model"}, "finishReason": "MAX_TOKENS"}]}),
        json!({"object": "response", "status": "queued", "output": [], "error": null}),
        json!({"message": {"content": "Fine"}, "done": true}),
        json!({"reply": "A format that nobody has seen"}),
    ];
    for body in cases {
        check(200, body, "ok").await;
    }
}

#[tokio::test]
async fn stated_facts_are_read() {
    let cases = [
        (
            "This model's maximum context length is 4,096 tokens. However, you requested 5000 tokens.",
            4_096,
            5_000,
        ),
        ("prompt is too long: 300 tokens > 200 maximum", 200, 300),
        ("prompt token count of 90 exceeds the limit of 64", 64, 90),
        (
            "The input token count (12) exceeds the maximum number of tokens allowed (10).",
            10,
            12,
        ),
    ];
    for (message, limit, requested) in cases {
        let error = judge(
            400,
            &json!({"error": {"message": message}, "request_id": "r1"}).to_string(),
        )
        .await
        .unwrap_err();
        let Facts {
            token_limit,
            tokens_requested,
            request_id,
            ..
        } = error.facts().clone();
        assert_eq!(
            (token_limit, tokens_requested, request_id),
            (Some(limit), Some(requested), Some("r1".into()))
        );
    }
    let waits = [
        ("Try again in 1m30.5s.", Some(90_500)),
        ("Retry in 20ms", Some(20)),
        ("Please wait 2 minutes and 3 seconds.", Some(123_000)),
        ("It resets in ~8s.", Some(8_000)),
        ("请 30 秒后重试", Some(30_000)),
        ("Повторите через 5 секунд", Some(5_000)),
        ("Limit: 5 seconds of audio", None),
    ];
    for (message, wait) in waits {
        let error = judge(429, &json!({"error": message}).to_string())
            .await
            .unwrap_err();
        assert_eq!(error.retry_after(), wait.map(ms), "{message}");
    }
}

#[tokio::test]
async fn waits_and_limits_of_zero_are_read_from_fields_and_headers() {
    let dated = |answer: Answer| answer.header("date", "Mon, 02 Mar 2026 10:00:00 GMT");
    let with = |fields: Value| dated(Answer::raw(429, json!({"error": fields}).to_string()));
    let spent = |name: &str, reset: &str| {
        dated(status(429))
            .header(&name.replace('*', "remaining"), 0)
            .header(&name.replace('*', "reset"), reset)
    };
    let cases = [
        (
            with(json!({"reset_seconds": 51, "retry_after": "2030-01-01T00:00:00Z"})),
            Kind::RateLimited,
            Some(51),
        ),
        (
            with(json!({"resets_at": "2026-03-02T15:00:00Z"})),
            Kind::QuotaExhausted,
            Some(18_000),
        ),
        (
            with(json!({"message": "It resets at 2026-03-02 10:01 UTC."})),
            Kind::RateLimited,
            Some(60),
        ),
        (
            spent("anthropic-ratelimit-tokens-*", "2026-03-02T10:00:07Z"),
            Kind::RateLimited,
            Some(7),
        ),
        (spent("ratelimit-*", "9"), Kind::RateLimited, Some(9)),
        (
            status(429).header("ratelimit", "\"api\";r=0;t=30"),
            Kind::RateLimited,
            Some(30),
        ),
        (
            status(429)
                .header("x-ratelimit-remaining-tokens", 5)
                .header("x-ratelimit-reset-tokens", "9s"),
            Kind::RateLimited,
            None,
        ),
        (
            status(429).header("x-ratelimit-limit-req-minute", 0),
            Kind::QuotaExhausted,
            None,
        ),
    ];
    for (answer, kind, wait) in cases {
        let error = call(&ClassifyLayer::default().layer(primary([answer])))
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.retry_after()),
            (kind, wait.map(secs)),
            "{:?}",
            error.response()
        );
    }
}

#[tokio::test]
async fn an_interrupted_answer_is_a_break() {
    let choice = json!({"message": {"content": "Half of"}, "finish_reason": "server_interrupted"});
    check(
        200,
        json!({"choices": [choice]}),
        "server_error finish.error",
    )
    .await;
}
