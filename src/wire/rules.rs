//! The built-in rules. The first row that matches wins, so each table runs from exact to vague.
//!
//! To add a rule, add a row or a word here and a case to `tests/suite/rules.rs`.

use crate::Kind::{self, *};

/// A rule's name, the kind that it gives, and what it matches.
pub(crate) type Row = (&'static str, Kind, &'static str);

/// Codes that settle the matter, in lower case and without separators.
#[rustfmt::skip]
pub(crate) const DECISIVE_CODES: &[Row] = &[
    ("code.credit_reserved", RateLimited, "inflightbudgetexhausted"),
    ("code.context", ContextLength, "contextlengthexceeded exceedcontextsizeerror toomanyprompttokens contextwindowexceeded contextwindowexceedederror modelmaxprompttokensexceeded prompttoolong"),
    ("code.budget", BudgetExceeded, "budgetexceeded budgetexceedederror"),
    ("code.billing", QuotaExhausted, "insufficientquota insufficientuserquota creditbalanceexhausted organizationspendlimitexceeded projectspendlimitexceeded apikeyspendlimitexceeded organizationusagelimitexceeded billingnotactive billinghardlimitreached billingerror billingdisabled enforcedspendlimitreached blockedapiaccess paymentrequired insufficientbalance insufficientbalanceerror insufficientcredits creditserror notenoughbalance exceededcurrentquotaerror arrearage accountoverdueerror usagelimitreached quotaexhausted freetieronly creditlimit"),
    ("code.filter", ContentFiltered, "contentfilter contentfiltered contentpolicyviolation contentpolicyviolationerror responsibleaipolicyviolation datainspectionfailed moderationblocked sensitivecontentdetected refusal biopolicy cyberpolicy misalignmentpolicyviolation imagecontentpolicyviolation"),
    ("code.tool_call", ToolCall, "toolusefailed outputparsefailed jsonvalidatefailed invalidtoolgeneration"),
    ("code.model", ModelUnavailable, "modelnotfound modelnotavailable modelnotsupported modeldecommissioned modeldeprecated modelterminated modeltermsrequired invalidmodel unknownmodel unavailablemodel deploymentnotfound"),
    ("code.key", Authentication, "invalidapikey wrongapikey apikeyinvalid apikeyexpired accountdeactivated organizationrestricted unsupportedcountryregionterritory unrecognizedclientexception expiredtokenexception invalidsignatureexception"),
    ("code.too_large", RequestTooLarge, "requesttoolarge tokenslimitreached maxtokensperrequest payloadtoolarge"),
    ("code.capacity", Overloaded, "overloadederror serverisoverloaded engineoverloaded engineoverloadederror provideroverloaded modelnotreadyexception servicetiercapacityexceeded capacityexceeded nocapacity queueexceeded"),
];

