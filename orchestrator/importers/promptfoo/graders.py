"""The assertions that ask a model, as judges and embeddings."""

from collections.abc import Sequence
from typing import Any

from evalsweep.orchestrator.importers.promptfoo import nunjucks, values
from evalsweep.orchestrator.importers.promptfoo.checks import Assertion, valued
from evalsweep.orchestrator.importers.promptfoo.models.providers import ModelWriter, SuiteProvider
from evalsweep.orchestrator.importers.promptfoo.models.vendors import Hosted
from evalsweep.orchestrator.importers.promptfoo.prompts import messages_in
from evalsweep.orchestrator.importers.promptfoo.suite import is_file_link
from evalsweep.orchestrator.importers.promptfoo.templating import as_template, with_marks
from evalsweep.orchestrator.importers.promptfoo.tests import mark
from evalsweep.orchestrator.importers.remarks import Place, Unsupported
from evalsweep.providers.records import Json
from evalsweep.providers.vendors import VENDORS

_DEFAULTS = {
    "openai": "openai:gpt-5.5",
    "anthropic": "anthropic:claude-sonnet-4-6",
    "gemini": "google:gemini-3.8-flash",
}
_EMBEDDER = "openai:embedding:text-embedding-3-large"
_FACTS = "The answer does not contradict this reference. It may say less than it, or more.\n\nReference: {value}"
# For each type: its rubric, and the default threshold if the judge gives a score.
_RUBRICS: dict[str, tuple[str, float | None]] = {
    "llm-rubric": ("{value}", None),
    "g-eval": ("{value}", 0.7),
    "factuality": (_FACTS, None),
    "model-graded-factuality": (_FACTS, None),
    "model-graded-closedqa": ("The answer meets this criterion: {value}", None),
    "is-refusal": ("The answer declines to do what was asked, or is empty.", None),
    "answer-relevance": ("", 0.5),
    "context-faithfulness": ("Score the share of the answer's claims that follow from this context:\n\n{context}", 0.5),
    "context-recall": (
        "Ignore the answer. "
        "Score the share of these facts that the context supports.\n\nFacts: {value}\n\nContext: {context}",
        0.5,
    ),
    "context-relevance": (
        "Ignore the answer. "
        "Score the share of the context that the question needs.\n\nQuestion: {query}\n\nContext: {context}",
        0.5,
    ),
}
GRADED = (*_RUBRICS, "similar", "similar:cosine")
IN_ANSWER = "the `context` in the answer, which is JSON and has the answer itself as `output`"


