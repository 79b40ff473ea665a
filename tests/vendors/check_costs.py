"""Compares what a budget is charged for recorded answers with what the Python package genai-prices gives.

Usage: check_costs.py READ_EXAMPLE RECORDINGS.jsonl

It fails if a charge is more than 1% away and none of the causes below explains that.
"""

import sys
from collections import Counter

from genai_prices import calc_price, extract_usage
from recorded import Json, body_of, documents, read_by, recordings

# Each host's preset, and its name in the package.
HOSTS = {
    "openai.com": ("openai", "openai"),
    "azure.com": ("azure", "azure"),
    "anthropic.com": ("anthropic", "anthropic"),
    "googleapis.com": ("gemini", "google"),
    "amazonaws.com": ("bedrock", "aws"),
    "api.aws": ("bedrock", "aws"),
    "groq.com": ("groq", "groq"),
    "openrouter.ai": ("openrouter", "openrouter"),
    "mistral.ai": ("mistral", "mistral"),
    "deepseek.com": ("deepseek", "deepseek"),
}
# The package's reader of each format, where a provider has none of its own.
READERS = {
    "chat": ("openai", "chat"),
    "responses": ("openai", "responses"),
    "messages": ("anthropic", "default"),
    "gemini": ("google", "default"),
    "converse": ("aws", "default"),
}
# What we charge and the package's readers leave out, by the words that show it in a request or its answer.
CAUSES = {
    '"cost_details"': "the provider states its cost",
    '"advisor_message"': "an advisor's tokens",
    '"web_search_call"': "OpenAI's searches",
    '"web_search_options"': "OpenAI's searches",
    '"file_search_call"': "OpenAI's searches",
    '"webSearchQueries"': "Gemini's searches",
    '"flex"': "the flex tier",
    '"ON_DEMAND_FLEX"': "the flex tier",
}


def summed_up(recording: Json) -> Json:
    """The model and the last usage that an answer states."""
    whole: Json = {}
    for document in documents(recording):
        for part in (document, document.get("response"), document.get("message"), document.get("x_groq")):
            for key, value in part.items() if isinstance(part, dict) else ():
                if key in ("usage", "usageMetadata") and value:
                    whole[key] = whole.get(key, {}) | {name: count for name, count in value.items() if count is not None}
                elif key in ("model", "modelVersion") and value:
                    whole[key] = value
    return whole


def by_package(recording: Json, provider: str) -> tuple[str, float] | None:
    answer = summed_up(recording)
    # Converse names its model only in the path, which is not recorded.
    model = answer.pop("model", None) or answer.pop("modelVersion", None) or "us.amazon.nova-pro-v1:0"
    reader, flavor = READERS[recording["format"]]
    try:
        usage = extract_usage(answer, provider_id=reader, api_flavor=flavor).usage
        return model, float(calc_price(usage, model, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None


def main(program: str, path: str) -> int:
    cases, bills = [], []
    for recording in recordings(path):
        preset, provider = HOSTS.get(recording["host"], (None, ""))
        if priced := preset and by_package(recording, provider):
            cases.append((recording, preset, priced[0]))
            bills.append(priced[1])

    tally: Counter[str] = Counter()
    for (recording, _, model), expected, read in zip(cases, bills, read_by(program, cases), strict=True):
        charged = read["dollars"]
        body = recording["request"] + body_of(recording).decode(errors="replace")
        cause = next((cause for words, cause in CAUSES.items() if words in body), "unexplained")
        is_close = abs(charged - expected) <= 0.01 * expected
        tally["within 1%" if is_close else cause] += 1
        if not is_close and cause == "unexplained":
            print(f"{recording['source']}: {model}: {charged} for {expected}")
    print(dict(tally.most_common()))
    return int(tally["unexplained"] > 0 or not cases)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
