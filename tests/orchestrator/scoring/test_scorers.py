import json
import random
import re
import string

import pytest

from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.scoring.scorers.choice import chosen
from tests.support.scoring import assert_statuses, graded
from tests.support.server import chat_reply


def test_text_scorers(evals):
    assert_statuses(evals, "exact", [(" a\r\nb\n", "a\nb", "pass"), ("A", "a", "fail"), ("a", None, "unscored")])
    both = {"type": "contains", "value": ["ß", "b"], "ignore_case": True}
    assert_statuses(evals, both, [("SS B", None, "pass"), ("b", None, "fail")])
    assert_statuses(evals, both | {"match": "any"}, [("b", None, "pass"), ("c", None, "fail")])
    assert_statuses(evals, "regex", [("x\r\n12\r\ny", r"^\d+$", "pass"), ("x12", r"^\d+$", "fail")])


@pytest.mark.parametrize("scorer", ["exact", "contains"])
def test_accents_and_line_ends_that_look_the_same_are_the_same(evals, scorer):
    rows = [("caf\xe9\r\nb", "cafe\u0301\nb", "pass"), ("cafe\u0301", "cafe", "fail"), ("x\xb2", "x2", "fail")]
    assert_statuses(evals, scorer, rows)


@pytest.mark.parametrize("kind", ["exact", "contains", "regex", "similarity"])
def test_a_value_that_looks_like_a_template_is_refused(evals, kind):
    evals.use_case(scorers=[{"type": kind, "value": "about {{ input }}", "negate": True}])
    assert "not a template" in evals.fails("run --use-case u --model echo", code="invalid_config")["error"]


def test_extract_takes_the_last_match_and_no_match_fails_even_when_negated(evals):
    scorer = {"type": "exact", "extract": r"the answer is (.*?)\.?$"}
    twice = "the answer is 1.\nNo, the answer is 2."
    assert_statuses(evals, scorer, [(twice, "2", "pass"), (twice, "1", "fail"), ("2", "2", "fail")])
    assert_statuses(evals, scorer | {"negate": True}, [(twice, "2", "fail"), (twice, "1", "pass"), ("2", "1", "fail")])


@pytest.mark.parametrize("setting", ["value", "extract"])
def test_a_runaway_regex_is_an_error_of_its_own_trial(evals, monkeypatch, setting):
    monkeypatch.setattr("evalsweep.orchestrator.scoring.patterns.DEADLINE", 0.2)
    scorer = {"type": "regex", "value": "a", setting: r"^(a|aa)+$"}
    results = assert_statuses(evals, scorer, [("a" * 80 + "!", None, "error"), ("aaa", None, "pass")])
    assert "the pattern ran for over" in results[0]["error"]["message"]


def test_weights_and_the_summaries_by_scorer_and_tag(evals):
    rows = [
        {"id": "both", "input": "ab", "expected": "ab", "tags": ["x", "y"]},
        {"id": "one", "input": "a", "expected": "b", "tags": ["x"]},
        {"id": "own", "input": "c", "tags": ["z"], "scorers": ["contains-2"]},
    ]
    contains = {"type": "contains", "value": "a"}
    evals.use_case(rows, scorers=[{"type": "exact", "weight": 3}, contains | {"weight": 0}, contains])
    done = evals("run --use-case u --model echo --repeat 2")
    assert {case: (r["status"], r["score"]) for case, r in done.by_case.items()} == {
        "both": ("pass", 1.0),
        "one": ("fail", 0.25),
        "own": ("fail", 0.0),
    }
    slices = {name: tuple(one.values()) for name, one in (done.run["by_scorer"] | done.run["by_tag"]).items()}
    assert slices == {
        "exact": (0.5, 2),
        "contains": (1.0, 2),
        "contains-2": (0.666667, 3),
        "x": (0.625, 2),
        "y": (1.0, 1),
        "z": (0.0, 1),
    }


def test_errors_are_shown_beside_the_mean_and_fail_the_gate(evals):
    evals.write("checks.py", "def score(output, case): return float(output)")
    rows = [{"id": n, "input": text} for n, text in enumerate(["1", "1", "nan", "7"])]
    evals.use_case(rows, scorers=[{"type": "python", "function": "checks.py:score"}])
    run = evals("run --use-case u --model echo --fail-under 0.1", status=2).run
    assert [run[name] for name in ("score", "passed", "errors", "status", "gate")] == [1.0, 2, 2, "error", "failed"]


