"""The rules that vendors enforce and that their SDKs' types do not show."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass
class Step:
    """One part of a conversation. `key` pairs a call with its result."""

    role: str
    kind: str
    key: str = ""


def inside(value: Any) -> Iterator[Json]:
    """Every object in a value."""
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from inside(inner)


def pairing(steps: list[Step], id_pattern: str | None) -> Iterator[str]:
    """Each call's result comes before anything else that the user says."""
    open_calls: list[str] = []
    for step in steps:
        if step.kind == "call":
            open_calls.append(step.key)
        elif step.kind == "result" and (not open_calls or open_calls.pop(0) != step.key):
            yield f"the result {step.key} is not for the next call"
        elif step.kind == "other" and step.role != "assistant" and open_calls:
            yield f"the call {open_calls[0]} is not followed by its result"
    if open_calls:
        yield "a call has no result"
    ids = [step.key for step in steps if step.kind == "call"]
    if id_pattern and (len(set(ids)) < len(ids) or not all(re.fullmatch(id_pattern, id) for id in ids)):
        yield f"the ids {ids} are not valid and unique"


def alternation(turns: list[Json], parts: str) -> Iterator[str]:
    if not turns or any((turn["role"] == "user") != (place % 2 == 0) for place, turn in enumerate(turns)):
        yield "the user and the model do not take turns"
    if not all(turn[parts] for turn in turns):
        yield "a turn is empty"
    blocks = [block for turn in turns for block in turn[parts]]
    if any(not block["text"].strip() for block in blocks if "text" in block):
        yield "a text is blank"


def names(tools: list[Json], pattern: str) -> Iterator[str]:
    yield from (f"the name {tool['name']} is not valid" for tool in tools if not re.fullmatch(pattern, tool["name"]))


def openai_strictness(holders: list[Json]) -> Iterator[str]:
    for holder in holders:
        schema = holder.get("parameters") or holder["schema"]
        if schema.get("type") != "object":
            yield "a schema is not of an object"
        for inner in inside(schema) if holder.get("strict") else []:
            is_closed = inner.get("additionalProperties") is False
            if inner.get("type") == "object" and not (
                is_closed and {*inner.get("properties", {})} == {*inner.get("required", [])}
            ):
                yield "a strict schema has optional or other properties"


def anthropic_strictness(schemas: list[Json]) -> Iterator[str]:
    for inner in inside(schemas):
        if inner.get("type") == "object" and inner.get("additionalProperties") is not False:
            yield "an enforced schema allows other properties"
        if isinstance(inner.get("type"), str) and inner.keys() & {"minimum", "maximum", "minLength", "maxLength", "maxItems"}:
            yield "an enforced schema has bounds"


def openai_json_mode(output: Json, prompt: Any) -> Iterator[str]:
    if output.get("type") == "json_object" and "json" not in json.dumps(prompt).lower():
        yield "JSON mode needs the word in the prompt"


def chat(body: Json) -> Iterator[str]:
    steps = []
    for message in body["messages"]:
        kind = "result" if message["role"] == "tool" else "other"
        steps.append(Step(message["role"], kind, message.get("tool_call_id", "")))
        steps += [Step("assistant", "call", call["id"]) for call in message.get("tool_calls", [])]
        if any(not isinstance(json.loads(call["function"]["arguments"]), dict) for call in message.get("tool_calls", [])):
            yield "arguments are not an object"
    functions = [tool["function"] for tool in body.get("tools", [])]
    output = body.get("response_format", {})
    yield from pairing(steps, r".{1,40}")
    yield from names(functions, r"[\w-]{1,64}")
    yield from openai_strictness(functions + ([output["json_schema"]] if "json_schema" in output else []))
    yield from openai_json_mode(output, body["messages"])
    if len(body.get("stop", [])) > 4 or len(body.get("user", "")) > 64 or "n" in body:
        yield "`stop`, `user` or `n` is past its limit"


def responses(body: Json) -> Iterator[str]:
    kinds = {"function_call": "call", "function_call_output": "result"}
    steps = [Step(item.get("role", ""), kinds.get(item.get("type"), "other"), item.get("call_id", "")) for item in body["input"]]
    output = body.get("text", {}).get("format", {})
    yield from pairing(steps, r".{1,64}")
    yield from names(body.get("tools", []), r"[\w-]{1,64}")
    yield from openai_strictness(body.get("tools", []) + ([output] if "schema" in output else []))
    yield from openai_json_mode(output, body["input"])
    if body.get("store") is not False or body.get("max_output_tokens", 16) < 16:
        yield "it would be stored, or its cap is too low"
    if any(item.get("type") == "reasoning" or "id" in item for item in body["input"]):
        yield "it names items that OpenAI has never seen"


