"""A use case of labelled cases, and models on the loopback server that give chosen answers to them."""

import threading
from collections import Counter

from tests.support.server import refusal

PRICE = {"input": 1000, "output": 2000}  # which makes a call cost $0.02


def labelled(evals, goldens, tags=None, groups=None, **config):
    cases = [{"id": f"c{n}", "input": f"q{n}", "expected": golden} for n, golden in enumerate(goldens)]
    for name, values in (("tags", tags), ("group", groups)):
        for case, value in zip(cases, values or (), strict=False):
            case[name] = value
    evals.use_case(cases, **config)


def answering(evals, server, **answers):
    """One model for each name. Its answer to a case is a text, None for an error, or a list of those to go through."""
    evals.models(**{name: server.model(name, price=PRICE) for name in answers})
    asked, counting = Counter(), threading.Lock()

    def respond(request):
        model, case = request.body["model"], int(request.prompt[1:])
        if isinstance(answer := answers[model][case], list):
            with counting:
                answer = answer[asked[model, case] % len(answer)]
                asked[model, case] += 1
        return refusal(400, "context_length_exceeded", "too long") if answer is None else answer

    server.respond = respond


def values(run):
    return {name: metric["value"] for name, metric in run["metrics"].items()}
