//! Readdresses a request to one model of one provider.

use std::sync::Arc;

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, Version};

use super::Provider;
use super::destination::Destination;
use crate::call::request::ModelRequest;
use crate::dialect::fixes::change::{self, Change};
use crate::dialect::fixes::vendor::Vendor;
use crate::dialect::formats::api::Api;
use crate::dialect::formats::endpoint;
use crate::dialect::formats::endpoint::Endpoint;
use crate::dialect::formats::format::Format;
use crate::dialect::json::tree::Node;
use crate::dialect::request::form;
use crate::dialect::request::probe::Probe;
use crate::dialect::request::scan::{
    Scan, asks_for_array, asks_for_stream, edit_body, set_model, unroutable,
};
use crate::dialect::request::untranslated::Untranslated;
use crate::types::credential;
use crate::types::error::ModelError;
use crate::types::kind::Kind;
use crate::types::payload::HttpRequest;
use crate::types::target::{ANY_MODEL, escape};

/// Headers that say nothing of an account, and so may follow a request to any provider.
const COMMON_HEADERS: [&str; 8] = [
    "content-type",
    "accept",
    "user-agent",
    "traceparent",
    "tracestate",
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
];

impl Provider {
    /// One of its models, for a [`Route`](crate::Route). The model `*` stands for whichever a request names.
    pub fn model(&self, model: &str) -> Destination {
        let address = Arc::new(Address::new(self.clone(), model));
        let probe = address.probe();
        let mut destination =
            Destination::addressed(self.target(model), self.api, probe, move |request| {
                address.apply(request)
            });
        destination.heeds_routing = self
            .preset
            .is_some_and(|preset| preset.name == "openrouter")
            || self.base.contains("//openrouter.ai");
        if model == ANY_MODEL {
            let provider = self.clone();
            destination.of_model = Some(Arc::new(move |model| provider.model(model)));
        }
        destination
    }

    fn put_key(&self, headers: &mut HeaderMap, key: &str) {
        match self.key_header() {
            Some(name) => headers.insert(name, sensitive(key.to_owned())),
            None => headers.insert(AUTHORIZATION, sensitive(format!("Bearer {key}"))),
        };
    }
}

fn sensitive(text: String) -> HeaderValue {
    let mut value = HeaderValue::try_from(text).expect("keys are checked when they are set");
    value.set_sensitive(true);
    value
}

struct Address {
    provider: Provider,
    vendor: Option<Vendor>,
    model: String,
    quoted_model: String,
    /// The provider's headers, its key among them.
    headers: HeaderMap,
    /// The digest of the credentials that the provider's targets stand for.
    credentials: u64,
    /// The URL of nearly every request, parsed once.
    usual_url: Option<Uri>,
}

/// Whom the caller wrote the request for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// This provider, under this key. Its headers and its query are then the caller's own business.
    SameAccount,
    SameHost,
    Elsewhere,
}

impl Address {
    fn new(provider: Provider, model: &str) -> Self {
        let mut headers = provider.headers.clone();
        if let Some(token) = &provider.basic {
            headers.insert(AUTHORIZATION, sensitive(format!("Basic {token}")));
        }
        if let Some(key) = &provider.key {
            provider.put_key(&mut headers, key);
        }
        let credentials = credential::digest(&headers, provider.query.as_deref());
        let quoted_model = serde_json::Value::from(model).to_string();
        let mut address = Self {
            vendor: provider.preset.map(Vendor::of),
            provider,
            model: model.to_owned(),
            quoted_model,
            headers,
            credentials,
            usual_url: None,
        };
        let usual_path = address.provider.api.main_format().fixed_path();
        address.usual_url = usual_path.and_then(|path| address.url(path, None).ok());
        address
    }

