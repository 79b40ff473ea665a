//! Errors' codes and answers' finish reasons, each beside a provider that sends it.
//!
//! Write a code as the provider does. Case and separators are ignored.

use super::rule::Rule;
use super::rule::Statuses::{All, Only};
use crate::types::kind::Kind;

/// The statuses that relays and sloppy servers give to any error.
const VAGUE: &[u16] = &[200, 400, 403, 500, 502];

/// Codes that settle the matter.
#[rustfmt::skip]
pub(crate) const DECISIVE: &[Rule] = &[
    Rule { name: "code.credit_reserved", kind: Kind::RateLimited, statuses: All, any_of: &[
        "in_flight_budget_exhausted",                       // OpenRouter
    ] },
    Rule { name: "code.context", kind: Kind::ContextLength, statuses: All, any_of: &[
        "context_length_exceeded",                          // OpenAI
        "exceed_context_size_error",                        // llama.cpp
        "too_many_prompt_tokens",                           // Perplexity
        "context_exceeded",
        "context_window_exceeded",
        "ContextWindowExceededError",                       // LiteLLM
        "model_max_prompt_tokens_exceeded",                 // Copilot
        "prompt_too_long",
    ] },
    Rule { name: "code.budget", kind: Kind::BudgetExceeded, statuses: All, any_of: &[
        "budget_exceeded",                                  // LiteLLM
        "BudgetExceededError",                              // LiteLLM
    ] },
    Rule { name: "code.billing", kind: Kind::QuotaExhausted, statuses: All, any_of: &[
        "insufficient_quota",                               // OpenAI
        "credit_balance_exhausted",                         // OpenAI
        "organization_spend_limit_exceeded",                // OpenAI
        "project_spend_limit_exceeded",                     // OpenAI
        "api_key_spend_limit_exceeded",                     // OpenAI
        "organization_usage_limit_exceeded",                // OpenAI
        "billing_not_active",                               // OpenAI
        "billing_hard_limit_reached",                       // OpenAI
        "usage_limit_reached",                              // OpenAI
        "usage_not_included",                               // OpenAI
        "billing_error",                                    // Anthropic
        "enforced_spend_limit_reached",                     // Anthropic
        "BILLING_DISABLED",                                 // Gemini
        "QUOTA_EXHAUSTED",                                  // Gemini
        "blocked_api_access",                               // Groq
        "payment_required",                                 // OpenRouter
        "exceeded_current_quota_error",                     // Moonshot
        "Arrearage",                                        // Alibaba
        "FreeTierOnly",                                     // Alibaba
        "AccountOverdueError",                              // Volcengine
        "AccountQuotaExceeded",                             // Volcengine
        "SetLimitExceeded",                                 // Volcengine
        "token_quota_reached",                              // watsonx
        "insufficient_user_quota",                          // One API, New API
        "pre_consume_token_quota_failed",                   // One API, New API
        "insufficient_balance",
        "insufficient_balance_error",
        "insufficient_credits",
        "insufficient_funds",
        "CreditsError",                                     // OpenCode
        "FreeUsageLimitError",                              // OpenCode
        "NOT_ENOUGH_BALANCE",                               // Novita
    ] },
    Rule { name: "code.filter", kind: Kind::ContentFiltered, statuses: All, any_of: &[
        "content_filter",                                   // Azure, Moonshot
        "ResponsibleAIPolicyViolation",                     // Azure
        "content_filtered",
        "content_policy_violation",                         // OpenAI, OpenRouter
        "image_content_policy_violation",                   // OpenAI
        "moderation_blocked",                               // OpenAI
        "bio_policy",                                       // OpenAI
        "cyber_policy",                                     // OpenAI
        "misalignment_policy_violation",                    // OpenAI
        "ContentPolicyViolationError",                      // LiteLLM
        "data_inspection_failed",                           // Alibaba
        "SensitiveContentDetected",                         // Volcengine
        "sensitive_words_detected",                         // New API
        "prompt_blocked",                                   // New API
        "refusal",                                          // OpenRouter
    ] },
    Rule { name: "code.tool_call", kind: Kind::ToolCall, statuses: All, any_of: &[
        "tool_use_failed",                                  // Groq
        "output_parse_failed",                              // Groq
        "json_validate_failed",                             // Groq
        "INVALID_TOOL_GENERATION",                          // Cohere
    ] },
    Rule { name: "code.model", kind: Kind::ModelUnavailable, statuses: All, any_of: &[
        "model_not_found",                                  // OpenAI, Groq
        "model_not_available",                              // Together
        "model_not_supported",                              // Copilot
        "model_decommissioned",                             // Groq
        "model_terms_required",                             // Groq
        "model_deprecated",
        "model_terminated",
        "ModelNotOpen",                                     // Volcengine
        "invalid_model",                                    // Mistral, Perplexity
        "unknown_model",                                    // GitHub Models
        "unavailable_model",                                // GitHub Models
        "DeploymentNotFound",                               // Azure
    ] },
    Rule { name: "code.key", kind: Kind::Authentication, statuses: All, any_of: &[
        "invalid_api_key",                                  // OpenAI
        "account_deactivated",                              // OpenAI
        "unsupported_country_region_territory",             // OpenAI
        "wrong_api_key",                                    // Cerebras
        "API_KEY_INVALID",                                  // Gemini
        "API_KEY_EXPIRED",
        "organization_restricted",                          // Groq
        "UnrecognizedClientException",                      // Bedrock
        "ExpiredTokenException",                            // Bedrock
        "InvalidSignatureException",                        // Bedrock
    ] },
    Rule { name: "code.too_large", kind: Kind::RequestTooLarge, statuses: All, any_of: &[
        "request_too_large",                                // Anthropic
        "tokens_limit_reached",                             // GitHub Models
        "max_tokens_per_request",                           // OpenAI
        "payload_too_large",
    ] },
    Rule { name: "code.capacity", kind: Kind::Overloaded, statuses: All, any_of: &[
        "overloaded_error",                                 // Anthropic
        "server_is_overloaded",                             // OpenAI
        "engine_overloaded",
        "engine_overloaded_error",                          // Moonshot
        "provider_overloaded",                              // OpenRouter
        "ServerOverloaded",                                 // Volcengine
        "ModelNotReadyException",                           // Bedrock
        "service_tier_capacity_exceeded",                   // Mistral
        "capacity_exceeded",                                // Groq
        "MODEL_CAPACITY_EXHAUSTED",                         // Gemini
        "NoCapacity",                                       // Azure
        "queue_exceeded",                                   // Cerebras
    ] },
];