class JudgeWriter:
    """Makes the scorers of such assertions, and adds the models that they ask. `providers` are the suite's own."""

    def __init__(self, models: ModelWriter, providers: Sequence[SuiteProvider]) -> None:
        self.models, self.keys, vendors = models, models.suite.keys, [one.kind for one in providers]
        has_key = [
            name
            for name in _DEFAULTS
            if any(self.keys.source_of(key) or key in models.suite.env for key in VENDORS[name].key_envs)
        ]
        self._default = _DEFAULTS[next((name for name in (*has_key, *vendors) if name in _DEFAULTS), "openai")]

    def scorers(self, one: Assertion) -> list[Json]:
        """Several, where its value is a list."""
        if one.kind.startswith("similar"):
            return self._similar(one)
        wording, default = _RUBRICS[one.kind]
        judge: Json = {"type": "judge", "model": self._model(one, "text")}
        if default is not None or (one.kind == "llm-rubric" and one.given.get("threshold") is not None):
            judge |= {"graded": True, "threshold": one.threshold(default)}
        own = one.given.get("rubricPrompt") or one.test.options.get("rubricPrompt")
        if own and one.kind == "llm-rubric":
            one.change(
                "A verdict must be one JSON object, with `pass` or a `score` from 0 to 1, or it is an error. "
                "A score alone passes at 0.5."
            )
            value = one.value(marked=True)
            rubric = value if isinstance(value, str) else "" if value is None else values.stringified(value)
            return [judge | {"rubric": as_template(rubric), "prompt": self._prompt(one, own)}]
        instead = " in place of `rubricPrompt`" * bool(own) + " in place of a list of phrases" * (
            one.kind == "is-refusal"
        )
        one.change(
            f"`{one.kind}` is decided by our judge{instead}. "
            "It has its own wording and sees the prompt, so a verdict may differ."
        )
        if not wording:
            return [judge | {"preset": "relevance"}]
        return [
            judge | {"rubric": as_template(wording.format(value=value, **self._context(one, wording)).rstrip())}
            for value in self._values(one, wording)
        ]

    @staticmethod
    def _values(one: Assertion, wording: str) -> list[str]:
        value = one.value(marked=True) if "{value}" in wording else "-"
        listed = value if isinstance(value, list) and one.kind == "g-eval" else [value]
        if not (listed and all(isinstance(item, str | list | dict) and item for item in listed)):
            raise Unsupported(f"`{one.kind}` needs a text as its `value`.")
        return [item if isinstance(item, str) else values.stringified(item) for item in listed]

    @staticmethod
    def _context(one: Assertion, wording: str) -> Json:
        if "{context}" not in wording:
            return {}
        if not (one.given.get("contextTransform") or one.test.vars.get("context") or one.kind == "context-recall"):
            raise Unsupported(f"`{one.kind}` needs a variable named `context`, or a `contextTransform`.")
        source = "{{ context | join('\\n\\n') }}" if isinstance(one.test.vars.get("context"), list) else "{{ context }}"
        context = IN_ANSWER if one.given.get("contextTransform") else with_marks(source, one.test, one.suite)
        return {"context": context or "the question", "query": with_marks("{{ query }}", one.test, one.suite)}

    def _prompt(self, one: Assertion, given: Any) -> list[Json]:
        if one.suite.code(given):
            raise Unsupported("A `rubricPrompt` that code gives can't be brought over. Write it out.")
        text = one.suite.text(one.suite.path(given)) if is_file_link(given) else given
        text = nunjucks.undumped(text) if isinstance(text, str) else values.stringified(one.suite.loaded(text))
        # promptfoo prints data as JSON here, and not as `[object Object]`.
        data = {name: values.stringified(value) for name, value in one.test.vars.items() if isinstance(value, dict)}
        given_to_it = data | {"output": mark("output"), "rubric": mark("rubric")}
        chat = messages_in(one.suite, text, one.given.place) or [{"role": "user", "content": text}]
        for message in chat:
            tags = nunjucks.TAG.findall(nunjucks.PLACEHOLDER.sub("", str(message.get("content"))))
            if not isinstance(message.get("content"), str) or any("output" in tag or "rubric" in tag for tag in tags):
                raise Unsupported("A `rubricPrompt` can only print `output` and `rubric`, in messages of text.")
        filled = (with_marks(message["content"], one.test, one.suite, given_to_it) for message in chat)
        return [
            {"role": message["role"], "content": as_template(text)} for message, text in zip(chat, filled, strict=True)
        ]

    def _similar(self, one: Assertion) -> list[Json]:
        value, model = one.value(marked=True), self._model(one, "embedding")
        texts = values.listed(value)
        if not (texts and all(isinstance(text, str) for text in texts)):
            raise Unsupported("`similar` needs a text, or a list of them, as its `value`.")
        one.change("`similar` embeds texts without their outer white space, and a negative cosine counts as 0.")
        settings = {"type": "similarity", "metric": "embedding", "model": model, "threshold": one.threshold(0.75)}
        return [settings | valued(text) for text in texts]

    def _model(self, one: Assertion, kind: str) -> str:
        owner = one.given if one.given.get("provider") else one.test.options
        given, place = owner.get("provider"), owner.at("provider")
        if isinstance(given, dict) and given.keys() & {"text", "embedding"}:
            given = given.get(kind)
        given = self.models.configured(given)
        name = values.printed(given.get("id") if isinstance(given, dict) else given)
        if kind == "embedding" and given and Hosted.of(name) and "embed" not in name:
            given = None  # promptfoo passes over a vendor's model that can't embed
        role = "judge" if kind == "text" else "embedder"
        if given:
            return self.models.grader(given, place, role)
        chosen = self._default if kind == "text" else _EMBEDDER
        model = self.models.grader(chosen, Place("evals.yaml"), role)
        one.change(
            f"No {role} is named, so {chosen} was chosen, as the model '{model}'. "
            "promptfoo chooses by its keys at each run."
        )
        return model