    fn apply(&self, request: &mut ModelRequest) -> Result<(), ModelError> {
        let tenants_key = request
            .terms()
            .and_then(|terms| terms.key_for(&self.provider.name))
            .map(str::to_owned);
        let http = request.payload_mut();
        let uri = http.uri().clone();
        let home = self.path_below_base(&uri);
        let suffix = home.unwrap_or_else(|| endpoint::suffix(uri.path()));
        if leaves_base(suffix) || self.model == ".." {
            return Err(ModelError::new(
                Kind::InvalidRequest,
                "the request's path has a `..` in it",
            ));
        }
        if home.is_none() && self.provider.api.lacks(suffix) {
            return Err(ModelError::unsupported("an endpoint of another format"));
        }
        let origin = self.origin(http, home.is_some());
        let endpoint = Endpoint::of(suffix);
        if endpoint != Endpoint::Other && !http.body().is_empty() && !Scan::of(http).is_object {
            // The model's name could not be replaced in this body. Sending it anyway might get an answer from
            // a model that the route does not list.
            return Err(unroutable(http.body()));
        }

        let format = Format::of(http);
        match format.and_then(|format| Some((format, self.other_format(format, origin)?))) {
            Some((from, to)) => self.leave_to_translation(http, from, to)?,
            None => self.readdress(http, suffix, format, origin)?,
        }
        self.set_headers(http, origin);
        if origin == Origin::Elsewhere {
            // A server's caller may have spoken HTTP/2, and an HTTP client would then insist on that.
            // HTTP/1.1 lets the client negotiate.
            *http.version_mut() = Version::HTTP_11;
        }
        if let Some(key) = &tenants_key {
            self.provider.put_key(http.headers_mut(), key);
        } else if let Some(tokens) = &self.provider.tokens {
            http.extensions_mut().insert(tokens.clone());
        }
        if let Some(vendor) = self.vendor {
            http.extensions_mut().insert(vendor);
        }
        request.expect_credentials(self.credentials);
        Ok(())
    }

    fn probe(&self) -> Probe {
        let is_self_hosted = self.provider.is_self_hosted();
        match self.url("/models", None) {
            Ok(url) if is_self_hosted => Probe::ListModels(url),
            _ => Probe::Generate {
                cap_key: self.vendor.and_then(Vendor::cap_name),
            },
        }
    }

    fn origin(&self, http: &HttpRequest, is_below_base: bool) -> Origin {
        let carries = |key: &String| credential::carries(http, key);
        if !is_below_base {
            Origin::Elsewhere
        } else if self.provider.tokens.is_none() && self.provider.key.as_ref().is_none_or(carries) {
            Origin::SameAccount
        } else {
            Origin::SameHost
        }
    }

    /// The format that a request must be translated to, if it must.
    fn other_format(&self, callers: Format, origin: Origin) -> Option<Format> {
        let api = self.provider.api;
        // A provider that names no format of its own takes what the caller has addressed to it.
        let is_addressed_here =
            api == Api::OpenAi && origin != Origin::Elsewhere && callers.fixed_path().is_none();
        Some(api.format_for(callers)).filter(|&format| format != callers && !is_addressed_here)
    }

    fn leave_to_translation(
        &self,
        http: &mut HttpRequest,
        from: Format,
        to: Format,
    ) -> Result<(), ModelError> {
        if asks_for_array(http) {
            return Err(ModelError::unsupported(
                "a Gemini stream without `alt=sse` in translation",
            ));
        }
        let is_stream = asks_for_stream(http);
        let query = to
            .descriptor()
            .wire
            .stream_query
            .filter(|_| is_stream)
            .map(str::to_owned);
        *http.uri_mut() = self.url(&to.path(&self.model, is_stream), query)?;
        // Azure's older URLs name a deployment, and have only Chat Completions below it.
        let has_both =
            self.provider.api == Api::OpenAi && !self.provider.base.contains("/deployments/");
        http.extensions_mut().insert(Untranslated {
            from,
            to,
            for_tools: self
                .vendor
                .filter(|_| has_both)
                .and_then(Vendor::format_for_tools),
            is_stream,
            output_cap: self.provider.output_cap,
        });
        Ok(())
    }

