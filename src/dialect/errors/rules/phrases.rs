//! Phrases in errors' messages, each beside a provider that says it. One with no name beside it is
//! another wording or a translation of its neighbours.
//!
//! Write a phrase in lower case, without quotation marks, and with a space for each hyphen. It
//! matches whole words. A `*` stands for the rest of a word, or for a few words of the same clause.

use super::rule::Rule;
use super::rule::Statuses::{All, Except, Only};
use crate::types::kind::Kind;

/// Phrases that outweigh the codes beside them. They are looked for in links too.
#[rustfmt::skip]
pub(crate) const OVERRIDING: &[Rule] = &[
    Rule { name: "text.metered", kind: Kind::RateLimited, statuses: Only(&[429]), any_of: &[
        "error code#token limit",                           // Alibaba: a limit per minute, with OpenAI's billing code
        "allocated quota exceeded, please increase",        // Alibaba: the same
    ] },
    Rule { name: "text.no_caching", kind: Kind::InvalidRequest, statuses: Only(&[403]), any_of: &[
        "prompt caching",                                    // Bedrock: a model that takes no cache points
    ] },
];

/// Phrases that decide where no code has.
#[rustfmt::skip]
pub(crate) const PHRASES: &[Rule] = &[
    Rule { name: "text.budget", kind: Kind::BudgetExceeded, statuses: All, any_of: &[
        "budget *exceeded",                                 // LiteLLM
        "exceeded *budget",                                 // LiteLLM
        "over *budget",                                     // LiteLLM
        "exceededbudget",                                   // LiteLLM
        "crossed spend",                                    // LiteLLM
    ] },
    Rule { name: "text.whole_allowance", kind: Kind::RequestTooLarge, statuses: All, any_of: &[
        "request too large for",                            // OpenAI, Groq
    ] },
    Rule { name: "text.long_window", kind: Kind::QuotaExhausted, statuses: All, any_of: &[
        "per day",                                          // OpenAI, Groq, OpenRouter
        "per week",
        "per month",
        "/ day",
        "/day",
        "/ month",                                          // Cohere
        "/month",
        "tpd",                                              // Moonshot
        "rpd",                                              // OpenAI
        "per 86400s",                                       // GitHub Models
        "userbymodelbyday",                                 // GitHub Models
        "daily *limit*",                                    // Anthropic, Qianfan
        "daily *quota",
        "daily *cap",
        "daily *allocation",                                // Cloudflare
        "daily *allowance",
        "weekly *limit*",                                   // Copilot
        "weekly *quota",
        "monthly *limit*",                                  // Fireworks, xAI
        "monthly *quota",
        "monthly *cap",
        "monthly *credits",                                 // Hugging Face
        "monthly *allowance",
        "hour allocated quota",                             // Alibaba
        "hour usage quota",                                 // Volcengine
        "usage window",
        "for today",
        "today's *quota",
        "today's *limit",
        "try again tomorrow",
        "小时*上限",                                        // Zhipu
        "小时*限额",
        "每日*上限",
        "每日*限",
        "今日*上限",
        "今日*限额",
        "当日*上限",
        "每周*上限",
        "每月*上限",
        "本月*上限",
    ] },
    Rule { name: "text.short_window", kind: Kind::RateLimited, statuses: All, any_of: &[
        "per min",                                          // OpenAI
        "per minute",                                       // Anthropic, Cerebras, Together
        "per sec",
        "per second",
        "per 60s",                                          // GitHub Models
        "userconcurrentrequests",                           // GitHub Models
        "/ min",                                            // OpenAI
        "/min",
        "tpm",                                              // OpenAI, Moonshot
        "rpm",                                              // Moonshot
        "rps",
        "qps",                                              // Qianfan
        "qpm",
        "too many concurrent",                              // GitHub Models
        "concurren* limit*",
        "max* concurren*",
        "high concurrency",                                 // Zhipu
        "parallel request* limit",                          // LiteLLM
        "并发",                                             // Zhipu
        "频率",                                             // Zhipu
        "频繁",
        "分钟内最多",                                       // New API
        "每分钟",
    ] },
    Rule { name: "text.billing", kind: Kind::QuotaExhausted, statuses: All, any_of: &[
        "insufficient *balance",                            // DeepSeek, Moonshot, Zhipu
        "insufficient *credit*",                            // OpenRouter
        "insufficient *funds",
        "insufficient *quota",
        "credit balance",                                   // Anthropic
        "account balance",
        "balance *too low",
        "balance *insufficient",
        "balance *not enough",
        "balance *exhausted",
        "balance *depleted",
        "not enough *balance",
        "not enough *credit*",
        "negative balance",
        "positive balance",                                 // DeepInfra
        "out of *credits",                                  // xAI
        "out of *usage",                                    // Anthropic
        "out of *quota",
        "no payment method",
        "valid payment instrument",                         // Bedrock
        "valid payment method",
        "valid credit card",                                // Vercel
        "have a free *tier",                                // Gemini
        "more credits",                                     // OpenRouter
        "any credits",                                      // xAI
        "no credits left",
        "no credits remaining",
        "has no credits",
        "have no credits",
        "available credits",                                // xAI
        "purchase credits",
        "add credits",                                      // xAI
        "included credits",                                 // Hugging Face
        "credit* depleted",                                 // Gemini
        "credit* exhausted",
        "credit* used up",
        "credit limit",                                     // Together
        "spend limit*",
        "spend cap",
        "spend alert",                                      // Groq
        "spending limit*",                                  // Fireworks, xAI
        "spending cap",                                     // Gemini
        "usage limit*",                                     // Anthropic, Moonshot, OpenAI
        "inference limit",                                  // Volcengine
        "key limit exceeded",                               // OpenRouter
        "exceeded your current *quota",                     // OpenAI, Gemini
        "exhausted *capacity",                              // Gemini
        "exhausted *quota",
        "quota *not enough",                                // One API
        "quota *used up",
        "quota *has been exhausted",
        "subscription quota",
        "free *quota *exceeded",                            // Alibaba
        "free tier *exhausted",                             // Alibaba
        "from quota was rejected",                          // watsonx
        "used up your",                                     // Cloudflare
        "extra usage",                                      // Anthropic, Moonshot
        "dunning",                                          // Vertex
        "billing hard limit",                               // OpenAI
        "billing is not",
        "billing not active",
        "billing account",
        "billing cycle",                                    // Moonshot
        "billing to be enabled",                            // Vertex
        "enable billing",                                   // Gemini
        "payment required",
        "payment is required",
        "past invoices",                                    // Fireworks
        "overdue",                                          // Volcengine
        "arrears",
        "in good standing",                                 // Alibaba
        "recharge",                                         // Moonshot, Zhipu
        "top up",
        "subscription *expired",
        "plan *expired",
        "package *expired",                                 // Zhipu
        "trial *expired",
        "trial *ended",
        "欠费",                                             // Zhipu
        "余额",                                             // Zhipu, New API
        "餘額",
        "充值",                                             // Zhipu
        "使用上限",                                         // Zhipu
        "额度",                                             // One API, New API
        "配额*不足",
        "配额*用尽",
        "积分不足",
        "套餐",                                             // Zhipu
        "残高",
        "잔액",
        "크레딧",
        "недостаточно средств",
        "недостаточно *баланс",
        "пополните",
        "saldo insuficiente",
        "créditos insuficientes",
        "solde insuffisant",
        "guthaben",
    ] },
    // With a 429 these words are as often a throttle's.
    Rule { name: "text.spent_quota", kind: Kind::QuotaExhausted, statuses: Only(&[200, 400, 401, 402, 403]), any_of: &[
        "quota *exceeded",                                  // Azure API Management
        "quota *exhausted",
        "quota *reached",
        "exceeded *quota",
    ] },
    // Throttles in the words of an overflow.
    Rule { name: "text.token_throttle", kind: Kind::RateLimited, statuses: All, any_of: &[
        "too many tokens, please wait",                     // Bedrock
        "token rate limit",                                 // Azure
        "token limit is exceeded. try again",               // Azure API Management
    ] },
    // The output cap alone is at fault, so a shorter conversation would not help.
    Rule { name: "text.output_cap", kind: Kind::InvalidRequest, statuses: Except(&[402, 429]), any_of: &[
        "max_tokens is too large: *. this model supports",  // OpenAI
        "max_completion_tokens is too large: *. this model", // OpenAI
        "maximum allowed number of output tokens",          // Anthropic
        "max_tokens must be greater",                       // Anthropic
        "max_tokens must be less",                          // Groq
        "max_tokens must be at least",                      // vLLM
        "max_completion_tokens must be less",               // Groq
        "maximum tokens you requested exceeds",             // Bedrock
        "range of max_tokens",                              // Alibaba
        "invalid max_tokens",                               // DeepSeek
    ] },
    // The cache that all slots share is full. A prompt that is too long by itself gets a 400.
    Rule { name: "text.full_cache", kind: Kind::Overloaded, statuses: Only(&[200, 500, 503]), any_of: &[
        "context size has been exceeded",                    // llama.cpp
        "kv cache is full",
    ] },
    // Timeouts in the words of an overflow.
    Rule { name: "text.too_slow", kind: Kind::Timeout, statuses: All, any_of: &[
        "context deadline exceeded",                        // any server in Go
        "took too long",
    ] },
    Rule { name: "text.context", kind: Kind::ContextLength, statuses: Except(&[402, 429]), any_of: &[
        "prompt *too long",                                 // Anthropic
        "input *too long",                                  // Bedrock
        "conversation *too long",
        "message* too long",                                // Perplexity
        "text *too long",
        "query *too long",
        "context *too long",
        "maximum context",                                  // OpenAI, vLLM
        "maximum *prompt length",                           // xAI
        "maximum *input length",                            // OpenRouter
        "maximum *sequence length",
        "maximum *model length",                            // vLLM
        "exceed* context",                                  // OpenAI, llama.cpp
        "exceed* token limit",                              // Moonshot
        "exceed* max* length",                              // Bedrock, Zhipu
        "exceed* max* tokens",                              // Gemini
        "max* tokens of * exceeded",
        "context *exceed*",                                 // llama.cpp, MiniMax
        "context *overflow*",
        "context *is full",
        "greater than *context",                            // LM Studio
        "longer than *context",                             // SGLang
        "larger than *context",
        "longer than *max* length",                         // vLLM
        "context length of only",                           // LM Studio
        "supports only * context",                          // Moonshot
        "input token count",                                // Gemini
        "prompt token count",                               // Copilot
        "input tokens *exceed*",                            // OpenAI, Bedrock
        "prompt tokens *exceed*",
        "input length *exceed*",                            // Ollama
        "prompt length *exceed*",
        "too many total text bytes",                        // Bedrock
        "range of input length",                            // Alibaba
        "too many *tokens",                                 // Cohere
        "tokens * must be <=",                              // Text Generation Inference
        "must have less than * tokens",                     // Text Generation Inference
        "too large for model",                              // Mistral
        "reduce the length of",                             // OpenAI, Groq
        "max_model_len",                                    // vLLM
        "max_seq_len",                                      // SiliconFlow
        "max_prompt_tokens",
        "n_ctx",                                            // llama.cpp
        "超长",                                             // Zhipu
        "上下文*超",
        "上下文*过长",
        "输入*过长",
        "超*上下文",
        "超*最大长度",
    ] },
    Rule { name: "text.too_large", kind: Kind::RequestTooLarge, statuses: All, any_of: &[
        "request *too large",                               // GitHub Models
        "request *too big",
        "payload *too large",
        "body *too large",
        "entity too large",                                 // nginx
        "too large to process",                             // llama.cpp
        "payload size exceeds",                             // Gemini
        "payload *below * bytes",
        "payload *under * bytes",
        "payload *less than * bytes",
        "request size exceeds",
        "body size exceeds",
        "exceeds the maximum size",                         // Anthropic
        "exceeds the maximum *request size",
        "exceeded limit on max bytes",                      // Alibaba
        "too many inputs",                                  // Mistral
        "请求体过大",
    ] },
    Rule { name: "text.filter", kind: Kind::ContentFiltered, statuses: All, any_of: &[
        "content management",                               // Azure
        "content filter*",                                  // Anthropic
        "content moderation",
        "content safety",
        "content policy",                                   // OpenAI
        "was flagged",                                      // OpenAI, OpenRouter
        "been flagged",
        "is flagged",
        "flagged as",
        "flagged for",
        "flagged by",
        "safety system",                                    // OpenAI
        "safety filter*",
        "safety polic*",
        "safety reasons",
        "safety check*",                                    // xAI
        "requires moderation",                              // OpenRouter
        "violat* polic*",                                   // OpenAI
        "violat* guidelines",                               // xAI
        "inappropriate content",                            // Alibaba
        "sensitive content",                                // Zhipu
        "sensitive information",                            // Volcengine
        "sensitive word*",
        "unsafe content",
        "prohibited content*",                              // Gemini
        "nsfw",                                             // Cloudflare
        "content exists risk",                              // DeepSeek
        "considered high risk",                             // Moonshot
        "blocked by *guardrail*",
        "guardrail polic*",                                 // LiteLLM
        "new_sensitive",                                    // MiniMax
        "敏感",                                             // Zhipu
        "不安全",                                           // Zhipu
        "违规",
        "涉政",
        "内容审核",
        "不合规",
    ] },
    Rule { name: "text.tool_call", kind: Kind::ToolCall, statuses: All, any_of: &[
        "error parsing *tool call",                         // Ollama
        "failed to parse *tool call",                       // llama.cpp
        "failed to parse *tool_call",
        "failed to parse input at pos",                     // llama.cpp
        "invalid sequence as part of tooluse",              // Bedrock
        "failed to call a function",                        // Groq
        "tried to call *tool",                              // Groq
        "attempted to call *tool",                          // Groq
        "tool call validation failed",                      // Groq
        "tool choice is *, but model",                      // Groq
        "malformed function",
        "malformed_function_call",                          // Gemini
        "malformed tool",
        "invalid tool *generation",                         // Cohere
        "xml syntax error",                                 // Ollama
        "unexpected tokens remaining in message header",    // vLLM
    ] },
    Rule { name: "text.missing_file", kind: Kind::InvalidRequest, statuses: Only(&[400, 403, 404]), any_of: &[
        "no such file object",                              // OpenAI
        "file not found",                                   // Anthropic
        "file *not found",
        "files *not found",                                 // OpenAI
        "file *does not exist",
        "image *not found",
        "document *not found",
        "container *not found",                             // OpenAI
        "vector store *not found",                          // OpenAI
        "previous response *not found",                     // OpenAI
        "cachedcontent not found",                          // Gemini
        "permission to access the file",                    // Gemini
        "fetching image",                                   // OpenRouter
        "while downloading",                                // OpenAI
    ] },
    Rule { name: "text.key", kind: Kind::Authentication, statuses: Except(&[429]), any_of: &[
        "invalid *api key",                                 // OpenAI, Anthropic
        "invalid *api_key",
        "invalid *apikey",
        "invalid *credentials",
        "invalid subscription key",                         // Azure
        "invalid bearer token",                             // Anthropic
        "invalid *access token",                            // Alibaba
        "incorrect api key",                                // OpenAI, xAI
        "wrong api key",                                    // Cerebras
        "bad credentials",                                  // GitHub Models
        "missing *api key",
        "missing *credentials",
        "no api key",
        "api key is required",
        "no auth credentials",                              // OpenRouter
        "expired *api key",
        "api key *not valid",                               // Gemini
        "api key *invalid",                                 // Anthropic, DeepSeek
        "api key *expired",                                 // Gemini
        "api key *missing",
        "api key not found",
        "api key *reported",                                // Gemini
        "api key has been",
        "access token *expired",                            // Qianfan
        "security token",                                   // Bedrock
        "location is not supported",                        // Gemini
        "territory not supported",                          // OpenAI
        "country *not supported",
        "region *not supported",
        "not available in your region",
        "not available in your country",
        "organization has been disabled",                   // Anthropic
        "organization is disabled",
        "organization has been restricted",                 // Groq
        "account has been disabled",
        "account is disabled",
        "account *deactivated",                             // OpenAI
        "account has been restricted",
        "account is restricted",
        "account *banned",
        "operation not allowed",                            // Bedrock
        "permission * denied",                              // Vertex
        "authentication fail*",                             // DeepSeek
        "login fail",                                       // MiniMax
        "无效的令牌",                                       // One API, New API
        "令牌*过期",                                        // One API, Zhipu
        "令牌*无效",
        "密钥*无效",
        "身份验证失败",                                     // Zhipu
        "鉴权失败",
        "封禁",                                             // One API
    ] },
    // In a 400 a key is a field of the request.
    Rule { name: "text.bare_key", kind: Kind::Authentication, statuses: Only(&[200]), any_of: &[
        "invalid key",
    ] },
    Rule { name: "text.loading", kind: Kind::Overloaded, statuses: All, any_of: &[
        "loading model",                                    // llama.cpp
        "model *is loading",
        "model *currently loading",                         // Hugging Face
        "model *still loading",
        "model *warming",
        "model *is not ready",                              // Bedrock
    ] },
    // Local servers answer 500 when a request does not fit the model's chat template.
    Rule { name: "text.template", kind: Kind::InvalidRequest, statuses: Except(&[401, 403, 429]), any_of: &[
        "jinja",                                            // llama.cpp, LM Studio
        "chat template",                                    // vLLM
        "template error",                                   // Text Generation Inference
        "error rendering prompt",                           // LM Studio
        "raise_exception",                                  // llama.cpp
        "at row *, column",                                  // llama.cpp's template engine
        "value is not callable",                             // llama.cpp
        "parser for this template",                         // llama.cpp
        "template: *: executing",                           // Ollama
        "roles must alternate",                             // Mistral's and Gemma's templates
        "system message must be",                           // Qwen's template
        "no user query found",                              // Qwen's template
        "system role not supported",                        // Gemma's template
        "prefill is incompatible",                          // llama.cpp
        "failed to apply prompt replacement",               // vLLM
        "failed to parse messages",                         // llama.cpp
        "failed to parse tools",                            // llama.cpp
        "failed to parse grammar",                          // llama.cpp
        "json schema conversion failed",                    // llama.cpp
    ] },
    Rule { name: "text.feature", kind: Kind::InvalidRequest, statuses: Except(&[401, 403, 429]), any_of: &[
        "input is not supported",                           // llama.cpp
        "tool* not supported",
        "calling is not supported",                         // Groq
        "image* not supported",                             // Cohere
        "audio *not supported",
        "stream* not supported",
        "parameter* not supported",
        "content *not supported",
        "format *not supported",
        "tool* not enabled",
        "unsupported param*",                               // OpenAI, llama.cpp
        "unsupported content",                              // llama.cpp
        "unsupported image",
        "not support *tool*",                               // Ollama
        "not support *image*",                              // LM Studio
        "not support *vision",
        "not support *thinking",                            // Ollama
        "not support *embed*",                              // Ollama
        "not support *chat",
        "not support *generate",                            // Ollama
        "not support *function*",
        "not support *system",
        "not support *stream*",
        "doesn't support *tool*",                           // Bedrock
        "doesn't support *image*",                          // Bedrock
        "doesn't support *system",                          // Bedrock
        "not a multimodal model",                           // vLLM
        "missing data required for image input",            // Ollama
        "requires *flag",                                   // llama.cpp
        "requires *tool call parser",                       // vLLM
        "verified to stream",                               // OpenAI
        "verified to generate",                             // OpenAI
        "not a chat model",                                 // OpenAI
        "not supported in the",                             // OpenAI
        "unexpected endpoint",                              // LM Studio
        "unknown format",                                   // Ollama
        "failed to load image",                             // llama.cpp
        "failed to decode image",
        "cannot identify image",                            // vLLM
        "no endpoints found that",                          // OpenRouter
        "download *timed out",                              // Alibaba
        "download *failed",
        "timeout while downloading",                        // OpenAI
        "error while downloading",                          // OpenAI
        "unable to fetch image",                            // LiteLLM
        "cannot unmarshal *request*",                       // Ollama, New API
        "failed to deserialize the json body",              // DeepSeek
        "json.exception.type_error",                        // llama.cpp
        "json.exception.out_of_range",                      // llama.cpp
        "参数有误",                                         // Zhipu
        "参数错误",
        "参数非法",                                         // Zhipu
    ] },
    // Relays answer 503 for a model that they do not offer.
    Rule { name: "text.no_route", kind: Kind::ModelUnavailable, statuses: Except(&[429]), any_of: &[
        "no available channel*",                            // New API
        "无可用渠道",                                       // One API, New API
        "可用渠道不存在",                                   // New API
        "unknown provider for model",                       // CLIProxyAPI
        "倍率*未配置",                                      // New API
    ] },
    Rule { name: "text.model", kind: Kind::ModelUnavailable, statuses: Except(&[429, 503]), any_of: &[
        "model* not found",                                 // xAI, Ollama, Gemini
        "model* not_found",
        "model* not exist",                                 // OpenAI, DeepSeek
        "model* doesn't exist",
        "model* no longer",
        "model* decommissioned",                            // Groq
        "model* deprecated",                                // OpenAI
        "model* retired",
        "model* end of its life",                           // Bedrock
        "model* is not available",
        "model* is not supported",                          // Copilot
        "model* is not loaded",
        "model* unloaded",                                  // LM Studio
        "model is disabled",
        "invalid model",                                    // Mistral, Perplexity
        "unknown model",                                    // GitHub Models
        "unsupported model",
        "no such model",
        "not a valid model",                                // OpenRouter
        "unable to access *model",                          // Together
        "model identifier is invalid",                      // Bedrock
        "model id is invalid",
        "model name is invalid",
        "access to *model",                                 // OpenAI, Bedrock
        "allowed to access *model",                         // LiteLLM
        "allowed to use *model",
        "not activated the model",                          // Volcengine
        "no endpoints found",                               // OpenRouter
        "no endpoints available",                           // OpenRouter
        "no allowed providers",                             // OpenRouter
        "no model* loaded",                                 // LM Studio
        "on demand throughput",                             // Bedrock
        "use case details",                                 // Bedrock
        "use case form",                                    // Bedrock
        "must be verified",                                 // OpenAI
        "deployment for this resource does not exist",      // Azure
        "requires more system memory",                      // Ollama
        "failed to load model",                             // LM Studio
        "unable to load model",                             // Ollama
        "endpoint is paused",                               // Hugging Face
        "模型不存在",                                       // Zhipu
        "无权*模型",                                        // One API, New API
        "模型*下线",
        "不支持*模型",
    ] },
    Rule { name: "text.capacity", kind: Kind::Overloaded, statuses: Except(&[401, 402]), any_of: &[
        "overloaded",                                       // Anthropic, Gemini
        "high demand",                                      // Azure, Gemini
        "high traffic",                                     // Cerebras
        "high load",                                        // MiniMax
        "heavy load",
        "at capacity",
        "over capacity",                                    // Groq
        "of capacity",
        "no capacity",                                      // Gemini
        "insufficient capacity",
        "capacity *exceeded",                               // Mistral, Cloudflare
        "capacity *exhausted",
        "degraded",                                         // NVIDIA
        "degraded function",                                 // NVIDIA, with a 400
        "server *busy",                                     // Ollama
        "service *busy",
        "system *busy",
        "model *busy",
        "temporarily unavailable",
        "temporarily not available",
        "no healthy upstream",                              // Envoy
        "no healthy deployment*",                           // LiteLLM
        "no available upstream",
        "no available slot*",
        "no available deployment*",
        "no available worker*",                             // SGLang
        "no available account*",
        "no instances available",                           // Chutes
        "no slot",                                          // llama.cpp
        "queue is full",                                    // SGLang
        "maximum pending requests",                         // Ollama
        "worker *request limit",                            // NVIDIA
        "负载",                                             // One API, New API
        "繁忙",
        "拥挤",
        "访问量过大",                                       // Zhipu
        "暂时无法使用",
        "暂时不可用",
        "перегружен",
    ] },
    Rule { name: "text.throttle", kind: Kind::RateLimited, statuses: Except(&[401, 402]), any_of: &[
        "rate limit*",                                      // Anthropic, OpenAI
        "rate_limit*",
        "ratelimit*",
        "too many requests",                                // Moonshot
        "throttl*",
        "resource exhausted",                               // Vertex
        "resource has been exhausted",                      // Gemini
        "slow down",
        "请求过",
        "限流",
        "速率限制",                                         // Zhipu
        "слишком много запросов",
    ] },
    Rule { name: "text.crash", kind: Kind::ServerError, statuses: All, any_of: &[
        "model *crashed",                                   // LM Studio
        "runner *has terminated",                           // Ollama
        "runner *unexpectedly stopped",                     // Ollama
        "engine dead",
        "enginedead*",                                      // vLLM
        "cuda error",
        "cuda out of memory",
    ] },
    Rule { name: "text.empty", kind: Kind::EmptyResponse, statuses: All, any_of: &[
        "no valid response generated",                      // Cohere
        "empty response",
        "no response *generated",
    ] },
    Rule { name: "text.bad_request", kind: Kind::InvalidRequest, statuses: Only(&[200, 500, 502]), any_of: &[
        "can not be empty",                                 // Qianfan
        "cannot be empty",
        "must not be empty",
        "is required",                                      // New API
        "invalid param*",                                   // MiniMax
        "invalidparameter",                                 // Alibaba
        "invalid request",
        "invalid message*",
        "input validation error",                           // Text Generation Inference
        "must be *odd number",                              // Qianfan
        "不能为空",
    ] },
    // In a 400 these words name a parameter, or the download of a link.
    Rule { name: "text.timeout", kind: Kind::Timeout, statuses: Only(&[200, 500, 502, 503]), any_of: &[
        "timed out",
        "timeout",
        "time out",
        "deadline exceeded",
        "deadline expired",                                 // Gemini
        "超时",
    ] },
    // A passing failure that a relay sends as the caller's fault.
    Rule { name: "text.upstream", kind: Kind::ServerError, statuses: Only(&[200, 400, 403, 422]), any_of: &[
        "failed to get response from provider",             // Cloudflare
        "upstream response was not",                        // OpenCode
        "upstream connect*",                                // Envoy
        "upstream *timed out",
        "upstream timeout",
        "internal server error",
        "bad gateway",
        "service unavailable",
        "connection reset",
        "try again later",
        "retry later",
        "上游*异常",
        "请求上游失败",
        "网络错误",                                         // Zhipu
        "请稍后",
        "稍后重试",
        "稍后再试",
        "попробуйте позже",
    ] },
];
