//! Finds the file in which accounts outlast the process.

use std::path::{Path, PathBuf};

use super::file::{File, Payer};
use super::source::Source;
use super::word::Word;
use crate::types::config_error::ConfigError;
use crate::types::target::{escape, fingerprint};

const WAYS_OUT: &str = "set its `path` to another file, or set `memory = true` and let totals start again with each process";

/// `None` if they are kept in memory or in Redis. `origin` is the configuration's own file, if it came from one.
pub(super) fn locate(
    file: &File,
    source: Source<'_>,
    origin: Option<&Path>,
) -> Result<Option<PathBuf>, ConfigError> {
    let Some(section) = &file.state else {
        let mut budgets = file.budgets.values();
        let needs_store = budgets.any(|budget| !matches!(budget.per, Some(Word(Payer::Run))));
        return origin
            .filter(|_| needs_store && file.redis.is_none())
            .map(default_path)
            .transpose();
    };
    let error = |cause: &str| source.error(section.span(), "[state]", cause);
    if file.redis.is_some() {
        return Err(error(
            "[redis] keeps the state already, so remove one of the two",
        ));
    }
    let state = section.get_ref();
    match (&state.path, state.memory, origin) {
        (Some(_), true, _) => Err(error("set one of `path` and `memory`")),
        (Some(path), false, _) => Ok(Some(beside(origin, path.get_ref()))),
        (None, true, _) => Ok(None),
        (None, false, Some(origin)) => default_path(origin).map(Some),
        (None, false, None) => Err(error(
            "a configuration that is not in a file needs a `path`",
        )),
    }
}

/// A relative path starts from the configuration's folder, wherever the program is run.
pub(super) fn beside(origin: Option<&Path>, path: &str) -> PathBuf {
    let folder = origin.and_then(Path::parent).unwrap_or(Path::new(""));
    match path.strip_prefix("~/").zip(dirs::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(path),
    }
}

/// Each configuration has its own, so that two projects' budgets of one name stay apart.
fn default_path(origin: &Path) -> Result<PathBuf, ConfigError> {
    let folder = dirs::state_dir().or_else(dirs::data_local_dir);
    let folder = folder.ok_or_else(|| unusable("this user has no home folder"))?;
    let name = origin.file_stem().unwrap_or_default().to_string_lossy();
    let name = escape(&name).to_string();
    let print = fingerprint(origin.as_os_str().as_encoded_bytes());
    Ok(folder
        .join("llm-tower")
        .join(format!("{name:.64}-{print}.db")))
}

pub(super) fn unusable(cause: impl std::fmt::Display) -> ConfigError {
    ConfigError::new(format!("[state]: {cause}; {WAYS_OUT}"))
}
