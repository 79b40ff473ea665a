//! Reads a request of Gemini, whose keys can each be in camel case or in snake case.

use crate::dialect::json::view::{Fields, Json, is_key};
use crate::dialect::neutral::conversation::{
    Conversation, FunctionCall, Output, OutputSchema, Part, Role, Text, Tool, ToolChoice,
    ToolResult,
};
use crate::dialect::neutral::read_media;
use crate::dialect::neutral::reading::{
    Result, cannot_carry, cannot_carry_type, check_fields, is_true, text, texts,
};
use crate::dialect::neutral::schema::{from_openapi, with_lower_case_types};

const READ: &[&str] = &[
    "model",
    "contents",
    "systemInstruction",
    "generationConfig",
    "tools",
    "toolConfig",
    "safetySettings",
];
const HINTS: &[&str] = &["labels", "serviceTier", "store"];
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "maxOutputTokens", "stopSequences", "temperature", "topP", "topK", "responseMimeType", "responseSchema",
    "responseJsonSchema", "responseModalities", "thinkingConfig",
];
const SETTING_HINTS: &[&str] = &[
    "seed",
    "presencePenalty",
    "frequencyPenalty",
    "mediaResolution",
    "routingConfig",
];
/// What a part can have beside its content.
const PART_HINTS: &[&str] = &[
    "thought",
    "thoughtSignature",
    "mediaResolution",
    "partMetadata",
];

pub(crate) fn read<'a>(body: &Fields<'a>) -> Result<Conversation<'a>> {
    let mut changed = check_fields(body, READ, HINTS)?;
    let settings = body.either_case("generationConfig").fields();
    changed.extend(check_fields(&settings, SETTINGS, SETTING_HINTS)?);
    if texts(settings.either_case("responseModalities"))?
        .iter()
        .any(|modality| !modality.eq_ignore_ascii_case("text"))
    {
        return Err(cannot_carry("output other than text"));
    }
    // A setting that only switches a filter off protects nobody.
    let blocks_nothing =
        |setting: &Fields<'_>| matches!(setting.get("threshold").word(), "BLOCK_NONE" | "OFF");
    if !list(body.either_case("safetySettings"))
        .iter()
        .all(blocks_nothing)
    {
        return Err(cannot_carry("`safetySettings`"));
    }
    let mut conversation = Conversation {
        output: output(&settings)?,
        output_cap: settings.either_case("maxOutputTokens").count(),
        stop: texts(settings.either_case("stopSequences"))?,
        temperature: settings.get("temperature").number(),
        top_p: settings.either_case("topP").number(),
        top_k: settings.either_case("topK").count(),
        changed,
        ..Conversation::default()
    };
    conversation.answer_options.usage = true;
    conversation.answer_options.reasoning = is_true(
        settings
            .either_case("thinkingConfig")
            .fields()
            .either_case("includeThoughts"),
    );

    conversation.add(Role::System, parts(body.either_case("systemInstruction"))?);
    for turn in one_or_many(body.get("contents")) {
        let role = match turn.get("role").word() {
            "model" | "assistant" => Role::Assistant,
            "system" => Role::System,
            _ => Role::User,
        };
        conversation.add(role, parts(turn)?);
    }
    for tool in list(body.get("tools")) {
        read_tool(&tool, &mut conversation)?;
    }
    let calling = body
        .either_case("toolConfig")
        .fields()
        .either_case("functionCallingConfig");
    read_tool_choice(&calling.fields(), &mut conversation)?;
    Ok(conversation)
}

