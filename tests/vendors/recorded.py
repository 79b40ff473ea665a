"""Reads recorded answers: one JSON object a line, with `format`, `stream`, `headers`, and `body` or `body_base64`."""

import base64
import json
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
