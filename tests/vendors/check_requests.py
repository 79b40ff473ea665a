"""Checks that each vendor would accept the requests that the gateway translates for it.

Usage: check_requests.py GATEWAY REQUESTS.jsonl...

Each line of a file has a `format`, a `request` (JSON, or JSON in a string) and perhaps `stream`. Every request goes to a
target of each other format, on loopback. What arrives is checked against that vendor's own SDK, and against the
rules in rules.py. Requests to Bedrock are signed, and the signature is compared with botocore's.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, ClassVar

import rules
import sdk_types
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

APIS = {
    "chat": "openai-chat",
    "responses": "openai-responses",
    "messages": "anthropic",
    "gemini": "gemini",
    "converse": "bedrock",
}
# An ARN has the colons and slashes that a signature must encode twice.
MODEL = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.example.model-v1:0"
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "made-up", "AWS_SESSION_TOKEN": "session"}


@dataclass
class Arrival:
    path: str
    headers: dict[str, str]
    body: bytes


class Target(BaseHTTPRequestHandler):
    """Keeps each request, and rejects it."""

    arrivals: ClassVar[list[Arrival]] = []

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.arrivals.append(Arrival(self.path, {name.lower(): value for name, value in self.headers.items()}, body))
        self.send_response(400)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def gateway(program: str, target_url: str) -> Iterator[str]:
    """A gateway with one route for each format, named after it."""
    config = "breaker.failures = 1_000_000\nretry.max_attempts = 1\nproviders.converse.aws_region = 'us-east-1'\n"
    for name, api in APIS.items():
        config += f"providers.{name}.api = '{api}'\nproviders.{name}.base_url = '{target_url}'\n"
        config += f"routes.{name}.targets = ['{name}/{MODEL}']\n"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "gateway.toml")
        file.write_text(config)
        command = [program, "--config", str(file), "--listen", "127.0.0.1:0"]
        environment = os.environ | AWS_KEYS | {"RUST_LOG": "off"}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process.stderr.readline().removeprefix("listening on ").strip()
            finally:
                process.kill()


def send(url: str, case: dict[str, Any], route: str) -> Arrival | None:
    body = json.loads(case["request"]) if isinstance(case["request"], str) else case["request"]
    is_stream = case.get("stream", False)
    if case["format"] == "gemini":
        path = f"/v1beta/models/{route}:" + ("streamGenerateContent?alt=sse" if is_stream else "generateContent")
    elif case["format"] == "converse":
        path = f"/model/{route}/" + ("converse-stream" if is_stream else "converse")
    else:
        path = "/v1/chat/completions" if case["format"] == "chat" else f"/v1/{case['format']}"
        body = body | {"model": route}
    Target.arrivals.clear()
    with suppress(urllib.error.HTTPError):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + path, json.dumps(body).encode())
    return Target.arrivals[0] if Target.arrivals else None


def signature_faults(arrival: Arrival, origin: str) -> Iterator[str]:
    authorization = arrival.headers["authorization"]
    names = authorization.split("SignedHeaders=")[1].split(",")[0].split(";")
    request = AWSRequest("POST", origin + arrival.path, {name: arrival.headers[name] for name in names}, arrival.body)
    request.context["timestamp"] = arrival.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*AWS_KEYS.values()), "bedrock", "us-east-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    if not authorization.endswith(f"Signature={signature}") or "x-amz-security-token" not in names:
        yield "the signature is not botocore's"


def main() -> int:
    program, *files = sys.argv[1:]
    server = ThreadingHTTPServer(("127.0.0.1", 0), Target)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    origin = f"http://127.0.0.1:{server.server_port}"
    cases = [json.loads(line) for file in files for line in Path(file).read_text(encoding="utf-8").split("\n") if line]
    tally: Counter[str] = Counter()
    with gateway(program, origin) as url:
        for case, target in ((case, target) for case in cases for target in APIS if target != case["format"]):
            arrival = send(url, case, target)
            if arrival is None:
                faults = ["it was not carried"] if case.get("must_be_carried") else []
            else:
                body = json.loads(arrival.body)
                faults = [*sdk_types.faults(target, body), *rules.faults(target, body)]
                faults += signature_faults(arrival, origin) if target == "converse" else []
            tally["rejected" if faults else "accepted" if arrival else "skipped"] += 1
            for fault in faults:
                print(f"{case['format']} to {target}, {case['source']}: {fault[:300]}")
    print(dict(tally))
    return int(tally["rejected"] > 0 or tally["accepted"] == 0)


if __name__ == "__main__":
    sys.exit(main())
