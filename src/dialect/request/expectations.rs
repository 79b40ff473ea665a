//! The schemas that a request sets for its answer. Unlike a translation, this passes over all else that it holds.

use foldhash::HashMap;

use super::scan::Scan;
use crate::dialect::formats::descriptor::Descriptor;
use crate::dialect::formats::format::Format;
use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::conversation::Output;
use crate::types::payload::HttpRequest;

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
    pub(crate) fn of(format: Format, request: &HttpRequest) -> Self {
        let read = |body: &Fields<'_>| Self::read(format.descriptor(), body);
        Scan::peek(request)
            .with_decodable_fields(read)
            .unwrap_or_default()
    }

    fn read(format: &Descriptor, body: &Fields<'_>) -> Self {
        let schemas = &format.codec.schemas;
        let mut tools = HashMap::default();
        let listed = body.at(format.request.tools).items();
        for function in listed
            .into_iter()
            .flat_map(schemas.functions)
            .map(Json::fields)
        {
            if let Some(name) = function.get("name").text() {
                tools.insert(
                    name.into_owned(),
                    (schemas.of_function)(&function).into_owned(),
                );
            }
        }
        Self {
            lists_all_tools: schemas.lists_all_tools && !tools.is_empty(),
            tools,
            output: match (schemas.of_output)(body).unwrap_or_default() {
                Output::Text => None,
                Output::AnyJson => Some(String::new()),
                Output::Schema(output) => Some(output.schema.into_owned()),
            },
        }
    }
}
