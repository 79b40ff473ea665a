//! Keeps credentials and prompts out of errors.

use std::borrow::Cow;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Uri};
use regex::bytes::{Captures, Regex};

use super::echo;
use crate::types::credential;
use crate::types::payload::HttpRequest;
use crate::types::target::escape;
use crate::util::text::pattern;

const MARK: &str = "[redacted]";
/// Shorter keys are placeholders such as `x` or `none`, and replacing them would garble the text.
const SHORTEST_SECRET: usize = 5;
/// How much of a message is searched for echoes. The rest is dropped.
const MAX_MESSAGE_BYTES: usize = 2_048;

/// What keys look like, for those that a relay holds and we do not. A group is kept as it is.
#[rustfmt::skip]
const KEY_SHAPES: &[&str] = &[
    r"\bsk-[\w-]{16,}",                          // OpenAI, Anthropic and many more
    r"\bgsk_[\w-]{16,}",                         // Groq
    r"\bxai-[\w-]{16,}",                         // xAI
    r"\bhf_[\w-]{16,}",                          // Hugging Face
    r"\bnvapi-[\w-]{16,}",                       // NVIDIA
    r"\bpplx-[\w-]{16,}",                        // Perplexity
    r"\bcsk-[\w-]{16,}",                         // Cerebras
    r"\bAIza[\w-]{16,}",                         // Google
    r"\bA[KS]IA[\w-]{16,}",                      // AWS
    r"(?<query>[?&](?:api[_-]?)?key=)[\w%.-]{5,}",
    r"(?<scheme>Bearer )[\w.~+/=-]{16,}",
];

/// What one request holds that must not come back out in an error.
#[derive(Default)]
pub(crate) struct Secrets {
    headers: Vec<HeaderValue>,
    uri: Option<Uri>,
    body: Bytes,
    /// Finds the keys. Only a failure needs it.
    finder: OnceLock<Option<AhoCorasick>>,
}

impl Secrets {
    pub(crate) fn of(request: &HttpRequest) -> Self {
        let secret = request
            .headers()
            .iter()
            .filter(|(name, value)| credential::is_secret_header(name, value));
        let uri = request.uri();
        let in_uri = uri.query().is_some()
            || uri
                .authority()
                .is_some_and(|host| host.as_str().contains('@'));
        Self {
            headers: secret.map(|(_, value)| value.clone()).collect(),
            uri: in_uri.then(|| uri.clone()),
            body: request.body().clone(),
            finder: OnceLock::new(),
        }
    }

    /// Those of a payload that is not HTTP, whose keys we do not know.
    pub(crate) fn of_prompt(text: Bytes) -> Self {
        Self {
            body: text,
            ..Self::default()
        }
    }

    /// Each key as it was sent.
    fn keys(&self) -> Vec<Vec<u8>> {
        let mut keys = Vec::new();
        for value in &self.headers {
            let secret = credential::secret_of(value);
            keys.push(secret.to_vec());
            if value.as_bytes().starts_with(b"Basic ") {
                keys.extend(credential::basic_password(secret));
            } else if value.as_bytes().contains(&b';') {
                // Cookies are echoed one by one.
                let cookies = value.as_bytes().split(|&byte| byte == b';');
                keys.extend(cookies.filter_map(|cookie| {
                    Some(cookie.splitn(2, |&byte| byte == b'=').nth(1)?.to_vec())
                }));
            }
        }
        if let Some(uri) = &self.uri {
            let pairs = uri.query().unwrap_or_default().split('&');
            keys.extend(pairs.filter_map(credential::secret_in_query).map(Vec::from));
            let userinfo = uri
                .authority()
                .and_then(|authority| authority.as_str().rsplit_once('@'));
            keys.extend(
                userinfo
                    .and_then(|(userinfo, _)| userinfo.rsplit(':').next())
                    .map(Vec::from),
            );
        }
        keys
    }

    fn finder(&self) -> Option<&AhoCorasick> {
        let build = || {
            let keys = self.keys();
            let patterns = keys
                .iter()
                .flat_map(|key| spellings(key))
                .filter(|key| key.len() >= SHORTEST_SECRET);
            // It is used once, on little text, so it is built the quickest way.
            AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .match_kind(MatchKind::LeftmostLongest)
                .ascii_case_insensitive(true)
                .prefilter(false)
                .dense_depth(1)
                .build(patterns)
                .ok()
        };
        self.finder.get_or_init(build).as_ref()
    }

