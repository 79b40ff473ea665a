//! Reads from a request and its answer what OpenTelemetry's conventions ask for.

use http::Uri;

use crate::call::telemetry::{Description, Responder};
use crate::dialect::fixes::vendor::Vendor;
use crate::dialect::formats::endpoint::{Endpoint, provider_of_host};
use crate::dialect::json::view::{Fields, Json};
use crate::types::payload::HttpRequest;
use crate::types::target::Target;

/// No real name or id is longer.
const MAX_NAME_CHARS: usize = 200;

pub(crate) fn describe(
    target: &Target,
    http: Option<&HttpRequest>,
    is_stream: bool,
) -> Description {
    let url = http.map(HttpRequest::uri);
    let by_host = url.and_then(Uri::host).and_then(vendor_of_host);
    let by_preset = http
        .and_then(|http| http.extensions().get::<Vendor>())
        .map(|vendor| vendor.name());
    Description {
        operation: operation(url.map_or("", Uri::path)),
        provider: conventional_name(by_host.or(by_preset).unwrap_or(target.provider())).to_owned(),
        server: url.and_then(server),
        is_stream,
        ..Description::default()
    }
}

fn operation(path: &str) -> &'static str {
    match Endpoint::of(path) {
        Endpoint::Embeddings => "embeddings",
        Endpoint::Answer(format) => format.descriptor().wire.operation,
        Endpoint::Completions => "text_completion",
        _ => "chat",
    }
}

fn server(url: &Uri) -> Option<(String, u16)> {
    let usual_port = if url.scheme_str() == Some("http") {
        80
    } else {
        443
    };
    let address = url.host()?.trim_matches(['[', ']']);
    Some((address.to_owned(), url.port_u16().unwrap_or(usual_port)))
}

fn vendor_of_host(host: &str) -> Option<&'static str> {
    match host {
        _ if host.ends_with(".openai.azure.com") => Some("azure"),
        _ if host.ends_with(".ai.azure.com") => Some("azure.ai.inference"),
        _ if host.ends_with("aiplatform.googleapis.com") => Some("vertex"),
        _ if host.starts_with("bedrock-") => Some("bedrock"),
        _ => provider_of_host(host),
    }
}

fn conventional_name(vendor: &str) -> &str {
    match vendor {
        "azure" => "azure.ai.openai",
        "bedrock" => "aws.bedrock",
        "gemini" => "gcp.gemini",
        "mistral" => "mistral_ai",
        "vertex" => "gcp.vertex_ai",
        "xai" => "x_ai",
        other => other,
    }
}

/// The model and the id that a whole answer or an event names.
pub(crate) fn responder(answer: &[u8]) -> Option<Responder> {
    memchr::memmem::find(answer, b"\"model")?;
    let outer = Json::from_bytes(answer)?.fields();
    let name = |value: Json<'_>| {
        let text = value.text().filter(|text| !text.is_empty())?;
        Some(text.chars().take(MAX_NAME_CHARS).collect())
    };
    let read = |fields: &Fields<'_>| {
        Some(Responder {
            model: name(fields.get("model").or(fields.get("modelVersion")))?,
            id: name(fields.get("id").or(fields.get("responseId"))),
        })
    };
    read(&outer).or_else(|| read(&outer.get("message").or(outer.get("response")).fields()))
}
