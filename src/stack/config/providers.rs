//! Reads one entry under `[providers]`.

use super::file;
use super::file::Name;
use super::source::Source;
use super::word::Word;
use crate::provider::Provider;
use crate::types::config_error::ConfigError;

pub(super) fn read(
    name: &Name,
    entry: &file::Provider,
    source: Source<'_>,
) -> Result<Provider, ConfigError> {
    let at = |value: &Name, key: &str| {
        let span = value.span();
        let key = format!("providers.{name}{key}");
        move |cause: ConfigError| source.error(span, key, cause)
    };
    if name.get_ref().is_empty() || name.get_ref().contains('/') {
        return Err(at(name, "")(ConfigError::new(
            "a provider's name cannot be empty or hold a slash",
        )));
    }
    let url = entry
        .base_url
        .as_ref()
        .map(|url| Provider::new("", url.get_ref()).map_err(at(url, ".base_url")))
        .transpose()?;
    let base_url = entry.base_url.as_ref().map(|url| &**url.get_ref());
    // The preset's usual key is read only for its usual URL, so that a changed URL cannot send that key to
    // another host.
    let at_usual_url = Provider::preset(name.get_ref(), None);
    let is_moved = entry.preset.is_none() && url.is_some() && at_usual_url.is_ok();
    let mut provider = match (&entry.preset, url) {
        (Some(preset), _) => {
            Provider::preset(preset.get_ref(), base_url).map_err(at(preset, ".preset"))?
        }
        (None, Some(plain)) => match (at_usual_url, Provider::preset(name.get_ref(), base_url)) {
            (Ok(_), Ok(moved)) if moved.is_self_hosted() => moved,
            // It may be another vendor's server, which the repairs would not suit.
            (Ok(preset), _) => plain.api(preset.api),
            (Err(_), Ok(needs_url)) if entry.api.is_none() => needs_url,
            _ => plain,
        },
        (None, None) => at_usual_url.map_err(|cause| {
            at(name, "")(ConfigError::new(format!(
                "it has no `base_url` or `preset`, and {cause}"
            )))
        })?,
    };
    if let Some(Word(api)) = entry.api {
        provider = provider.api(api);
    }
    provider = match (&entry.api_key_env, &entry.aws_region) {
        (Some(_), Some(region)) => {
            return Err(at(region, ".aws_region")(ConfigError::new(
                "set one of `api_key_env` and `aws_region`",
            )));
        }
        (Some(variable), None) => provider
            .api_key_env(variable.get_ref())
            .map_err(at(variable, ".api_key_env"))?,
        (None, Some(region)) => {
            signed_for_aws(provider, region.get_ref()).map_err(at(region, ".aws_region"))?
        }
        (None, None) if is_moved => provider,
        (None, None) => provider.usual_api_key().map_err(at(name, ""))?,
    };
    for (header, value) in &entry.headers {
        provider = provider
            .header(header.get_ref(), value)
            .map_err(at(header, ".headers"))?;
    }
    for header in &entry.forward_headers {
        provider = provider
            .forward_header(header.get_ref())
            .map_err(at(header, ".forward_headers"))?;
    }
    let provider = provider.named(name.get_ref());
    Ok(entry
        .max_output_tokens
        .map(|cap| cap.0)
        .into_iter()
        .fold(provider, Provider::output_cap))
}

#[cfg(feature = "aws")]
fn signed_for_aws(provider: Provider, region: &str) -> Result<Provider, ConfigError> {
    use crate::provider::aws::AwsCredentials;
    use crate::provider::read_variable;

    let read = |variable| read_variable(variable).map(|value| value.trim().to_owned());
    let key_id = read("AWS_ACCESS_KEY_ID")?;
    let session = read("AWS_SESSION_TOKEN")
        .ok()
        .filter(|token| !token.is_empty());
    let keys = aws_credential_types::Credentials::new(
        &key_id,
        read("AWS_SECRET_ACCESS_KEY")?,
        session,
        None,
        "environment",
    );
    Ok(provider.credentials(AwsCredentials::new(&key_id, region.trim(), keys)))
}

#[cfg(not(feature = "aws"))]
fn signed_for_aws(_: Provider, _: &str) -> Result<Provider, ConfigError> {
    Err(ConfigError::new("signing for AWS needs the feature `aws`"))
}