@pytest.mark.parametrize(
    ("output", "letters"),
    [
        ("b", "B"),
        ("**(B).**", "B"),
        ("B. Paris is the capital", "B"),
        ("B\n\nA quick check shows why.", "B"),
        ("A good guess: the answer is C.", "C"),
        ("(A) is wrong. So the answer is (D).", "D"),
        ("The answer is A because it fits.", "A"),
        ("The answer is B, I think.", "B"),
        ("Answer: B\nNo, wait.\n**Final answer:** c", "C"),
        ("The answer is (B). Option A is a trap.", "B"),
        ("The correct option is:\n\nC) Rome", "C"),
        (r"$\boxed{\text{D}}$", "D"),
        ("I think it's B.", "B"),
        ("The answer is A or B.", "AB"),
        ("Either A or B.", "AB"),
        ("A. Paris\nB. Rome", "AB"),
        ("The answer is a cat.", ""),
        ("Answer: I don't know", ""),
        ("The answer is not B.", ""),
        ("Vitamin C helps.", ""),
        ("", ""),
    ],
)
def test_the_letter_that_an_output_chose(output, letters):
    assert chosen(output) == set(letters)


def test_multiple_choice_needs_the_one_right_letter(evals):
    rows = [("Answer: B", "(b)", "pass"), ("Answer: A or B", "B", "fail"), ("Because", "B", "fail")]
    assert_statuses(evals, "multiple-choice", rows)


def test_json_is_strict_and_a_fence_is_an_option(evals):
    fenced = 'Here:\n```json\n{"a": "```"}\n```\nDone.'
    bad = ["{'a': 1}", '{"a": NaN}', '{"a": 1} x', "", "[" * 100_000]
    assert_statuses(evals, "json", [(" [1]\n", None, "pass")] + [(text, None, "fail") for text in [*bad, fenced]])
    rows = [(text, None, "pass") for text in (fenced, "```{}```", "{}")] + [("```\n{\n```", None, "fail")]
    assert_statuses(evals, {"type": "json", "fence": True}, rows)


def test_json_against_a_schema(evals):
    fields = {"n": {"$ref": "#/$defs/n"}, "day": {"format": "date"}}
    schema = {"$defs": {"n": {"type": "integer"}}, "type": "object", "required": ["n"], "properties": fields}
    rows = [('{"n": 1}', None, "pass"), ('{"n": "1"}', None, "fail"), ('{"n": 1, "day": "soon"}', None, "fail")]
    results = assert_statuses(evals, {"type": "json", "schema": schema}, rows)
    assert "at n:" in results[1]["scores"][0]["reason"]


def test_a_schema_fetches_nothing(evals, served):
    for target in (f"{served.url}/schema.json", evals.write("other.json", "{}").as_uri()):
        evals.use_case(scorers=[{"type": "json", "schema": {"$ref": target}}])
        evals.fails("run --use-case u", code="invalid_config")
    assert served.seen == []


def test_json_fields_against_the_golden(evals):
    golden = {"a": 1, "b": {"c": [True, None]}}
    outputs = [{"b": {"c": [True, None]}, "a": 1.0, "more": 0}, {"a": 1, "b": {"c": [1, None]}}, {"a": "1"}, [], golden]
    pairs = [(json.dumps(output), golden) for output in outputs]

    def scores(**settings):
        results = graded(evals, {"type": "json", **settings}, pairs)
        assert [result["status"] == "pass" for result in results] == [result["score"] == 1 for result in results]
        return [result["score"] for result in results]

    assert scores(match="fields") == [1, 0.5, 0, 0, 1]
    assert scores(match="exact") == [0, 0, 0, 0, 1]
    assert scores(fields=["b.c.1"]) == [1, 1, 0, 0, 1]


class SquadWords:
    def tokenize(self, text):
        bare = text.lower().translate(str.maketrans("", "", string.punctuation))
        return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def reference(metric, got, wanted):
    import nltk
    from rouge_score.rouge_scorer import RougeScorer

    if metric == "edit-distance":
        return 1 - nltk.edit_distance(got, wanted) / max(len(got), len(wanted))
    name, tokenizer = ("rougeL", None) if metric == "rouge-l" else ("rouge1", SquadWords())
    return RougeScorer([name], tokenizer=tokenizer).score(wanted, got)[name].fmeasure


@pytest.mark.xdist_group("references")
@pytest.mark.parametrize("metric", ["edit-distance", "rouge-l", "token-f1"])
def test_similarity_agrees_with_reference_packages(evals, metric):
    draw = random.Random(4)
    words = ["The", "a", "cat", "Cat,", "sat", "on", "mat.", "it's", "3.5", "well-known", "x_y", "--", "I"]
    pairs = [
        (" ".join(draw.choices(words, k=draw.randrange(12))), " ".join(["cat", *draw.choices(words, k=n % 9)]))
        for n in range(80)
    ]
    results = graded(evals, {"type": "similarity", "metric": metric}, pairs)
    assert [result["score"] for result in results] == pytest.approx([reference(metric, *pair) for pair in pairs])