/// Phrases in the message, as regular expressions over lower-case text.
#[rustfmt::skip]
pub(crate) const PHRASES: &[Row] = &[
    ("text.budget", BudgetExceeded, r"budget (has been |was |is )?exceeded|exceeded ?(\w+ )?budget|exceededbudget|over (\w+ )?budget|crossed spend"),
    ("text.whole_allowance", RequestTooLarge, r"request too large for"),
    ("text.long_window", QuotaExhausted, r"per[ -]?(day|week|month)\b|/ ?(day|month)\b|\b(tpd|rpd)\b|\b(daily|weekly|monthly) (\w+ ){0,3}(limit|quota|cap|credits|allowance|allocation)|per 86400s|byday\b|(小时|每日|今日|本月|每周|每月|当日).{0,12}(上限|限额)"),
    ("text.short_window", RateLimited, r"per[ -]?(min|minute|second|sec)\b|\b(tpm|rpm|rps|qps|qpm)\b|/ ?min\b|_per_minute|per \d{1,3}s\b|too many concurrent|concurren\w+ (\w+ )?limit|并发|频率"),
    ("text.billing", QuotaExhausted, r"insufficient[ _](\w+ )?(balance|credits?|funds|quota)|(credit|account) balance|balance (is )?(too low|insufficient|not enough|exhausted)|(not enough|negative|positive) (\w+ )?(balance|credits)|out of (\w+ ){0,2}(credits|usage|quota)|(no|valid) (payment (method|instrument)|credit card)|have a free (\w+ )?tier|(more|any|ha(s|ve) no|available|purchase|add|included) credits|no credits (left|remaining)|credits? (are |is |have been |has been )?(depleted|exhausted|used up|limit)|spend(ing)? (limit|cap|alert)|usage limits?\b|key limit exceeded|exceeded your current (\w+ )?quota|exhausted your (\w+ )?(capacity|quota)|extra usage|dunning|billing (hard limit|is not|not active|account|to be enabled)|enable billing|payment (is )?required|past invoices|\boverdue\b|in good standing|\brecharge\b|top up|free tier .{0,30}exhausted|(subscription|plan|package|trial) (has )?expired|欠费|余额不足|充值|使用上限|额度|套餐"),
    ("text.token_throttle", RateLimited, r"too many tokens, please wait"),
    ("text.output_cap", InvalidRequest, r"max_?(completion_|output_)?tokens.? is too large: \d+\. this model supports|maximum allowed number of output tokens|max_tokens.? must be (greater|less|at least)|maximum tokens you requested exceeds|range of max_tokens|invalid max_tokens"),
    ("text.context", ContextLength, r"(prompt|input|conversation|messages?|text|query)( length| tokens?)? (is |are |was )?too long|maximum (\w+ )?(context|prompt|input|sequence|model) (length|size|window)|exceed\w* (\S+ ){0,5}(context|token limit|max(imum)? (\w+ ){0,3}(length|tokens))|context[ _](length|size|window|limit)(\S* \S+){0,4} (exceed|overflow|too|is full)|(greater|longer|larger) than (\S+ ){0,4}(context|max\w* (\w+ )?length)|context (the )?overflow|context length of only|(input|prompt) token count|(input|prompt) (tokens|length)( \S+){0,4} (exceed(s|ed)?|is over|is above)\b|too many total text bytes|range of input length|too many (\w+ ){0,2}tokens|tokens.{0,40} must be <=|must have less than \d+ tokens|too large for model|reduce the length of|max_model_len|max_seq_len|超长|上下文.{0,8}(超|过长)"),
    ("text.too_large", RequestTooLarge, r"(request|payload|body|entity)( \w+)? (is )?too (large|big)|too large to process|(payload|request|body) size exceeds|exceeds the maximum (allowed )?(request )?size|too many inputs"),
    ("text.filter", ContentFiltered, r"content (management|filter\w*|moderation|safety|policy)|(was|been|is) flagged|flagged (as|for|by)|safety (system|filter|polic|reasons|check)|requires moderation|violat\w+ (\w+ ){0,3}(polic|guidelines)|(inappropriate|sensitive|unsafe|prohibited) content|content exists risk|considered high risk|blocked by (\w+ )?guardrail|guardrail polic|new_sensitive|敏感|不安全"),
    ("text.tool_call", ToolCall, r"(error parsing|failed to parse) (\w+ )?tool[ _]call|invalid sequence as part of tooluse|failed to call a function|(tried|attempted) to call (\w+ )?tool|tool call validation failed|malformed[ _](function|tool)|invalid tool (call )?generation|failed to parse input at pos"),
    ("text.key", Authentication, r"(invalid|incorrect|wrong|missing|no|expired|bad) (\w+[ -]){0,2}(api[ _-]?key|credentials|subscription key|bearer token|access token)|api[ _-]?key (is |was |has )?(not valid|invalid|expired|missing|not found|reported|been)|security token|(location|country|region|territory) (is )?not supported|not available in your (region|country)|(organization|account) (has been|is) (disabled|deactivated|restricted|banned)|operation not allowed|permission \S+ denied|authentication fail"),
    ("text.loading", Overloaded, r"loading model|model (\S+ )?is (currently |still )?(loading|warming|not ready)"),
    ("text.feature", InvalidRequest, r"(input|tools?|calling|images?|audio|streaming|parameter|content|format|param)\W? (is |are )?(not supported|not enabled|unsupported)|(does not|doesn't|do not) support (\w+ )?(tool|image|vision|thinking|embed|chat|generate|function|system|stream)|requires --\w+|verified to (stream|generate)|not (a chat model|supported in the)|unexpected endpoint|unknown format|failed to (load|decode) image|jinja|conversation roles must|no endpoints found that (support|can handle)|download .{0,30}(timed out|failed)|timeout while downloading"),
    ("text.model", ModelUnavailable, r"\bmodels?\b[^.]{0,4}(\S+ ){0,5}(not[ _]found|(does )?not exist|doesn't exist|no longer|decommissioned|deprecated|retired|end of its life|is not (available|supported|loaded))|(invalid|unknown|unsupported|no such|not a valid|unable to access( \S+)?) model\b|model (identifier|id|name) is invalid|access to (the |this )?model|allowed to (access|use) (\w+ )?model|no (allowed )?(endpoints|providers) (found|are available)|no models? loaded|on-demand throughput|must be verified|deployment for this resource does not exist|requires more system memory|failed to load model|model (is |was )?unloaded|endpoint is paused|无可用渠道|model use case details|模型不存在"),
    ("text.capacity", Overloaded, r"\boverloaded|high (demand|traffic|load)|(at|over|of|no|insufficient) capacity|capacity (\w+ )?(exceeded|exhausted)|\bdegraded\b|(server|service|system|model) (is )?(too |currently )?busy|temporarily unavailable|no (healthy|available) (upstream|slot|deployment|worker)|no slot|queue is full|maximum pending requests|负载|繁忙|访问量过大"),
    ("text.throttle", RateLimited, r"\brate[ _-]?limit|too many requests|\bthrottl|resource (has been )?exhausted|slow down|请求过"),
    ("text.crash", ServerError, r"model (has )?crashed|runner (process )?has (terminated|unexpectedly stopped)|engine ?dead|cuda (error|out of memory)"),
    ("text.empty", EmptyResponse, r"no valid response generated|empty response|no (\w+ )?response (was )?generated"),
];

