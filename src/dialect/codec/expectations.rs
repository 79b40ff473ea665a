//! The schemas that a request sets for its answer. Unlike a translation, this passes over all else that it holds.

use foldhash::HashMap;

use super::conversation::{Output, Text};
use super::surrogates::with_request;
use super::{chat, converse, gemini, messages};
use crate::dialect::format::Format;
use crate::dialect::json::{Fields, Json};
use crate::dialect::request::Scan;

#[derive(Default)]
pub(crate) struct Expectations {
    /// The schema of each tool's arguments. It is empty for a tool that has none.
    pub tools: HashMap<String, String>,
    /// Whether no other tool can be called.
    pub lists_all_tools: bool,
    /// The schema of the text. It is empty for any JSON.
    pub output: Option<String>,
}

impl Expectations {
    pub(crate) fn of(format: Format, request: &Scan) -> Self {
        with_request(request, |body| Self::read(format, body)).unwrap_or_default()
    }

    fn read(format: Format, body: &Fields<'_>) -> Self {
        let output = match format {
            Format::Chat => chat::read_request::output(
                body.get("response_format"),
                body.get("response_format").get("json_schema"),
            ),
            Format::Responses => chat::read_request::output(
                body.get("text").get("format"),
                body.get("text").get("format"),
            ),
            Format::Messages => messages::read_request::output(
                body.get("output_config")
                    .get("format")
                    .or(body.get("output_format")),
            ),
            Format::Gemini => {
                gemini::read_request::output(&body.either_case("generationConfig").fields())
            }
            Format::Converse => {
                converse::read_request::output(body.get("outputConfig").get("textFormat"))
            }
        };
        let listed = body
            .get("tools")
            .or(body.get("toolConfig").get("tools"))
            .items();
        let functions = listed.into_iter().flat_map(|tool| functions(format, tool));
        let tools: HashMap<String, String> = functions
            .filter_map(|function| named_schema(format, &function.fields()))
            .collect();
        Self {
            // Responses has tools in namespaces, in its items and in stored state.
            lists_all_tools: format != Format::Responses && !tools.is_empty(),
            tools,
            output: match output.unwrap_or_default() {
                Output::Text => None,
                Output::AnyJson => Some(String::new()),
                Output::Schema(output) => Some(output.schema.into_owned()),
            },
        }
    }
}

fn functions(format: Format, tool: Json<'_>) -> Vec<Json<'_>> {
    match format {
        Format::Chat => vec![tool.get("function").or(tool.get("custom"))],
        Format::Responses | Format::Messages => vec![tool],
        Format::Gemini => tool.fields().either_case("functionDeclarations").items(),
        Format::Converse => vec![tool.get("toolSpec")],
    }
}

fn named_schema(format: Format, function: &Fields<'_>) -> Option<(String, String)> {
    let schema: Text<'_> = match format {
        Format::Chat | Format::Responses => super::reading::schema(function.get("parameters")),
        Format::Messages => super::reading::schema(function.get("input_schema")),
        Format::Gemini => gemini::read_request::either_schema(
            function.either_case("parametersJsonSchema"),
            function.get("parameters"),
        ),
        Format::Converse => super::reading::schema(function.get("inputSchema").get("json")),
    };
    Some((
        function.get("name").text()?.into_owned(),
        schema.into_owned(),
    ))
}