def messages(body: Json) -> Iterator[str]:
    kinds = {"tool_use": "call", "tool_result": "result"}
    blocks = [(turn["role"], block) for turn in body["messages"] for block in turn["content"]]
    steps = [
        Step(role, kinds.get(block["type"], "other"), block.get("id") or block.get("tool_use_id", "")) for role, block in blocks
    ]
    enforced = [tool["input_schema"] for tool in body.get("tools", []) if tool.get("strict")]
    yield from alternation(body["messages"], "content")
    yield from pairing(steps, r"[a-zA-Z0-9_-]+")
    yield from names(body.get("tools", []), r"[a-zA-Z0-9_-]{1,128}")
    yield from anthropic_strictness([*enforced, body.get("output_config", {})])
    if sum("cache_control" in inner for inner in inside(body)) > 4 or body.get("temperature", 0) > 1:
        yield "its cache points or its temperature are past their limits"
    if any(block["type"] == "thinking" for _, block in blocks):
        yield "it has thinking that Anthropic did not sign"


def gemini(body: Json) -> Iterator[str]:
    steps = []
    for turn in body["contents"]:
        for part in turn["parts"]:
            kind = "call" if "functionCall" in part else "result" if "functionResponse" in part else "other"
            name = (part.get("functionCall") or part.get("functionResponse") or {}).get("name", "")
            steps.append(Step(turn["role"].replace("model", "assistant"), kind, name))
            if kind == "call" and "thoughtSignature" not in part:
                yield "a call has no signature"
    functions = [function for tool in body.get("tools", []) for function in tool["functionDeclarations"]]
    settings = body.get("generationConfig", {})
    # Results have a turn to themselves, so the user's next turn may follow it at once.
    turns: list[Json] = []
    follows_results = False
    for turn in body["contents"]:
        results = ["functionResponse" in part for part in turn["parts"]]
        if any(results) and not all(results):
            yield "a result shares its turn"
        if not (follows_results and turn["role"] == "user" and not any(results)):
            turns.append(turn)
        follows_results = any(results)
    yield from alternation(turns, "parts")
    yield from pairing(steps, None)
    yield from names(functions, r"[a-zA-Z_][\w.:-]{0,127}")
    if "responseJsonSchema" in settings and settings.get("responseMimeType") != "application/json":
        yield "a schema needs its media type"


def converse(body: Json) -> Iterator[str]:
    steps = []
    for turn in body["messages"]:
        for block in turn["content"]:
            kind = "call" if "toolUse" in block else "result" if "toolResult" in block else "other"
            steps.append(Step(turn["role"], kind, (block.get("toolUse") or block.get("toolResult") or {}).get("toolUseId", "")))
        if any("document" in block for block in turn["content"]) and not any("text" in block for block in turn["content"]):
            yield "a document has no text beside it"
    documents = [inner["name"] for inner in inside(body["messages"]) if {"name", "source", "format"} <= inner.keys()]
    schemas = [json.loads(inner["schema"]) for inner in inside(body.get("outputConfig")) if "schema" in inner]
    yield from alternation(body["messages"], "content")
    yield from pairing(steps, r"[a-zA-Z0-9_.:-]{1,64}")
    tools = body.get("toolConfig", {}).get("tools", [])
    if sum("cachePoint" in inner for inner in inside(body)) > 4:
        yield "it has more than four cache points"
    yield from names([tool["toolSpec"] for tool in tools if "cachePoint" not in tool], r"[a-zA-Z0-9_-]{1,64}")
    yield from anthropic_strictness(schemas)
    if any(step.kind != "other" for step in steps) and "toolConfig" not in body:
        yield "tool blocks need a `toolConfig`"
    if len(set(documents)) < len(documents) or not all(re.fullmatch(r"([a-zA-Z0-9()\[\]-]+ ?)+", name) for name in documents):
        yield f"the documents' names {documents} are not valid and unique"
    if body.get("inferenceConfig", {}).get("temperature", 0) > 1:
        yield "the temperature is above 1"


RULES: dict[str, Callable[[Json], Iterator[str]]] = {
    rules.__name__: rules for rules in (chat, responses, messages, gemini, converse)
}


def faults(target: str, body: Json) -> Iterator[str]:
    return RULES[target](body)
