//! Where an HTTP request carries credentials, and which of them name its account.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::config_error::ConfigError;
use super::error::ModelError;
use super::kind::Kind;
use super::payload::HttpRequest;

/// The headers in which providers take their keys.
#[cfg(feature = "reqwest")]
pub(crate) const KEY_HEADERS: [&str; 4] =
    ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
/// Words that mark a secret header which names no account, or which changes while the account stays.
const PASSING_WORDS: [&str; 9] = [
    "proxy",
    "cookie",
    "sig",
    "signature",
    "security",
    "csrf",
    "session",
    "cache",
    "request",
];
const KEY_PARAMETERS: [&str; 7] = [
    "key",
    "api_key",
    "api-key",
    "apikey",
    "access_token",
    "token",
    "subscription-key",
];
/// Words that mark a header or a parameter as secret, whether or not it names an account.
const SECRET_WORDS: [&str; 12] = [
    "auth",
    "authorization",
    "key",
    "apikey",
    "token",
    "secret",
    "cookie",
    "password",
    "credential",
    "credentials",
    "sig",
    "signature",
];

/// The digest of a request with no credential.
pub(crate) const NO_CREDENTIALS: u64 = 0;

/// A key without the white space that was pasted with it, if it can go in a header.
pub(crate) fn checked_key(key: &str) -> Result<&str, ConfigError> {
    match key.trim() {
        "" => Err(ConfigError::new("the key is empty")),
        key if !key.bytes().all(|byte| byte.is_ascii_graphic()) => Err(ConfigError::new(
            "the key holds a space or a character that a header cannot",
        )),
        key => Ok(key),
    }
}

/// Whether a header's value must be kept out of errors, and from other providers.
pub(crate) fn is_secret_header(name: &HeaderName, value: &HeaderValue) -> bool {
    // The first two settle nearly every header, and each call asks several times.
    if value.is_sensitive() {
        return true;
    }
    if name == CONTENT_TYPE {
        return false;
    }
    let name = name.as_str();
    let is_public = name.ends_with("idempotency-key") || name.contains("ratelimit");
    !is_public && words(name).any(|word| SECRET_WORDS.contains(&word))
}

fn words(header: &str) -> impl Iterator<Item = &str> {
    header.split(['-', '_'])
}

/// The secret in a `name=value` pair of a query, if it holds one.
pub(crate) fn secret_in_query(pair: &str) -> Option<&str> {
    let (name, value) = pair.split_once('=')?;
    let name = name.to_ascii_lowercase();
    SECRET_WORDS
        .iter()
        .any(|word| name.ends_with(word))
        .then_some(value)
}

/// The part of a header that identifies the account: no scheme, and no AWS signature, which changes.
pub(crate) fn secret_of(value: &HeaderValue) -> &[u8] {
    let Ok(text) = value.to_str() else {
        return value.as_bytes();
    };
    let secret = match text.split_once("Credential=") {
        Some((_, scope)) => scope.split('/').next(),
        None => text.rsplit(' ').next(),
    };
    secret.unwrap_or(text).as_bytes()
}

/// Every key that names an account.
pub(crate) fn keys<'a>(
    headers: &'a HeaderMap,
    query: Option<&'a str>,
) -> impl Iterator<Item = &'a [u8]> {
    let names_account = |(name, value): &(&HeaderName, &HeaderValue)| {
        *name == AUTHORIZATION
            || is_secret_header(name, value)
                && !words(name.as_str()).any(|word| PASSING_WORDS.contains(&word))
    };
    let in_headers = headers
        .iter()
        .filter(names_account)
        .map(|(_, value)| secret_of(value));
    let in_query = query
        .into_iter()
        .flat_map(|query| query.split('&'))
        .filter_map(|pair| {
            let (name, value) = pair.split_once('=')?;
            KEY_PARAMETERS
                .iter()
                .any(|known| name.eq_ignore_ascii_case(known))
                .then_some(value.as_bytes())
        });
    in_headers.chain(in_query).filter(|key| !key.is_empty())
}

pub(crate) fn carries(request: &HttpRequest, key: &str) -> bool {
    keys(request.headers(), request.uri().query()).any(|sent| sent == key.as_bytes())
}

/// What a target's fingerprint is taken from: the request's key, or all of them if it has several.
pub(crate) fn sent_by(request: &HttpRequest) -> Option<Vec<u8>> {
    let mut keys: Vec<&[u8]> = keys(request.headers(), request.uri().query()).collect();
    keys.sort_unstable();
    keys.dedup();
    (!keys.is_empty()).then(|| keys.join(&b' '))
}

/// A quick way to notice that a request's keys have changed. It means nothing to another process.
pub(crate) fn digest(headers: &HeaderMap, query: Option<&str>) -> u64 {
    static SEED: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    keys(headers, query)
        .map(|key| SEED.hash_one(key))
        .fold(NO_CREDENTIALS, u64::wrapping_add)
}

/// The token of Basic authentication for a URL's `user:password@`, and the authority without it.
pub(crate) fn split_userinfo(authority: &Authority) -> (Option<String>, &str) {
    let Some((userinfo, host)) = authority.as_str().rsplit_once('@') else {
        return (None, authority.as_str());
    };
    let mut pair: Vec<u8> = percent_decode_str(userinfo).collect();
    if !userinfo.contains(':') {
        pair.push(b':');
    }
    (Some(BASE64.encode(pair)), host)
}

/// The password in a token of Basic authentication, or else its user, which is then the key.
pub(crate) fn basic_password(token: &[u8]) -> Option<Vec<u8>> {
    let pair = BASE64.decode(token).ok()?;
    let (user, password) = pair.split_at(pair.iter().position(|&byte| byte == b':')?);
    Some(
        if password.len() > 1 {
            &password[1..]
        } else {
            user
        }
        .to_vec(),
    )
}

/// HTTP clients drop a URL's `user:password@`, so it goes in the header that it stands for.
pub(crate) fn move_userinfo_to_header(request: &mut HttpRequest) -> Result<(), ModelError> {
    let invalid = |cause: &str| {
        ModelError::new(
            Kind::InvalidRequest,
            format!("the URL has a user and password, {cause}"),
        )
    };
    let Some((Some(token), host)) = request.uri().authority().map(split_userinfo) else {
        return Ok(());
    };
    if request.headers().contains_key(AUTHORIZATION) {
        return Err(invalid(
            "and the request's `authorization` header leaves no place for them",
        ));
    }
    let mut parts = request.uri().clone().into_parts();
    parts.authority = host.parse().ok();
    *request.uri_mut() = Uri::from_parts(parts).map_err(|_| invalid("and no host"))?;
    let mut value =
        HeaderValue::try_from(format!("Basic {token}")).expect("base64 is valid in a header");
    value.set_sensitive(true);
    request.headers_mut().insert(AUTHORIZATION, value);
    Ok(())
}
