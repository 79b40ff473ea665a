"""Compares the text and the tool calls that our reader finds in recorded answers with what the vendors' own SDKs do.

Usage: check_answers.py READ_EXAMPLE RECORDINGS.jsonl

Each SDK calls a server on loopback that gives it the recorded answer.
"""

import json
import logging
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, ClassVar

import anthropic
import boto3
import openai
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState
from recorded import Json, body_of, content_type, read_by, recordings

# The text, and each call's id, name and arguments.
Said = tuple[str, list[tuple[str, str, Any]]]
Reader = Callable[[bool], Said]


class Replay(BaseHTTPRequestHandler):
    recording: ClassVar[Json] = {}

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        body = body_of(self.recording)
        self.send_response(200)
        self.send_header("content-type", content_type(self.recording))
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}") or {}
    except ValueError:
        return arguments


def words(content: Any) -> str:
    """Mistral's content is a list of chunks, which OpenAI's SDK passes on as it is."""
    if isinstance(content, list):
        return "".join(chunk.get("text", "") for chunk in content if chunk["type"] == "text")
    return content or ""


def chat_reader(url: str) -> Reader:
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)

    def read(is_stream: bool) -> Said:
        answer = client.chat.completions.create(model="m", messages=[], stream=is_stream)
        if is_stream:
            state = ChatCompletionStreamState()
            for chunk in answer:
                state.handle_chunk(chunk)
            answer = state.current_completion_snapshot
        message = answer.choices[0].message
        calls = [(it.id, it.function.name, parsed(it.function.arguments)) for it in message.tool_calls or []]
        return words(message.content) + (message.refusal or ""), calls

    return read


def responses_reader(url: str) -> Reader:
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)

    def read(is_stream: bool) -> Said:
        answer = client.responses.create(model="m", input="", stream=is_stream)
        if is_stream:
            answer = [event.response for event in answer if hasattr(event, "response")][-1]
        calls = [it for it in answer.output if it.type == "function_call"]
        return answer.output_text, [(it.call_id, it.name, parsed(it.arguments)) for it in calls]

    return read


def messages_reader(url: str) -> Reader:
    messages = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0).beta.messages

    def read(is_stream: bool) -> Said:
        if is_stream:
            with messages.stream(model="m", messages=[], max_tokens=1) as stream:
                blocks = stream.get_final_message().content
        else:
            blocks = messages.create(model="m", messages=[], max_tokens=1).content
        text = "".join(block.text for block in blocks if block.type == "text")
        return text, [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"]

    return read


def gemini_reader(url: str) -> Reader:
    client = genai.Client(api_key="none", http_options={"base_url": url})

    def read(is_stream: bool) -> Said:
        if is_stream:
            chunks = list(client.models.generate_content_stream(model="m", contents="Hi"))
        else:
            chunks = [client.models.generate_content(model="m", contents="Hi")]
        calls = [call for chunk in chunks for call in chunk.function_calls or []]
        return "".join(chunk.text or "" for chunk in chunks), [(it.id or "", it.name, it.args or {}) for it in calls]

    return read


def converse_reader(url: str) -> Reader:
    """boto3 has no helper that joins a stream's events."""
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("bedrock-runtime", endpoint_url=url, region_name="us-east-1", **keys)

    def read(is_stream: bool) -> Said:
        if not is_stream:
            blocks = client.converse(modelId="m")["output"]["message"]["content"]
            cited = (part for block in blocks for part in block.get("citationsContent", {}).get("content", [block]))
            uses = [block["toolUse"] for block in blocks if "toolUse" in block]
            text = "".join(part.get("text", "") for part in cited)
        else:
            text, by_index = "", {}
            for event in client.converse_stream(modelId="m")["stream"]:
                start, delta = event.get("contentBlockStart", {}), event.get("contentBlockDelta", {})
                if "toolUse" in start.get("start", {}):
                    by_index[start["contentBlockIndex"]] = start["start"]["toolUse"] | {"input": ""}
                if "toolUse" in delta.get("delta", {}):
                    by_index[delta["contentBlockIndex"]]["input"] += delta["delta"]["toolUse"]["input"]
                text += delta.get("delta", {}).get("text", "")
            uses = [use | {"input": parsed(use["input"])} for use in by_index.values()]
        return text, [(it["toolUseId"], it["name"], it["input"]) for it in uses if it.get("type") != "server_tool_use"]

    return read


def main(program: str, path: str) -> int:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", UserWarning)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Replay)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    readers = {
        "chat": chat_reader(url),
        "responses": responses_reader(url),
        "messages": messages_reader(url),
        "gemini": gemini_reader(url),
        "converse": converse_reader(url),
    }
    recorded = recordings(path)
    tally: Counter[str] = Counter()
    for recording, ours in zip(recorded, read_by(program, [(it, "any", "m") for it in recorded]), strict=True):
        Replay.recording = recording
        try:
            theirs = readers[recording["format"]](recording["stream"])
        except (openai.APIError, AssertionError, LookupError, TypeError, RuntimeError) as error:
            verdict, theirs = "the SDK fails", repr(error)
        else:
            calls = [(call_id, name, parsed(arguments)) for call_id, name, arguments in ours.get("calls", [])]
            is_same = (ours.get("text", ""), calls) == theirs
            is_failed = b'"UNEXPECTED_TOOL_CALL"' in body_of(recording) and "error" in ours
            verdict = "same" if is_same else "Gemini marks it as failed" if is_failed else "different"
        tally[verdict] += 1
        if verdict != "same":
            print(f"{verdict}: {recording['source']}: {str(ours)[:200]} for {str(theirs)[:200]}")
    print(dict(tally))
    return int(tally["different"] > 0 or not recorded)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