/// Codes that say little more than a status, for failures whose status is missing or wrong.
#[rustfmt::skip]
pub(crate) const GENERAL: &[Rule] = &[
    Rule { name: "code.vendor_billing", kind: Kind::QuotaExhausted, statuses: Only(&[200, 400, 429, 500]), any_of: &[
        "1008",                                             // MiniMax
        "2056",                                             // MiniMax
        "1113",                                             // Zhipu
        "1304",                                             // Zhipu
        "1308",                                             // Zhipu
        "1309",                                             // Zhipu
        "1310",                                             // Zhipu
    ] },
    Rule { name: "code.vendor_filter", kind: Kind::ContentFiltered, statuses: Only(VAGUE), any_of: &[
        "1026",                                             // MiniMax
        "1027",                                             // MiniMax
        "1301",                                             // Zhipu
    ] },
    Rule { name: "code.vendor_context", kind: Kind::ContextLength, statuses: Only(VAGUE), any_of: &[
        "1039",                                             // MiniMax
        "1261",                                             // Zhipu
    ] },
    Rule { name: "code.throttle", kind: Kind::RateLimited, statuses: Only(VAGUE), any_of: &[
        "rate_limit_exceeded",                              // OpenAI
        "slow_down",                                        // OpenAI
        "rate_limit_error",                                 // Anthropic
        "rate_limited",                                     // Mistral
        "RateLimitReached",                                 // Azure
        "rate_limit_reached_error",                         // Moonshot
        "ThrottlingException",                              // Bedrock
        "ServiceQuotaExceededException",                    // Bedrock
        "Throttling",                                       // Alibaba
        "RateQuota",                                        // Alibaba
        "AllocationQuota",                                  // Alibaba
        "TooManyRequests",                                  // Volcengine
        "too_many_requests_error",                          // Cerebras
        "token_quota_exceeded",                             // Cerebras
        "request_quota_exceeded",                           // Cerebras
        "RESOURCE_EXHAUSTED",                               // Gemini
        "dynamic_request_limited",                          // Together
        "dynamic_token_limited",                            // Together
        "1002",                                             // MiniMax
        "1302",                                             // Zhipu
    ] },
    Rule { name: "code.unavailable", kind: Kind::Overloaded, statuses: Only(VAGUE), any_of: &[
        "UNAVAILABLE",                                      // Gemini
        "unavailable_error",                                // llama.cpp
        "service_unavailable",
        "service_unavailable_error",                        // OpenAI
        "ServiceUnavailableException",                      // Bedrock
    ] },
    Rule { name: "code.timeout", kind: Kind::Timeout, statuses: Only(VAGUE), any_of: &[
        "timeout",                                          // OpenRouter, Azure
        "timeout_error",                                    // Anthropic
        "DEADLINE_EXCEEDED",                                // Gemini
        "ModelTimeoutException",                            // Bedrock
        "RequestTimeOut",                                   // Alibaba
        "gateway_timeout",
    ] },
    Rule { name: "code.denied", kind: Kind::Authentication, statuses: Only(VAGUE), any_of: &[
        "authentication_error",                             // Anthropic
        "permission_error",                                 // Anthropic
        "authentication",                                   // OpenRouter
        "UNAUTHENTICATED",                                  // Gemini
        "PERMISSION_DENIED",                                // Gemini
        "unauthorized",
        "AccessDeniedException",                            // Bedrock
        "1004",                                             // MiniMax
        "2049",                                             // MiniMax
    ] },
    Rule { name: "code.missing", kind: Kind::ModelUnavailable, statuses: Only(VAGUE), any_of: &[
        "NOT_FOUND",                                        // Gemini
        "not_found_error",                                  // Anthropic
        "ResourceNotFoundException",                        // Bedrock
    ] },
    Rule { name: "code.relayed_bad_request", kind: Kind::InvalidRequest, statuses: Only(&[200, 500, 502]), any_of: &[
        "INVALID_ARGUMENT",                                 // Gemini
        "BadRequestError",                                  // vLLM, LiteLLM
        "UnsupportedParamsError",                           // LiteLLM
        "ValidationException",                              // Bedrock
        "not_supported_error",                              // llama.cpp
        "unsupported_parameter",                            // OpenAI
        "convert_request_failed",                           // New API
        "2013",                                             // MiniMax
        "336001",                                           // Qianfan
        "336003",                                           // Qianfan
    ] },
    // Some servers give one of the next two labels to every error, so any error status says more.
    Rule { name: "code.fault", kind: Kind::ServerError, statuses: Only(&[200]), any_of: &[
        "server_error",                                     // OpenAI
        "internal_server_error",                            // Mistral
        "internal_error",
        "INTERNAL",                                         // Gemini
        "InternalServerException",                          // Bedrock
        "ModelErrorException",                              // Bedrock
        "ModelStreamErrorException",                        // Bedrock
        "provider_unavailable",                             // OpenRouter
    ] },
    Rule { name: "code.bad_request", kind: Kind::InvalidRequest, statuses: Only(&[200]), any_of: &[
        "invalid_request_error",                            // OpenAI, Anthropic
        "invalid_request",                                  // OpenRouter
        "invalid_prompt",                                   // OpenAI
        "string_too_long",                                  // OpenRouter
        "max_tokens_exceeded",                              // OpenRouter
    ] },
];

