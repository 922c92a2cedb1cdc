"""Runs with chosen outcomes: a model on the loopback server that gets the listed cases wrong."""

from tests.support.server import refusal


def rows(count, **columns):
    """Cases that an echo passes. Each further column is a function of the case's number."""
    plain = ({"id": f"c{n}", "input": f"q{n}", "expected": f"q{n}"} for n in range(count))
    return [row | {name: value(n) for name, value in columns.items()} for n, row in enumerate(plain)]


def script(evals, server, broken=None, settings=None, **wrong):
    """One model for each name in `wrong`, which answers those case numbers wrongly and is refused on `broken` ones."""
    evals.models(**{name: server.model(name, **(settings or {}).get(name, {})) for name in wrong})

    def respond(request):
        model, question = request.body["model"], request.prompt.split()[-1]
        if int(question[1:]) in (broken or {}).get(model, ()):
            return refusal(400, "context_length_exceeded", "too long")
        return "wrong" if int(question[1:]) in wrong[model] else question

    server.respond = respond


def run_all(evals, flags="", status=0):
    """The run of each model."""
    runs = evals(f"run --use-case u --all-models --summary {flags}", status=status).data["runs"]
    return {run["model"]: run for run in runs}


def compare(evals, a, b, flags="", status=0):
    return evals(f"compare runs --run-a {a['id']} --run-b {b['id']} {flags}", status=status)
