//! JSON Schemas, as each vendor takes them.
//!
//! OpenAI enforces a schema only if every property is required and no other is allowed. A schema that does not
//! qualify goes as it is, and is not marked strict. Anthropic and Bedrock enforce every output schema, and reject
//! bounds, so those move into the description.

use foldhash::HashSet;

use super::conversation::{Conversation, Output, Part, Role, Text, Turn};
use super::rules::OutputSchemas;
use crate::dialect::json::tree::{Node, object};
use crate::dialect::json::view::{Fields, Json, is_key};
use crate::util::text::pattern;

/// Keywords whose value is a map of schemas, and those whose value is a schema or a list of them.
const MAPS: [&str; 3] = ["properties", "$defs", "definitions"];
const NESTED: [&str; 5] = ["items", "prefixItems", "anyOf", "oneOf", "allOf"];

#[rustfmt::skip]
const EVERYWHERE: &[&str] = &[
    "type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf",
    "$ref", "$defs", "definitions", "title", "description", "default", "$schema",
];
#[rustfmt::skip]
const OPENAI_BOUNDS: &[&str] = &[
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems",
    "minLength", "maxLength", "pattern",
];
#[rustfmt::skip]
const STRING_FORMATS: &[&str] = &["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

fn parse(schema: &str) -> Json<'_> {
    Json::parse(schema).unwrap_or_default()
}

fn describes_object(fields: &Fields<'_>) -> bool {
    fields.get("type").raw().contains("\"object\"") || fields.get("properties").is_present()
}

fn is_common(key: &str, value: Json<'_>) -> bool {
    EVERYWHERE.contains(&key) || key == "format" && STRING_FORMATS.contains(&value.word())
}

fn anthropic_takes(key: &str, value: Json<'_>) -> bool {
    // It takes no lookaround, word boundary or reference to a group.
    let is_simple = || !pattern!(r"\(\?<?[=!]|\\\\[bB1-9]").is_match(value.raw());
    is_common(key, value)
        || key == "format" && value.word() == "uri"
        || key == "pattern" && is_simple()
}

/// Whether `holds` for a schema and for all that are inside it.
fn holds_throughout(schema: Json<'_>, holds: &impl Fn(&Fields<'_>) -> bool) -> bool {
    let fields = schema.fields();
    let inner = |(key, value): (&str, Json<'_>)| match key {
        _ if MAPS.contains(&key) => value
            .fields()
            .all()
            .all(|(_, inner)| holds_throughout(inner, holds)),
        _ if !NESTED.contains(&key) => true,
        _ if value.is_list() => value
            .items()
            .into_iter()
            .all(|inner| holds_throughout(inner, holds)),
        _ => holds_throughout(value, holds),
    };
    holds(&fields) && fields.all().all(inner)
}

fn has_type(fields: &Fields<'_>) -> bool {
    ["type", "anyOf", "oneOf", "allOf", "$ref"]
        .iter()
        .any(|key| fields.get(key).is_present())
}

pub(crate) fn suits_openai_strict(schema: &str) -> bool {
    let suits = |fields: &Fields<'_>| {
        let required: HashSet<&str> = fields
            .get("required")
            .items()
            .into_iter()
            .map(Json::word)
            .collect();
        let is_closed = fields.get("additionalProperties").raw() == "false"
            && fields
                .get("properties")
                .fields()
                .all()
                .all(|(name, _)| required.contains(name));
        let is_bare_reference = !fields.get("$ref").is_present() || fields.all().count() == 1;
        fields
            .all()
            .all(|(key, value)| is_common(key, value) || OPENAI_BOUNDS.contains(&key))
            && has_type(fields)
            && is_bare_reference
            && (is_closed || !describes_object(fields))
    };
    holds_throughout(parse(schema), &suits)
}

/// Whether Anthropic can enforce it with no change.
pub(crate) fn suits_anthropic_strict(schema: &str) -> bool {
    let suits = |fields: &Fields<'_>| {
        let is_closed = fields.get("additionalProperties").raw() == "false";
        fields.all().all(|(key, value)| anthropic_takes(key, value))
            && (is_closed || !describes_object(fields))
    };
    can_be_closed(schema) && holds_throughout(parse(schema), &suits)
}

/// Whether forbidding other properties leaves its meaning as it is. Anthropic takes no recursion either.
fn can_be_closed(schema: &str) -> bool {
    let can_close = |fields: &Fields<'_>| {
        let is_map = match fields.get("additionalProperties").raw() {
            "false" => false,
            "" => describes_object(fields) && !fields.get("properties").is_filled(),
            _ => true,
        };
        has_type(fields) && !is_map && !fields.get("allOf").is_present()
    };
    holds_throughout(parse(schema), &can_close) && !is_recursive(parse(schema))
}