@pytest.mark.parametrize("metric", ["token-f1", "rouge-l"])
def test_word_metrics_work_in_any_script(evals, metric):
    pairs = [("кот спит", "Кот ест"), ("我爱猫狗", "我爱你们。"), ("cafe\u0301", "café"), ("", "A"), ("?", "!")]
    results = graded(evals, {"type": "similarity", "metric": metric}, pairs)
    assert [result["score"] for result in results] == [0.5, 0.5, 1, 0, 0]


def test_embedding_cosine_is_priced_apart_and_cached(evals, server):
    vectors = {"gold": [1, 0], "near": [4, 3], "away": [-1, 0], "zero": [0, 0]}

    def respond(request):
        data = [{"index": n, "embedding": vectors[text]} for n, text in enumerate(request.body["input"])]
        return {"data": data, "model": "e", "usage": {"prompt_tokens": 10, "total_tokens": 10}}

    server.respond = respond
    evals.models(e=server.model("e", price={"input": 1000, "output": 0}))
    scorer = {"type": "similarity", "metric": "embedding", "model": "e", "threshold": 0.8}
    rows = [("near", "gold", "pass"), ("away", "gold", "fail"), ("", "gold", "fail"), ("zero", "gold", "error")]
    assert [result["score"] for result in assert_statuses(evals, scorer, rows)] == [0.8, 0, 0, None]
    assert [seen.path for seen in server.seen] == ["/v1/embeddings"] * 3
    assert evals("run --use-case u --model echo", status=2).run["judge_cost_usd"] == 0.01


def test_tool_calls(evals, served):
    def respond(request):
        made = [{"name": name, "arguments": arguments} for name, arguments in json.loads(request.prompt)]
        return chat_reply(None, tool_calls=[{"id": "1", "type": "function", "function": one} for one in made])

    served.respond = respond
    oslo, rome, send = ("weather", '{"city": "Oslo", "days": 1}'), ("weather", '{"city": "Rome"}'), ("send", "{}")
    in_oslo = {"name": "weather", "arguments": {"city": "Oslo", "days": 1}}
    scorer = {"type": "tool-call"}
    table = [
        ([oslo], "weather", scorer, "pass"),
        ([], "weather", scorer, "fail"),
        ([send, oslo], in_oslo, scorer, "pass"),
        ([send, oslo], in_oslo, scorer | {"only": True}, "fail"),
        ([rome], in_oslo, scorer, "fail"),
        ([("weather", '{"city": ')], in_oslo, scorer, "fail"),
        ([oslo], [in_oslo, in_oslo], scorer, "fail"),
        ([oslo, rome], [{"name": "weather"}, in_oslo], scorer, "pass"),
        ([send, oslo], ["weather", "send"], scorer, "pass"),
        ([oslo], [in_oslo, "send"], scorer, "fail"),
        ([], "[]", scorer, "pass"),
        ([send], "[]", scorer, "fail"),
        ([oslo], None, scorer | {"tool": "weather", "arguments": {"city": "Oslo"}}, "fail"),
        ([oslo], None, scorer | {"tool": "weather", "arguments": {"city": "Oslo"}, "match": "fields"}, "pass"),
        ([oslo, send], None, scorer | {"tool": "send", "negate": True}, "fail"),
    ]
    rows = [
        {"id": n, "input": json.dumps(calls), "expected": golden, "scorers": [own]}
        for n, (calls, golden, own, _) in enumerate(table)
    ]
    evals.use_case(rows)
    results = evals("run --use-case u").by_case
    assert [results[str(n)]["status"] for n in range(len(table))] == [row[-1] for row in table]


def test_limits_hold_for_cached_replies_too(evals, server):
    evals.models(m=server.model(price={"input": 1000, "output": 0}))
    server.respond = lambda request: server.closing.wait(0.01) or " two words "
    limits = [
        ({"type": "latency", "max_ms": 600_000}, True),
        ({"type": "latency", "max_ms": 5}, False),
        ({"type": "cost", "max_usd": 0.01}, True),
        ({"type": "cost", "max_usd": 0.009}, False),
        ({"type": "length", "min": 9, "max": 9}, True),
        ({"type": "length", "min": 3, "unit": "words"}, False),
        ({"type": "length", "max": 5, "unit": "tokens"}, True),
        ({"type": "length", "max": 4, "unit": "tokens"}, False),
    ]
    evals.use_case(1, scorers=[scorer for scorer, _ in limits])
    for cached in (False, True):
        (result,) = evals("run --use-case u").results
        assert (result["cached"], [s["pass"] for s in result["scores"]]) == (cached, [held for _, held in limits])


