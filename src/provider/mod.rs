//! An HTTP provider, as the place that a route's targets live.

mod address;
#[cfg(feature = "aws")]
pub(crate) mod aws;
pub(crate) mod credentials;
pub(crate) mod destination;
pub(crate) mod tokens;

use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use self::credentials::Credentials;
use self::tokens::TokenCache;
use crate::dialect::formats::api::Api;
use crate::dialect::formats::format::Format;
use crate::dialect::presets::{PRESETS, Preset};
use crate::types::config_error::ConfigError;
use crate::types::credential;
use crate::types::target::Target;

/// Where a provider is, which format it speaks, and its credential.
///
/// A request sent to one of its [models](Self::model) gets that model, base URL and credential. Apart from a
/// preset's repairs, the rest of its body stays. It carries no credential or private header meant for anyone else.
///
/// ```
/// use llm_tower::{Api, Provider, Route};
///
/// let groq = Provider::preset("groq", None)?.api_key("gsk-example")?;
/// let own = Provider::new("own", "http://10.0.0.5:8080/v1")?.api(Api::Anthropic);
/// let route = Route::new([groq.model("small"), own.model("large")]);
/// # Ok::<(), llm_tower::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Provider {
    name: String,
    /// The base URL, with no slash at its end, and its query.
    base: String,
    query: Option<String>,
    pub(crate) api: Api,
    key: Option<String>,
    tokens: Option<TokenCache>,
    /// The token for the base URL's `user:password@`.
    basic: Option<String>,
    headers: HeaderMap,
    forwarded: Vec<HeaderName>,
    output_cap: Option<u32>,
    preset: Option<&'static Preset>,
}

impl Provider {
    /// A provider of OpenAI's format with no key. `base_url` is what comes before `/chat/completions`.
    /// A `user:password@` in it is sent as Basic authentication.
    pub fn new(name: impl Into<String>, base_url: &str) -> Result<Self, ConfigError> {
        // A URL can hold a key, so messages do not quote it.
        let url = base_url
            .trim()
            .parse::<Uri>()
            .map_err(|cause| ConfigError::new(format!("the base URL is not valid: {cause}")))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (url.scheme_str(), url.authority())
        else {
            return Err(ConfigError::new(
                "the base URL must begin with http:// or https://",
            ));
        };
        if authority.host().is_empty()
            || authority.port_u16().is_none() && !authority.as_str().ends_with(authority.host())
        {
            return Err(ConfigError::new("the base URL has no valid host and port"));
        }
        // Documentation often shows the whole endpoint, and people paste that.
        let path = url.path().trim_end_matches('/');
        let path = Format::ALL
            .iter()
            .find_map(|format| path.strip_suffix(format.fixed_path()?))
            .unwrap_or(path);
        let (basic, host) = credential::split_userinfo(authority);
        Ok(Self {
            name: name.into(),
            basic,
            base: format!("{scheme}://{host}{path}"),
            query: url.query().map(str::to_owned),
            api: Api::default(),
            key: None,
            tokens: None,
            headers: HeaderMap::new(),
            forwarded: Vec::new(),
            output_cap: None,
            preset: None,
        })
    }

    /// A well-known provider, with its address, its way of taking a key, and the repairs that requests
    /// written for other vendors need there. `azure` and `bedrock` need a `base_url`.
    ///
    /// The names are `openai`, `azure`, `anthropic`, `gemini`, `bedrock`, `openrouter`, `groq`, `mistral`,
    /// `deepseek`, `xai`, `ollama`, `vllm` and `llamacpp`.
    pub fn preset(name: &str, base_url: Option<&str>) -> Result<Self, ConfigError> {
        let preset = PRESETS
            .iter()
            .find(|preset| {
                preset
                    .name
                    .eq_ignore_ascii_case(&name.replace(['.', '-', '_'], ""))
            })
            .ok_or_else(|| {
                let names: Vec<&str> = PRESETS.iter().map(|preset| preset.name).collect();
                ConfigError::new(format!(
                    "no preset is named `{name}`; the presets are: {}",
                    names.join(", ")
                ))
            })?;
        let needs_url = || {
            ConfigError::new(format!(
                "`{name}` needs a base URL, such as https://<your host>/openai/v1"
            ))
        };
        let provider = Self::new(
            preset.name,
            base_url.or(preset.base_url).ok_or_else(needs_url)?,
        )?;
        Ok(Self {
            api: preset.api,
            preset: Some(preset),
            ..provider
        })
    }

