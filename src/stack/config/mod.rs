//! Builds the whole stack from a TOML file.

mod budgets;
mod file;
mod limits;
mod policies;
mod providers;
mod source;
mod state;
mod targets;
mod word;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use toml::de::DeTable;
#[cfg(feature = "reqwest")]
use tower::Layer;

use self::file::File;
use self::source::{Source, key_at};
use self::targets::Targets;
#[cfg(feature = "reqwest")]
use crate::adapter::transport::Transport;
use crate::fleet::client::Fleet;
use crate::stack::layer::StackLayer;
use crate::stack::plugin::Plugin;
use crate::types::config_error::ConfigError;
use crate::util::file::read_at_most;
use crate::util::text::pattern;

const MAX_FILE_MEBIBYTES: u64 = 16;

/// A stack as a file describes it. Only providers and routes are required.
///
/// ```
/// let config: llm_tower::Config = r#"
///     [providers.local]
///     base_url = "http://127.0.0.1:8080/v1"
///
///     [routes.chat]
///     targets = ["local/small", "local/large"]
/// "#
/// .parse()?;
/// assert_eq!(config.routes(), ["chat"]);
/// let stack = config.stack();
/// # Ok::<(), llm_tower::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    stack: StackLayer,
    routes: Vec<String>,
    connect_timeout: Duration,
    state_file: Option<PathBuf>,
}

impl Config {
    /// Reads a file and the environment variables that it names, and opens its [store](Self::state_file).
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let in_file = |cause: &dyn std::fmt::Display| {
            ConfigError::new(format!("{}: {cause}", path.as_ref().display()))
        };
        let bytes =
            read_at_most(path.as_ref(), MAX_FILE_MEBIBYTES).map_err(|cause| in_file(&cause))?;
        // However the file is named, it is to have one store. A pipe has no other name.
        let origin = std::fs::canonicalize(&path).unwrap_or(path.as_ref().to_owned());
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        match text
            .find(char::REPLACEMENT_CHARACTER)
            .filter(|_| is_malformed)
        {
            Some(at) => Err(in_file(&Source(&text).error(
                at..at,
                "not valid text",
                "save the file as UTF-8",
            ))),
            None => Self::read(&text, Some(&origin)).map_err(|error| in_file(&error)),
        }
    }

    /// The stack, to change further or to put on a transport. Its clones share their state.
    pub fn stack(&self) -> StackLayer {
        self.stack.clone()
    }

    /// Adds a layer of your own that sees each call once: see [`StackLayer::per_call`].
    #[must_use]
    pub fn per_call(self, layer: impl Plugin) -> Self {
        Self {
            stack: self.stack.per_call(layer),
            ..self
        }
    }

    /// Adds a layer of your own that sees each attempt: see [`StackLayer::per_attempt`].
    #[must_use]
    pub fn per_attempt(self, layer: impl Plugin) -> Self {
        Self {
            stack: self.stack.per_attempt(layer),
            ..self
        }
    }

    /// The routes' names, sorted.
    pub fn routes(&self) -> &[String] {
        &self.routes
    }

    /// The connect timeout, for a transport that you build.
    pub fn connect_timeout(&self) -> Duration {
        self.connect_timeout
    }

    /// The SQLite file that keeps its budgets' accounts. `None` if Redis or memory does, as for text that was parsed
    /// and has no `[state]`.
    pub fn state_file(&self) -> Option<&Path> {
        self.state_file.as_deref()
    }

    /// The fleet of the `[redis]` or `[state]` section, to wait for at start-up and to flush before exit.
    pub fn fleet(&self) -> Option<&Fleet> {
        self.stack.common.fleet.as_ref()
    }

    /// A new reqwest client with the file's connect timeout.
    #[cfg(feature = "reqwest")]
    pub fn transport(
        &self,
    ) -> Result<Transport<crate::adapter::reqwest::Reqwest, bytes::Bytes>, ConfigError> {
        Transport::reqwest(self.connect_timeout)
    }

    /// The stack on a new reqwest client.
    #[cfg(feature = "reqwest")]
    pub fn client(&self) -> Result<crate::call::service::ModelClient, ConfigError> {
        Ok(self.stack.layer(self.transport()?))
    }
}

impl std::str::FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::read(text, None)
    }
}

impl Config {
    fn read(text: &str, origin: Option<&Path>) -> Result<Self, ConfigError> {
        let source = Source(text);
        let span = |error: &toml::de::Error| error.span().unwrap_or(0..0);
        let document = DeTable::parse(text)
            .map_err(|error| source.error(span(&error), "not valid TOML", error.message()))?;
        let file =
            File::deserialize(toml::Deserializer::from(document.clone())).map_err(|error| {
                // A string in the wrong place may be a key.
                let cause = pattern!(r#"string "(?s:.*)""#)
                    .replace(error.message(), "text")
                    .replace("f64", "a number");
                source.error(
                    span(&error),
                    key_at(document.get_ref(), span(&error).start).unwrap_or_default(),
                    cause,
                )
            })?;
        if let Some(version) = file
            .version
            .as_ref()
            .filter(|version| *version.get_ref() != 1)
        {
            return Err(source.error(
                version.span(),
                "version",
                "this release reads format version 1",
            ));
        }
        let targets = Targets::read(&file, source)?;
        let stack = StackLayer::new(targets.routes()?);
        let limiter = targets.limiter()?;
        let budgets = budgets::read(&targets, origin)?;
        let stack = budgets
            .into_iter()
            .fold(stack.limiter(|_| limiter), StackLayer::budget);
        let mut stack = policies::apply(stack, &file, source)?;
        let state_file = state::locate(&file, source, origin)?;
        if let Some(path) = &state_file {
            stack = stack.state(path).map_err(state::unusable)?;
        }
        Ok(Self {
            stack,
            state_file,
            routes: file
                .routes
                .keys()
                .map(|name| name.get_ref().clone())
                .collect(),
            connect_timeout: file
                .timeouts
                .connect
                .map_or(crate::adapter::transport::CONNECT_TIMEOUT, |span| span.0),
        })
    }
}
