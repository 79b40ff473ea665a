"""Drives a gateway with the official `openai` package. `clients.rs` sets up the routes."""

import sys
import unittest

import openai

client = openai.OpenAI(base_url=sys.argv[1], api_key="unused", max_retries=0)
check = unittest.TestCase()


def ask(route, text="What is the capital of France?", **options):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model=route, messages=messages, max_tokens=12, temperature=0, **options)


for route in ["chat", "translated"]:
    whole = ask(route)
    check.assertIn("Paris", whole.choices[0].message.content)
    check.assertGreater(whole.usage.completion_tokens, 0)
    pieces = [choice.delta.content or "" for chunk in ask(route, stream=True) for choice in chunk.choices]
    check.assertEqual("".join(pieces), whole.choices[0].message.content)
    check.assertRaises(openai.BadRequestError, ask, route, "one two three " * 200)

check.assertRaises(openai.AuthenticationError, ask, "locked")
check.assertRaises(openai.NotFoundError, ask, "no-such-route")
check.assertRaises(openai.InternalServerError, ask, "dead")
check.assertRaises(openai.APIError, list, ask("cut", stream=True))
with check.assertRaises(openai.RateLimitError) as throttled:
    ask("throttled")
check.assertEqual(throttled.exception.response.headers["retry-after"], "900")
print("passed")
