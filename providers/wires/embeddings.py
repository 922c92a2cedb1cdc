"""Embeddings, in OpenAI's format and in Gemini's."""

import math
from typing import Any

import msgspec

from evalsweep.providers.records import CAP_NAMES, Json, ModelSpec, Reply
from evalsweep.providers.wires.fields import optional_text, split_usage, token_count

# One entry in evals.yaml may serve both to answer and to embed.
_FOR_ANSWERS = {*CAP_NAMES, "temperature", "top_p", "top_k", "seed", "stop", "n", "stream", "reasoning_effort"}


def body(spec: ModelSpec, texts: list[str]) -> Json:
    params = {name: value for name, value in spec.params.items() if name not in _FOR_ANSWERS}
    if spec.provider != "gemini":
        return {"model": spec.model, "input": texts, **params}
    model = f"models/{spec.model.removeprefix('models/')}"
    return {"requests": [{"model": model, "content": {"parts": [{"text": text}]}, **params} for text in texts]}


def reply(body: Json, wanted: int) -> Reply:
    if "embeddings" in body:
        rows = [row["values"] for row in body["embeddings"]]
    else:
        rows = [row["embedding"] for row in sorted(body["data"], key=lambda row: row.get("index") or 0)]
    vectors = msgspec.convert(rows, list[list[float]])
    finite = all(math.isfinite(number) for vector in vectors for number in vector)
    if len(vectors) != wanted or len({len(vector) for vector in vectors}) != 1 or not vectors[0] or not finite:
        raise ValueError
    return Reply(
        "", model=optional_text(body.get("model")), usage=split_usage(_prompt_tokens(body), 0), embeddings=vectors
    )


def _prompt_tokens(body: Any) -> int:
    try:
        return token_count(body, "usage", "prompt_tokens") or token_count(body, "usageMetadata", "promptTokenCount")
    except ValueError:
        return 0