    /// Replaces this request's keys, and anything shaped like a well-known key.
    pub(crate) fn without_keys(&self, text: &[u8]) -> Vec<u8> {
        static SHAPED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(&format!("(?-u){}", KEY_SHAPES.join("|")))
                .expect("the patterns are valid constants")
        });
        let Some(keys) = self.finder() else {
            return MARK.into();
        };
        let text = keys.replace_all_bytes(text, &vec![MARK; keys.patterns_len()]);
        SHAPED
            .replace_all(&text, format!("${{query}}${{scheme}}{MARK}").as_bytes())
            .into_owned()
    }

    /// Whether the text holds one of this request's own keys, and not just something shaped like one.
    pub(crate) fn shows_own_key(&self, text: &[u8]) -> bool {
        // A placeholder such as `ollama` is also a word that good answers use.
        const SHORTEST_REAL_KEY: usize = 12;
        self.finder().is_some_and(|keys| {
            keys.find_iter(text)
                .any(|key| key.len() >= SHORTEST_REAL_KEY)
        })
    }

    pub(crate) fn shows_key(&self, text: &[u8]) -> bool {
        self.without_keys(text) != text
    }

    /// Whether the text holds a key or a passage of the prompt, or is too long to tell.
    pub(crate) fn shows_any(&self, text: &str) -> bool {
        const MAX_SEARCHED: usize = 64 << 10;
        let text = text.as_bytes();
        text.len() > MAX_SEARCHED
            || self.shows_key(text)
            || echo::find(text, &self.body).contains(&true)
    }

    pub(crate) fn headers(&self, headers: &HeaderMap) -> HeaderMap {
        let mut clean = headers.clone();
        for (name, value) in &mut clean {
            let is_secret = credential::is_secret_header(name, value);
            let redacted = if is_secret {
                MARK.into()
            } else {
                self.without_keys(value.as_bytes())
            };
            *value = HeaderValue::from_bytes(&redacted).unwrap_or(HeaderValue::from_static(MARK));
        }
        clean
    }

    /// Text that is fit for a log: no key, and no passage that it shares with the prompt.
    pub(crate) fn message(&self, text: &str) -> String {
        let mut text = self.without_keys(text.as_bytes());
        text.truncate(MAX_MESSAGE_BYTES);
        let is_echo = echo::find(&text, &self.body);
        let mut clean = Vec::with_capacity(text.len());
        for (index, &byte) in text.iter().enumerate() {
            if !is_echo[index] {
                clean.push(byte);
            } else if index == 0 || !is_echo[index - 1] {
                clean.extend(MARK.bytes());
            }
        }
        without_pydantic_input(&String::from_utf8_lossy(&clean)).into_owned()
    }
}

/// Hides every word that could be a token, except a link or the model's name. It is for refusals of credentials,
/// since a layer or a client below us may have added one that we never saw.
pub(crate) fn without_tokens(text: &[u8], model: &str) -> Vec<u8> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(?<escape>\\[nrt]|\\u[0-9a-fA-F]{4})|(?:[\w.~+/=%-]|\\/){8,}")
            .expect("the pattern is a valid constant")
    });
    let hide = |found: &Captures<'_>| {
        let word = &found[0];
        let has = |test: fn(&u8) -> bool| word.iter().any(test);
        let is_mixed = has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic);
        let is_long = word.len() >= 40 || word.len() >= 16 && word.contains(&b'-');
        let is_public = found.name("escape").is_some()
            || word.starts_with(b"//")
            || word.strip_suffix(b".").unwrap_or(word) == model.as_bytes();
        if (is_mixed || is_long) && !is_public {
            MARK.into()
        } else {
            word.to_vec()
        }
    };
    WORD.replace_all(text, hide).into_owned()
}

/// A key as it is, and as a URL or JSON would spell it.
fn spellings(key: &[u8]) -> [Vec<u8>; 6] {
    let text = String::from_utf8_lossy(key);
    [
        key.to_vec(),
        percent_encoding::percent_decode(key).collect(),
        escape(&text).to_string().into(),
        text.replace('/', "\\/").into(),
        // Gson and .NET escape these two, which base64 has.
        text.replace('=', "\\u003d").into(),
        text.replace('+', "\\u002b").into(),
    ]
}

/// Validation errors from Python servers quote the offending part of the request after `'input':`.
pub(crate) fn without_pydantic_input(message: &str) -> Cow<'_, str> {
    pattern!(r#"(?s)(['"]input['"]: |input_value=).*"#).replace(message, format!("${{1}}{MARK}"))
}
