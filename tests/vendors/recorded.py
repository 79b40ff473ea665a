"""Reads recorded answers: one JSON object a line, with `format`, `stream`, `headers`, and `body` or `body_base64`."""

import base64
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from botocore.eventstream import EventStreamBuffer

Json = dict[str, Any]


def recordings(path: str) -> list[Json]:
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def body_of(recording: Json) -> bytes:
    if "body_base64" in recording:
        return base64.b64decode(recording["body_base64"])
    body = recording["body"]
    return (body if isinstance(body, str) else json.dumps(body)).encode()


def documents(recording: Json) -> Iterator[Json]:
    """The whole answer, or each event of its stream."""
    body = body_of(recording)
    if "body_base64" in recording:
        frames = EventStreamBuffer()
        frames.add_data(body)
        yield from (json.loads(frame.payload) for frame in frames)
    elif body.lstrip().startswith(b"{"):
        yield json.loads(body)
    else:
        lines = (line[5:].strip() for line in body.splitlines() if line.startswith(b"data:"))
        yield from (json.loads(line) for line in lines if line.startswith(b"{"))


def path_of(recording: Json) -> str:
    paths = {
        "chat": ("/chat/completions",) * 2,
        "responses": ("/responses",) * 2,
        "messages": ("/messages",) * 2,
        "gemini": ("/models/m:generateContent", "/models/m:streamGenerateContent?alt=sse"),
        "converse": ("/model/m/converse", "/model/m/converse-stream"),
    }
    return paths[recording["format"]][bool(recording["stream"])]


def content_type(recording: Json) -> str:
    return recording["headers"].get("content-type", "application/json")


def read_by(program: str, cases: list[tuple[Json, str, str]]) -> list[Json]:
    """What the example `read` makes of each recording, as the answer of this preset and model."""

    def line(recording: Json, preset: str, model: str) -> str:
        request = recording["request"]
        request = json.loads(request) if isinstance(request, str) else request
        case = {"preset": preset, "model": model, "path": path_of(recording), "request": request}
        return json.dumps(case | {"content_type": content_type(recording), "body": list(body_of(recording))})

    lines = "\n".join(line(*case) for case in cases)
    printed = subprocess.run([program], input=lines, capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in printed.split("\n") if line]