    /// Changes the name that its targets have.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// Sets the format that it speaks.
    #[must_use]
    pub fn api(mut self, api: Api) -> Self {
        // Google and Amazon serve OpenAI's format below the URL of their own.
        if let Some(own) = self.base.strip_suffix(api.wire().compatible_path) {
            self.base = own.to_owned();
        }
        Self { api, ..self }
    }

    /// Sets the key. Without one, a request that was already addressed to this provider keeps its own.
    pub fn api_key(self, key: &str) -> Result<Self, ConfigError> {
        match credential::checked_key(key)? {
            _ if self.basic.is_some() && self.key_header().is_none() => Err(ConfigError::new(
                "the base URL's user and password already take the `authorization` header; remove them or the key",
            )),
            key => Ok(Self {
                key: Some(key.to_owned()),
                tokens: None,
                ..self
            }),
        }
    }

    /// Sets a source of tokens that expire, in the place of a key.
    #[must_use]
    pub fn credentials(self, credentials: impl Credentials) -> Self {
        Self {
            key: None,
            tokens: Some(TokenCache::new(credentials)),
            ..self
        }
    }

    /// The header that takes the key as it is. `None` for a bearer token.
    fn key_header(&self) -> Option<&'static str> {
        self.preset
            .and_then(|preset| preset.key_header)
            .or(self.api.wire().key_header)
    }

    /// Reads the key from an environment variable.
    pub fn api_key_env(self, variable: &str) -> Result<Self, ConfigError> {
        let key = read_variable(variable)?;
        self.api_key(&key)
            .map_err(|error| ConfigError::new(format!("{error}, in the variable `{variable}`")))
    }

    /// Reads the key from the preset's usual variable, such as `GROQ_API_KEY`. Local servers may go without.
    pub fn usual_api_key(self) -> Result<Self, ConfigError> {
        match self
            .preset
            .filter(|preset| preset.needs_key || std::env::var_os(preset.key_variable).is_some())
        {
            Some(preset) => self.api_key_env(preset.key_variable),
            None => Ok(self),
        }
    }

    /// Whether its preset is for a server that users run themselves, and so at any URL.
    pub(crate) fn is_self_hosted(&self) -> bool {
        self.preset.is_some_and(|preset| !preset.needs_key)
    }

    /// The name of its preset, if that is a vendor's and so may have published prices.
    #[cfg(feature = "config")]
    pub(crate) fn hosted_preset(&self) -> Option<&'static str> {
        self.preset
            .filter(|preset| preset.needs_key)
            .map(|preset| preset.name)
    }

    /// Adds a header that this provider gets and no other does. Errors redact its value, like a key.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, ConfigError> {
        let mut value = HeaderValue::from_str(value).map_err(|_| {
            ConfigError::new(format!("the value of `{name}` cannot go in a header"))
        })?;
        value.set_sensitive(true);
        self.headers.insert(header_name(name)?, value);
        Ok(self)
    }

    /// Lets a header of the caller's request through, beyond the common ones such as `traceparent`.
    pub fn forward_header(mut self, name: &str) -> Result<Self, ConfigError> {
        self.forwarded.push(header_name(name)?);
        Ok(self)
    }

    /// Sets the output cap for requests that have none, and are translated to Anthropic's or Bedrock's format. By default
    /// it is 16,000 tokens, and the budget for thinking on top.
    #[must_use]
    pub fn output_cap(self, tokens: u32) -> Self {
        Self {
            output_cap: Some(tokens),
            ..self
        }
    }

    /// The target that calls to `model` have, for looking up its circuit or its limits.
    pub fn target(&self, model: &str) -> Target {
        let target = Target::new(&*self.name, model);
        let identity = self.tokens.as_ref().map(TokenCache::identity);
        identity
            .or(self.key.as_deref())
            .or(self.basic.as_deref())
            .map(|key| target.with_credential(key))
            .unwrap_or(target)
    }
}

fn header_name(name: &str) -> Result<HeaderName, ConfigError> {
    name.parse()
        .map_err(|_| ConfigError::new(format!("`{}` is not a header's name", name.escape_debug())))
}

pub(crate) fn read_variable(variable: &str) -> Result<String, ConfigError> {
    // People paste the secret itself where its variable's name belongs, and it must not reach a log.
    let is_name = variable
        .bytes()
        .all(|b| b.is_ascii_alphanumeric() || b == b'_')
        && (variable.len() < 20 || !variable.contains(char::is_lowercase));
    std::env::var(variable).map_err(|_| match is_name {
        true => ConfigError::new(format!("the variable `{variable}` is not set")),
        false => ConfigError::new(
            "no such variable is set; write the variable's name here, not its value",
        ),
    })
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider")
            .field("name", &self.name)
            .field("api", &self.api)
            .finish_non_exhaustive()
    }
}