/// Takes away definitions that refer to none that is left. Any that stay are in a circle.
fn is_recursive(schema: Json<'_>) -> bool {
    const MAX_DEFINITIONS: usize = 256;
    let definitions = schema.get("$defs").or(schema.get("definitions")).fields();
    let mut left: Vec<(&str, HashSet<&str>)> = definitions
        .all()
        .map(|(name, definition)| (name, names_referred_to(definition.raw())))
        .collect();
    while left.len() <= MAX_DEFINITIONS {
        let names: HashSet<&str> = left.iter().map(|(name, _)| *name).collect();
        let count = left.len();
        left.retain(|(_, referred_to)| !referred_to.is_disjoint(&names));
        if left.len() == count {
            break;
        }
    }
    !left.is_empty() || schema.raw().contains("\"#\"")
}

/// The last part of each reference such as `"#/$defs/name"`.
fn names_referred_to(schema: &str) -> HashSet<&str> {
    let references = schema.split('"').filter(|text| text.starts_with('#'));
    references
        .filter_map(|path| path.rsplit('/').next())
        .collect()
}

/// Copies a schema, with `change` applied to each schema directly inside it.
fn map_inner<'a>(key: &str, value: Json<'a>, change: fn(Json<'a>) -> Node<'a>) -> Node<'a> {
    if MAPS.contains(&key) {
        Node::Object(
            value
                .fields()
                .all()
                .map(|(name, inner)| (name, change(inner)))
                .collect(),
        )
    } else if !NESTED.contains(&key) {
        value.into()
    } else if value.is_list() {
        value.items().into_iter().map(change).collect()
    } else {
        change(value)
    }
}

/// The schema as Anthropic and Bedrock enforce it.
pub(crate) fn closed(schema: &str) -> Node<'_> {
    close(parse(schema))
}

fn close(schema: Json<'_>) -> Node<'_> {
    let fields = schema.fields();
    let mut closed = object();
    let mut notes: Vec<String> = fields
        .get("description")
        .text()
        .map(String::from)
        .into_iter()
        .collect();
    for (key, value) in fields.all() {
        match key {
            "description" | "additionalProperties" | "$schema" => {}
            "oneOf" => closed.push("anyOf", map_inner(key, value, close)),
            _ if anthropic_takes(key, value) => closed.push(key, map_inner(key, value, close)),
            _ => notes.push(format!("{key}: {}", value.raw())),
        }
    }
    closed
        .with_filled("description", notes.join("\n"))
        .with_some(
            "additionalProperties",
            describes_object(&fields).then_some(false),
        )
}

/// A tool's parameters. Vendors want them to say that they are an object, and some that it has properties.
pub(crate) fn parameters(schema: &str) -> Node<'_> {
    let fields = parse(schema).fields();
    let mut parameters = object().with("type", "object");
    let is_complete = holds_throughout(parse(schema), &|fields| !lacks_items(fields));
    for (key, value) in fields.present().filter(|(key, _)| *key != "type") {
        if is_complete {
            parameters.push(key, value);
        } else {
            parameters.push(key, map_inner(key, value, with_items));
        }
    }
    let names_properties = ["properties", "$ref"]
        .iter()
        .any(|key| fields.get(key).is_present());
    parameters.with_some("properties", (!names_properties).then(object))
}

fn lacks_items(fields: &Fields<'_>) -> bool {
    fields.get("type").word() == "array" && !fields.get("items").is_present()
}

