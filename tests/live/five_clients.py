"""Each vendor's own Python client holds a streamed conversation through a gateway. `clients.rs` sets up the routes."""

import os
import sys
import unittest
from collections.abc import Callable, Iterator
from typing import Any

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import openai
from google import genai

ORIGIN = sys.argv[1].removesuffix("/v1")
QUESTIONS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}
CAP = 24
Ask = Callable[[str], str]
check = unittest.TestCase()
openai_client = openai.OpenAI(base_url=f"{ORIGIN}/v1", api_key="unused", max_retries=0, _strict_response_validation=True)


def chat(route: str) -> Ask:
    history: list[Any] = []

    def ask(question: str) -> str:
        history.append({"role": "user", "content": question})
        stream = openai_client.chat.completions.create(model=route, messages=history, max_tokens=CAP, temperature=0, stream=True)
        answer = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
        history.append({"role": "assistant", "content": answer})
        return answer

    return ask


def responses(route: str) -> Ask:
    history: list[Any] = []

    def ask(question: str) -> str:
        history.append({"role": "user", "content": question})
        with openai_client.responses.stream(model=route, input=history, max_output_tokens=CAP, temperature=0) as stream:
            last = list(stream)[-1]
        if last.type == "response.failed":
            raise openai.OpenAIError(last.response.error.message)
        response = last.response
        check.assertGreater(response.usage.output_tokens, 0)
        history.extend(item.model_dump(exclude_none=True) for item in response.output)
        return response.output_text

    return ask


def messages(route: str) -> Ask:
    client = anthropic.Anthropic(base_url=ORIGIN, api_key="unused", max_retries=0)
    history: list[Any] = []

    def ask(question: str) -> str:
        history.append({"role": "user", "content": question})
        with client.messages.stream(model=route, messages=history, max_tokens=CAP, extra_body={"temperature": 0}) as stream:
            message = stream.get_final_message()
        check.assertGreater(message.usage.output_tokens, 0)
        history.append({"role": "assistant", "content": message.content})
        return message.content[0].text

    return ask


gemini_client = genai.Client(api_key="unused", http_options={"base_url": ORIGIN, "api_version": "v1beta"})


def gemini(route: str) -> Ask:
    conversation = gemini_client.chats.create(model=route, config={"max_output_tokens": CAP, "temperature": 0})

    def ask(question: str) -> str:
        turns_before = len(conversation.get_history(curated=True))
        chunks = list(conversation.send_message_stream(question))
        check.assertGreater(chunks[-1].usage_metadata.candidates_token_count, 0)
        check.assertGreater(len(conversation.get_history(curated=True)), turns_before)
        return "".join(chunk.text or "" for chunk in chunks)

    return ask


def converse(route: str) -> Ask:
    client = boto3.client(
        "bedrock-runtime",
        endpoint_url=ORIGIN,
        region_name="us-east-1",
        aws_access_key_id="unused",
        aws_secret_access_key="unused",
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )
    history: list[Any] = []

    def ask(question: str) -> str:
        history.append({"role": "user", "content": [{"text": question}]})
        settings = {"maxTokens": CAP, "temperature": 0}
        events = list(client.converse_stream(modelId=route, messages=history, inferenceConfig=settings)["stream"])
        check.assertGreater(events[-1]["metadata"]["usage"]["outputTokens"], 0)
        answer = "".join(event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event)
        history.append({"role": "assistant", "content": [{"text": answer}]})
        return answer

    return ask


def clients() -> Iterator[tuple[Callable[[str], Ask], type[Exception]]]:
    """Each client, and the error that it raises for a provider's failure."""
    yield chat, openai.APIError
    yield responses, openai.OpenAIError
    yield messages, anthropic.APIStatusError
    yield gemini, genai.errors.APIError
    yield converse, botocore.exceptions.ClientError


def check_failover() -> None:
    for client, error in clients():
        for route in ["llama", "after-dead-primary"]:
            ask = client(route)
            for country, capital in QUESTIONS.items():
                check.assertIn(capital, ask(f"What is the capital of {country}?"), f"{client.__name__} on {route}")
        for route in ["dead", "cut"]:
            check.assertRaises(error, client(route), "Hello")


def check_continued(route: str) -> None:
    """Each answer is cut, and what the client makes of it goes back in the second turn."""
    for client, _ in clients():
        if client is responses and route == "responses":
            continue  # That client refuses llama.cpp's own Responses events, broken or not.
        ask = client(route)
        for question in ["Name three colours.", "Tell a story."]:
            check.assertTrue(ask(question), f"{client.__name__} on {route}")


for cutting_route in sys.argv[2:]:
    check_continued(cutting_route)
if not sys.argv[2:]:
    check_failover()
print("passed")
