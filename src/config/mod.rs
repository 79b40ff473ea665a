//! Builds the whole stack from a TOML file.

mod file;
mod policies;
mod targets;

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

#[cfg(feature = "reqwest")]
use tower::Layer;

use self::file::File;
use self::targets::Targets;
use crate::{ConfigError, StackLayer};

const MAX_FILE_BYTES: u64 = 16 << 20;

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
}

/// The file's text, for turning spans into line numbers.
#[derive(Clone, Copy)]
struct Source<'a>(&'a str);

impl Source<'_> {
    /// The line itself is never quoted, since it may hold a secret.
    fn error(self, span: Range<usize>, key: impl std::fmt::Display, cause: impl std::fmt::Display) -> ConfigError {
        let line = self.0.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        ConfigError::new(format!("line {line}: {key}: {cause}"))
    }
}

impl Config {
    /// Reads a file, and the environment variables that it names.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let in_file = |cause: &dyn std::fmt::Display| ConfigError::new(format!("{}: {cause}", path.as_ref().display()));
        let mut bytes = Vec::new();
        let read = |file| std::io::Read::read_to_end(&mut std::io::Read::take(file, MAX_FILE_BYTES + 1), &mut bytes);
        if std::fs::File::open(&path).and_then(read).map_err(|cause| in_file(&cause))? as u64 > MAX_FILE_BYTES {
            return Err(in_file(&"the file is larger than 16 MiB"));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        match text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed) {
            Some(at) => Err(in_file(&Source(&text).error(at..at, "not valid text", "save the file as UTF-8"))),
            None => text.parse().map_err(|error| in_file(&error)),
        }
    }

    /// The stack, to change further or to put on a transport. Its clones share their state.
    pub fn stack(&self) -> StackLayer {
        self.stack.clone()
    }

    /// The routes' names, sorted.
    pub fn routes(&self) -> &[String] {
        &self.routes
    }

    /// The connect timeout, for a transport that you build.
    pub fn connect_timeout(&self) -> Duration {
        self.connect_timeout
    }

    /// The stack on a new reqwest client.
    #[cfg(feature = "reqwest")]
    pub fn client(&self) -> Result<crate::ModelClient, ConfigError> {
        Ok(self.stack.layer(crate::Transport::reqwest(self.connect_timeout)?))
    }
}

impl std::str::FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let source = Source(text);
        let located =
            |key: &str, error: &toml::de::Error| source.error(error.span().unwrap_or(0..0), key, error.message());
        let document = toml::Deserializer::parse(text).map_err(|error| located("not valid TOML", &error))?;
        let file: File = serde_path_to_error::deserialize(document).map_err(|error| {
            // Spanned values are read as structs with private field names, which are no part of the file.
            let parts: Vec<String> =
                error.path().iter().map(ToString::to_string).filter(|part| !part.starts_with("$__")).collect();
            located(&parts.join("."), error.inner())
        })?;
        if let Some(version) = file.version.as_ref().filter(|version| *version.get_ref() != 1) {
            return Err(source.error(version.span(), "version", "this release reads format version 1"));
        }
        let targets = Targets::read(&file, source)?;
        let stack = StackLayer::new(targets.routes()?);
        let (limiter, budgets) = (targets.limiter()?, targets.budgets()?);
        let stack = budgets.into_iter().fold(stack.limiter(|_| limiter), StackLayer::budget);
        Ok(Self {
            stack: policies::apply(stack, &file, source)?,
            routes: file.routes.keys().map(|name| name.get_ref().clone()).collect(),
            connect_timeout: file.timeouts.connect.map_or(crate::adapter::CONNECT_TIMEOUT, |span| span.0),
        })
    }
}