/// OpenAI rejects an array that does not say what it holds, so such a one is said to hold anything.
fn with_items(schema: Json<'_>) -> Node<'_> {
    if !schema.is_object() {
        return schema.into();
    }
    let fields = schema.fields();
    let copied = fields
        .all()
        .map(|(key, value)| (key, map_inner(key, value, with_items)));
    Node::Object(copied.collect()).with_some("items", lacks_items(&fields).then(object))
}

/// Anthropic and OpenAI take no choice of schemas at the top of a tool's parameters.
pub(crate) fn is_union(schema: &str) -> bool {
    let fields = parse(schema).fields();
    ["anyOf", "oneOf", "allOf"]
        .iter()
        .any(|key| fields.get(key).is_present())
}

/// Google also takes its own upper-case names for types in a JSON Schema, and nobody else does.
pub(crate) fn with_lower_case_types(schema: Json<'_>) -> Text<'_> {
    let is_lower_case =
        |fields: &Fields<'_>| !fields.get("type").raw().contains(char::is_uppercase);
    if holds_throughout(schema, &is_lower_case) {
        schema.raw().into()
    } else {
        lower_types(schema).to_text().into()
    }
}

fn lower_types(schema: Json<'_>) -> Node<'_> {
    if !schema.is_object() {
        return schema.into();
    }
    let lowered = |(key, value)| match key {
        "type" => (key, Node::Raw(Json::raw(value).to_ascii_lowercase().into())),
        "additionalProperties" => (key, lower_types(value)),
        _ => (key, map_inner(key, value, lower_types)),
    };
    Node::Object(schema.fields().all().map(lowered).collect())
}

/// Turns Gemini's subset of OpenAPI into a JSON Schema.
pub(crate) fn from_openapi(schema: Json<'_>) -> Text<'static> {
    if schema.is_object() {
        convert_openapi(schema).to_text().into()
    } else {
        "".into()
    }
}

fn convert_openapi(schema: Json<'_>) -> Node<'_> {
    const RESPELT: [&str; 8] = [
        "anyOf",
        "additionalProperties",
        "minItems",
        "maxItems",
        "minLength",
        "maxLength",
        "minProperties",
        "maxProperties",
    ];
    let fields = schema.fields();
    let kind = fields.get("type").word().to_ascii_lowercase();
    let mut converted = object();
    for (key, value) in fields.present() {
        let key = RESPELT
            .into_iter()
            .find(|name| is_key(key.as_bytes(), name))
            .unwrap_or(key);
        match key {
            "type" if kind == "type_unspecified" => {}
            "type" if value.is_list() => {
                converted.push(key, Node::Raw(value.raw().to_ascii_lowercase().into()))
            }
            "type" => converted.push(key, kind.clone()),
            "nullable" | "propertyOrdering" | "property_ordering" => {}
            "format" if value.word() == "enum" => {}
            "example" => converted.push("examples", vec![value]),
            "defs" => converted.push("$defs", map_inner("$defs", value, convert_openapi)),
            "ref" => converted.push("$ref", value.word().replace("#/defs/", "#/$defs/")),
            // Google writes numbers as strings.
            "enum" if kind == "integer" || kind == "number" => {
                let number = |item: Json<'_>| {
                    let number = item.raw().trim_matches('"').parse::<serde_json::Number>();
                    Node::Raw(number.unwrap_or(0.into()).to_string().into())
                };
                converted.push(
                    key,
                    value.items().into_iter().map(number).collect::<Node<'_>>(),
                );
            }
            _ if RESPELT[2..].contains(&key) => converted.push(key, value.count()),
            _ => converted.push(key, map_inner(key, value, convert_openapi)),
        }
    }
    if fields.get("nullable").raw() == "true" {
        return object().with("anyOf", vec![converted, object().with("type", "null")]);
    }
    converted
}

/// Says in words what the format has no field for: JSON of any shape, or a schema that it would reject.
pub(crate) fn instruct_where_needed(conversation: &mut Conversation<'_>, supported: OutputSchemas) {
    const ANY_JSON: &str =
        "Answer with valid JSON and nothing else: no other words, and no code fence.";
    let takes_objects = supported == OutputSchemas::Objects;
    let instruction = match &conversation.output {
        Output::Text => return,
        _ if supported == OutputSchemas::Any => return,
        // OpenAI rejects its JSON mode unless the prompt has the word.
        Output::AnyJson if takes_objects && mentions_json(conversation) => return,
        Output::AnyJson => ANY_JSON.to_owned(),
        Output::Schema(output)
            if takes_objects && parse(&output.schema).get("type").word() == "object" =>
        {
            return;
        }
        Output::Schema(output) if !takes_objects && can_be_closed(&output.schema) => return,
        Output::Schema(output) => format!(
            "{ANY_JSON} It must match this JSON Schema: {}",
            output.schema
        ),
    };
    if !takes_objects || !matches!(conversation.output, Output::AnyJson) {
        conversation.output = Output::Text;
    }
    conversation.note("response_format");
    let after_system = conversation
        .turns
        .iter()
        .take_while(|turn| turn.role == Role::System)
        .count();
    conversation.turns.insert(
        after_system,
        Turn {
            role: Role::System,
            parts: vec![Part::Text(instruction.into())],
        },
    );
}

fn mentions_json(conversation: &Conversation<'_>) -> bool {
    conversation
        .parts()
        .filter_map(Part::as_text)
        .any(|text| text.contains("JSON") || text.contains("json"))
}
