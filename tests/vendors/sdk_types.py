"""Checks a request against the types in its vendor's own SDK."""

import collections.abc
import functools
import json
import types
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

import botocore.session
import botocore.validate
import pydantic
from anthropic.types.message_create_params import MessageCreateParams
from google.genai import types as gemini
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams
from typing_extensions import get_type_hints, is_typeddict

# DeepSeek's field, and those that version 2023-06-01 of Anthropic's API takes and its newest SDK has dropped.
BEYOND_SDKS = {"reasoning_content", "temperature", "top_p", "top_k"}


class GeminiRequest(pydantic.BaseModel, extra="forbid"):
    contents: list[gemini.Content]
    systemInstruction: gemini.Content | None = None
    generationConfig: gemini.GenerationConfig | None = None
    tools: list[gemini.Tool] | None = None
    toolConfig: gemini.ToolConfig | None = None


@functools.cache
def fields_of(typed_dict: type) -> dict[str, Any]:
    return get_type_hints(typed_dict, include_extras=True)


def fits(value: Any, hint: Any) -> bool:
    """Pydantic would skip unknown keys, and never look inside an `Iterable`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hasattr(hint, "__value__"):
        return fits(value, hint.__value__)
    if origin in (Required, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(hint):
        return isinstance(value, dict) and fits_fields(value, fields_of(hint))
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin is not None:
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return isinstance(value, int | float if hint is float else hint)


def fits_fields(value: dict[str, Any], fields: dict[str, Any]) -> bool:
    has_required = all(key in value for key, hint in fields.items() if get_origin(hint) is Required)
    return has_required and all(fits(item, fields[key]) if key in fields else key in BEYOND_SDKS for key, item in value.items())


@functools.cache
def converse_shape() -> Any:
    return botocore.session.get_session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def faults(target: str, body: dict[str, Any]) -> Iterator[str]:
    if target == "converse":
        report = botocore.validate.ParamValidator().validate(body | {"modelId": "model"}, converse_shape())
        if report.has_errors():
            yield report.generate_report()
    elif target == "gemini":
        try:
            GeminiRequest.model_validate_json(json.dumps(body))
        except pydantic.ValidationError as error:
            yield str(error)
    else:
        hint = {"chat": CompletionCreateParams, "responses": ResponseCreateParams, "messages": MessageCreateParams}
        if not fits(body, hint[target]):
            yield f"it does not fit the SDK's types: {json.dumps(body)}"