/// Finish reasons that make a 200 a failure. Each matches any lower-case reason that contains it.
#[rustfmt::skip]
pub(crate) const FINISH_REASONS: &[Rule] = &[
    Rule { name: "finish.tool_call", kind: Kind::ToolCall, statuses: All, any_of: &[
        "malformed_function",                               // Gemini
        "unexpected_tool_call",                             // Gemini
        "too_many_tool_calls",                              // Gemini
        "malformed_tool",                                   // Bedrock
        "malformed_model",                                  // Bedrock
        "schema_enforcement_failed",                        // Anthropic
    ] },
    Rule { name: "finish.filter", kind: Kind::ContentFiltered, statuses: All, any_of: &[
        "content_filter",                                   // OpenAI, Bedrock
        "refusal",                                          // Anthropic
        "safety",                                           // Gemini
        "recitation",                                       // Gemini
        "language",                                         // Gemini
        "blocklist",                                        // Gemini
        "prohibited",                                       // Gemini
        "spii",                                             // Gemini
        "model_armor",                                      // Gemini
        "escalation",                                       // Gemini
        "guardrail",                                        // Bedrock
        "sensitive",                                        // Zhipu
        "toxic",                                            // Cohere
    ] },
    Rule { name: "finish.account", kind: Kind::Authentication, statuses: All, any_of: &[
        "pup_limited",                                      // Gemini
    ] },
    Rule { name: "finish.signature", kind: Kind::InvalidRequest, statuses: All, any_of: &[
        "missing_thought_signature",                        // Gemini
    ] },
    Rule { name: "finish.capacity", kind: Kind::Overloaded, statuses: All, any_of: &[
        "insufficient_system_resource",                     // DeepSeek
    ] },
    Rule { name: "finish.error", kind: Kind::ServerError, statuses: All, any_of: &[
        "error",                                            // OpenRouter, Mistral, Cohere
        "abort",                                            // vLLM, DeepSeek
        "interrupt",                                        // SGLang
        "malformed_response",                               // Gemini
    ] },
];