/// Codes that say little more than a status, for failures whose status is missing or wrong.
#[rustfmt::skip]
pub(crate) const GENERAL_CODES: &[Row] = &[
    ("code.throttle", RateLimited, "ratelimitexceeded ratelimiterror ratelimited ratelimitreached ratelimitreachederror slowdown throttlingexception throttling toomanyrequests toomanyrequestserror resourceexhausted tokenquotaexceeded requestquotaexceeded dynamicrequestlimited dynamictokenlimited servicequotaexceededexception ratequota allocationquota 1002 1302"),
    ("code.unavailable", Overloaded, "unavailable unavailableerror serviceunavailable serviceunavailableerror serviceunavailableexception"),
    ("code.timeout", Timeout, "timeout timeouterror deadlineexceeded modeltimeoutexception requesttimeout gatewaytimeout"),
    ("code.denied", Authentication, "authenticationerror authentication unauthenticated unauthorized permissionerror permissiondenied accessdeniedexception 1004"),
    ("code.missing", ModelUnavailable, "notfound notfounderror resourcenotfoundexception"),
    ("code.fault", ServerError, "servererror internalservererror internalserverexception internalerror internal providerunavailable modelerrorexception modelstreamerrorexception"),
    ("code.bad_request", InvalidRequest, "invalidrequesterror invalidrequest invalidargument invalidprompt badrequesterror validationexception notsupportederror unsupportedparameter stringtoolong maxtokensexceeded"),
];

/// Finish reasons that make a 200 a failure, as parts of the lower-case reason.
#[rustfmt::skip]
pub(crate) const FINISH_REASONS: &[Row] = &[
    ("finish.tool_call", ToolCall, "malformed_function malformed_tool malformed_model unexpected_tool_call too_many_tool_calls schema_enforcement_failed"),
    ("finish.filter", ContentFiltered, "content_filter refusal safety recitation language blocklist prohibited spii model_armor escalation guardrail sensitive toxic"),
    ("finish.account", Authentication, "pup_limited"),
    ("finish.signature", InvalidRequest, "missing_thought_signature"),
    ("finish.capacity", Overloaded, "insufficient_system_resource"),
    ("finish.error", ServerError, "error abort malformed_response"),
];

pub(crate) fn by_status(status: u16) -> Kind {
    match status {
        401 | 403 | 407 | 451 => Authentication,
        402 => QuotaExhausted,
        404 | 410 => ModelUnavailable,
        408 | 504 | 522 | 524 => Timeout,
        413 | 414 | 431 => RequestTooLarge,
        429 => RateLimited,
        498 | 503 | 529 => Overloaded,
        501 | 505 => InvalidRequest,
        409 | 424 | 425 | 499 | 500..=599 => ServerError,
        400..=497 => InvalidRequest,
        _ => Unknown,
    }
}