    /// Sends the request to this model in the format that it has.
    fn readdress(
        &self,
        http: &mut HttpRequest,
        suffix: &str,
        format: Option<Format>,
        origin: Origin,
    ) -> Result<(), ModelError> {
        let query = http.uri().query().map(|query| shareable(query, origin));
        let model_in_path = endpoint::model_in_path(suffix);
        let is_usual = format == Some(self.provider.api.main_format()) && query.is_none();
        *http.uri_mut() = match (&self.usual_url, format, model_in_path.clone()) {
            (Some(url), _, None) if is_usual => url.clone(),
            (_, Some(format), _) if origin == Origin::Elsewhere => {
                let is_stream = asks_for_stream(http);
                self.url(&format.path(&self.model, is_stream), query)?
            }
            (_, _, Some(span)) => {
                let before = &suffix[..span.start];
                let after = &suffix[span.end..];
                let model = if before.ends_with("/models/") {
                    Format::Gemini.bare_model(&self.model)
                } else {
                    &self.model
                };
                set_in_inner_requests(http, after, model);
                self.url(&format!("{before}{}{after}", escape(model)), query)?
            }
            (_, _, None) => self.url(suffix, query)?,
        };
        if Scan::of(http).names_model()
            || model_in_path.is_none() && Endpoint::of(suffix) != Endpoint::Other
        {
            set_model(http, &self.quoted_model);
        } else {
            form::set_model(http, &self.model);
        }
        if format == Some(Format::Responses) {
            change::apply(http, Format::Responses, &[Change::UndoInvented])?;
        }
        match self.vendor.zip(format) {
            Some((vendor, format)) => vendor.repair(http, format),
            None => Ok(()),
        }
    }

    fn path_below_base<'a>(&self, url: &'a Uri) -> Option<&'a str> {
        let rest = self
            .provider
            .base
            .strip_prefix(url.scheme_str()?)?
            .strip_prefix("://")?
            .strip_prefix(url.authority()?.as_str())?;
        url.path()
            .strip_prefix(rest)
            .filter(|path| path.starts_with('/'))
    }

    fn url(&self, suffix: &str, query: Option<String>) -> Result<Uri, ModelError> {
        let Provider {
            base, query: own, ..
        } = &self.provider;
        let query: Vec<&str> = own
            .iter()
            .chain(&query)
            .map(String::as_str)
            .filter(|part| !part.is_empty())
            .collect();
        let slash = if suffix.starts_with('/') { "" } else { "/" };
        let url = format!(
            "{base}{slash}{suffix}{}{}",
            if query.is_empty() { "" } else { "?" },
            query.join("&")
        );
        url.parse().map_err(|cause| {
            ModelError::new(
                Kind::InvalidRequest,
                format!("the request's path makes no valid URL: {cause}"),
            )
        })
    }

    fn set_headers(&self, http: &mut HttpRequest, origin: Origin) {
        let headers = http.headers_mut();
        let travels = |name: &HeaderName| {
            *name != HOST
                && (origin == Origin::SameAccount
                    || COMMON_HEADERS.contains(&name.as_str())
                    || self.provider.forwarded.contains(name))
        };
        let private: Vec<HeaderName> = headers
            .keys()
            .filter(|name| !travels(name))
            .cloned()
            .collect();
        private.iter().for_each(|name| _ = headers.remove(name));
        self.headers
            .iter()
            .for_each(|(name, value)| _ = headers.insert(name, value.clone()));
        for &(name, value) in self.provider.api.wire().required_headers {
            headers
                .entry(name)
                .or_insert(HeaderValue::from_static(value));
        }
    }
}

/// Some of Gemini's actions wrap whole requests, and each must name the same model as the path.
fn set_in_inner_requests(request: &mut HttpRequest, action: &str, bare_model: &str) {
    let set_model = |inner: &mut Node<'_>| {
        inner.set("model", format!("models/{bare_model}"));
        true
    };
    match action {
        ":batchEmbedContents" => edit_body(request, |body| body.edit_each("requests", set_model)),
        ":countTokens" => edit_body(request, |body| {
            body.child("generateContentRequest").is_some_and(set_model)
        }),
        _ => false,
    };
}

/// The part of a caller's query that this provider may see.
fn shareable(query: &str, origin: Origin) -> String {
    let is_shareable = |pair: &&str| match origin {
        Origin::SameAccount => true,
        Origin::SameHost => credential::secret_in_query(pair).is_none(),
        Origin::Elsewhere => *pair == "alt=sse",
    };
    query
        .split('&')
        .filter(is_shareable)
        .collect::<Vec<_>>()
        .join("&")
}

/// URL parsers resolve `..`, which would take the provider's key to a path outside its base URL.
fn leaves_base(path: &str) -> bool {
    path.split(['/', '\\'])
        .any(|segment| percent_encoding::percent_decode_str(segment).eq(*b".."))
}