/// Google takes one value in the place of a list.
fn one_or_many(value: Json<'_>) -> Vec<Json<'_>> {
    if value.is_list() {
        value.items()
    } else {
        Vec::from_iter(value.is_present().then_some(value))
    }
}

fn list(value: Json<'_>) -> Vec<Fields<'_>> {
    one_or_many(value).into_iter().map(Json::fields).collect()
}

fn parts(holder: Json<'_>) -> Result<Vec<Part<'_>>> {
    if let Some(text) = holder.text() {
        return Ok(vec![Part::Text(text)]);
    }
    let mut parts = Vec::new();
    for part in one_or_many(holder.get("parts")) {
        if !part.is_object() {
            return Err(cannot_carry("a part that is not an object"));
        }
        read_part(&part.fields(), &mut parts)?;
    }
    Ok(parts)
}

fn read_part<'a>(part: &Fields<'a>, into: &mut Vec<Part<'a>>) -> Result<()> {
    let signature = part.either_case("thoughtSignature");
    for (key, value) in part.present() {
        let is = |name: &str| is_key(key.as_bytes(), name);
        let inner = value.fields();
        if is("text") && is_true(part.get("thought")) {
            into.push(match signature.is_filled() {
                true => Part::SealedReasoning,
                false => Part::Reasoning(text(value)?),
            });
        } else if is("text") {
            into.push(Part::Text(text(value)?));
        } else if is("inlineData") {
            into.push(read_media::inline(
                text(inner.either_case("mimeType"))?,
                text(inner.get("data"))?,
                text(inner.either_case("displayName"))?,
            )?);
        } else if is("fileData") {
            into.push(read_media::at_url(
                text(inner.either_case("fileUri"))?,
                linked_type(&inner)?,
                "".into(),
            )?);
        } else if is("functionCall") {
            into.push(Part::Call(FunctionCall {
                id: text(inner.get("id"))?,
                name: text(inner.get("name"))?,
                arguments: inner.get("args").raw().into(),
                signature: signature.text().unwrap_or_default(),
            }));
        } else if is("functionResponse") {
            into.push(Part::Result(result(value)?));
        } else if !PART_HINTS.iter().any(|hint| is(hint)) {
            return Err(cannot_carry_type("a part", key));
        }
    }
    Ok(())
}

/// A link with no type is a video on YouTube.
fn linked_type<'a>(file: &Fields<'a>) -> Result<Text<'a>> {
    let media_type = text(file.either_case("mimeType"))?;
    Ok(if media_type.is_empty() {
        "video/mp4".into()
    } else {
        media_type
    })
}

/// The keys `output` and `error` only wrap what the tool said.
fn result(holder: Json<'_>) -> Result<ToolResult<'_>> {
    let fields = holder.fields();
    let response = fields.get("response");
    let keys: Vec<&str> = response.fields().present_keys().collect();
    let said = match keys[..] {
        [key @ ("output" | "error")] => response.get(key),
        _ => response,
    };
    let mut content = vec![Part::Text(said.text().unwrap_or(said.raw().into()))];
    content.extend(parts(holder)?);
    Ok(ToolResult {
        call_id: text(fields.get("id"))?,
        name: text(fields.get("name"))?,
        content,
        is_error: keys == ["error"],
    })
}

fn read_tool<'a>(tool: &Fields<'a>, conversation: &mut Conversation<'a>) -> Result<()> {
    let is_providers = |key: &&str| !is_key(key.as_bytes(), "functionDeclarations");
    conversation
        .provider_tools
        .extend(tool.present_keys().filter(is_providers));
    for function in list(tool.either_case("functionDeclarations")) {
        conversation.tools.push(Tool {
            name: text(function.get("name"))?,
            description: text(function.get("description"))?,
            schema: either_schema(
                function.either_case("parametersJsonSchema"),
                function.get("parameters"),
            ),
            is_strict: false,
        });
    }
    Ok(())
}

pub(crate) fn either_schema<'a>(plain: Json<'a>, openapi: Json<'a>) -> Text<'a> {
    if plain.is_present() {
        with_lower_case_types(plain)
    } else {
        from_openapi(openapi)
    }
}

fn read_tool_choice<'a>(calling: &Fields<'a>, conversation: &mut Conversation<'a>) -> Result<()> {
    let allowed = texts(calling.either_case("allowedFunctionNames"))?;
    conversation.tool_choice = match (
        &*calling.get("mode").word().to_ascii_uppercase(),
        &allowed[..],
    ) {
        ("" | "MODE_UNSPECIFIED", _) => ToolChoice::Unsaid,
        ("AUTO" | "VALIDATED", _) => ToolChoice::Auto,
        ("NONE", _) => ToolChoice::None,
        ("ANY", [only]) => ToolChoice::Named(only.clone()),
        ("ANY", _) => ToolChoice::Any,
        (other, _) => return Err(cannot_carry_type("a tool mode", other)),
    };
    if !allowed.is_empty() && !matches!(conversation.tool_choice, ToolChoice::Named(_)) {
        conversation.allow_only(&allowed);
    }
    Ok(())
}

pub(crate) fn output<'a>(settings: &Fields<'a>) -> Result<Output<'a>> {
    let schema = either_schema(
        settings.either_case("responseJsonSchema"),
        settings.either_case("responseSchema"),
    );
    match &*text(settings.either_case("responseMimeType"))? {
        "" | "text/plain" if schema.is_empty() => Ok(Output::Text),
        "application/json" if schema.is_empty() => Ok(Output::AnyJson),
        "" | "application/json" => Ok(Output::Schema(OutputSchema::strict(schema))),
        other => Err(cannot_carry_type("output", other)),
    }
}