@pytest.mark.parametrize("negate", [False, True])
def test_a_limit_on_an_unknown_value_is_an_error(evals, negate):
    limits = [{"type": "latency", "max_ms": 9}, {"type": "cost", "max_usd": 9}, {"type": "length", "max": 9}]
    limits[2]["unit"] = "tokens"
    evals.use_case(1, scorers=[limit | {"negate": negate} for limit in limits])
    (result,) = evals("rescore --use-case u --column input", status=2).results
    assert (result["status"], [score["pass"] for score in result["scores"]]) == ("error", [None] * 3)


@pytest.mark.parametrize(
    ("scorer", "code"),
    [
        ({"type": "numbr"}, "unknown_scorer"),
        ({"type": "number", "tolerence": 1}, "unknown_key"),
        ({"type": "number", "value": "many"}, "invalid_config"),
        ({"type": "exact", "weight": "inf"}, "invalid_config"),
        ({"type": "regex", "value": "("}, "invalid_config"),
        ({"type": "regex", "value": ""}, "invalid_config"),
        ({"type": "json", "schema": {"type": "text"}}, "invalid_config"),
        ({"type": "similarity", "metric": "embedding"}, "invalid_config"),
        ({"type": "length"}, "invalid_config"),
        ({"type": "latency"}, "invalid_config"),
        ({"type": "judge", "model": "m", "rubric": "{% if"}, "invalid_config"),
        ({"type": "judge", "model": "absent", "rubric": "Good"}, "model_not_found"),
        ({"type": "json", "match": "fields"}, "invalid_case"),
        ({"type": "multiple-choice"}, "invalid_case"),
        ({"type": "tool-call"}, "invalid_case"),
    ],
)
def test_a_scorer_that_cannot_work_stops_the_run_before_any_call(evals, served, scorer, code):
    evals.use_case([{"input": "q", "expected": "plain words"}], scorers=[scorer])
    assert evals.fails("run --use-case u", code=code)["path"].startswith("use-cases/u/")
    assert served.seen == []


def test_scorer_add_writes_every_type(evals):
    evals.use_case(1)
    evals.write("schema.json", '\ufeff{"properties": {"a": {"enum": ["001", "no", 1.5, null]}}}')
    added = {
        "exact --ignore-case": {"ignore_case": True},
        "contains --value 001 --value no": {"value": ["001", "no"]},
        "regex --value 'a,b'": {"value": "a,b"},
        "multiple-choice": {},
        "number --value 1.10 --tolerance 0.5": {"value": "1.10", "tolerance": 0.5},
        "math --value '{{ n }}/2' --set template=true": {"value": "{{ n }}/2", "template": True},
        "json --schema schema.json": {"schema": {"properties": {"a": {"enum": ["001", "no", 1.5, None]}}}},
        "similarity --metric embedding --model e": {"metric": "embedding", "model": "e"},
        "tool-call --tool f --set 'arguments={n: 1}'": {"tool": "f", "arguments": {"n": 1}},
        "retrieval --metric mrr --set relevant=ids --of metadata": {
            "of": "metadata",
            "relevant": "ids",
            "metric": "mrr",
        },
        "steps --set max=5": {"max": 5},
        "latency --set max_ms=800": {"max_ms": 800},
        "cost --set max_usd=0.00001": {"max_usd": 0.00001},
        "length --set max=5": {"max": 5},
        "judge --model m --rubric '{{ input }}: yes'": {"model": "m", "rubric": "{{ input }}: yes"},
        "mean --threshold 0.5": {"threshold": 0.5},
        "python --function a.py:f": {"function": "a.py:f"},
        "javascript --function a.js:f": {"function": "a.js:f"},
        "exec --command 'node \"a b.js\"'": {"command": 'node "a b.js"'},
    }
    for created in (True, False):
        assert {evals(f"scorer add --type {flags}").data["created"] for flags in added} == {created}
    listed = evals("scorer list").data
    assert [row["settings"] for row in listed] == list(added.values())
    assert [row["type"] for row in listed] == list(registry.TYPES)
    assert ", ".join(registry.TYPES) in re.sub(r"(?<=-)\s+", "", " ".join(evals("scorer add --help").out.split()))


def test_each_type_is_listed_under_its_own_tag():
    assert [kind.__struct_config__.tag for kind in registry.STORED_TYPES.values()] == list(registry.STORED_TYPES)
