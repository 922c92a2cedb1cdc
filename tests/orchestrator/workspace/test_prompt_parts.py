"""Few-shot examples, shuffled choices, seeded `random`, and includes."""

import json
from collections import Counter

import jinja2
import pytest

import evalsweep
from tests.support.server import refusal

PROMPT = "use-cases/u/prompts/v1.txt"
SHOTS = "{% for e in examples %}{{ e.Input }}={{ e.expected }} {% endfor %}{{ input }}"


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def sent(evals, flags=""):
    return {case: one["output"] for case, one in evals(f"run --use-case u --model echo {flags}").by_case.items()}


def solved(*inputs, **labels):
    return [{"id": f"e-{text}", "input": text, "expected": text.upper(), **labels} for text in inputs]


def test_examples_are_the_first_ones_and_never_the_case_itself(evals):
    evals.write("dev.jsonl", lines([*solved(*"abcdefgh", group="g"), *solved(*"xyz")]))
    cases = [
        {"id": "other", "input": "q"},
        {"id": "e-a", "input": "reworded"},
        {"id": "copy", "input": " B", "source": "test"},
        {"id": "kin", "input": "q", "group": "g"},
    ]
    evals.use_case(cases, prompt=SHOTS, examples={"path": "dev.jsonl", "count": 2})
    assert sent(evals) == {"other": "a=A b=B q", "e-a": "b=B c=C reworded", "copy": "a=A c=C  B", "kin": "x=X y=Y q"}


def test_examples_of_the_cases_tag(evals):
    for name, text in {"art_dev": "a,A\nb,B", "law_dev": "l,L", "art_test": "p,P", "law_test": "q,Q"}.items():
        evals.write(f"{name}.csv", text)

    def configure(tag):
        form = {"header": ["input", "expected"], "tag": tag}
        examples = {"path": "*_dev.csv", **form, "same_tag": True, "count": 2}
        evals.use_case([], prompt=SHOTS, sources=[{"path": "*_test.csv", **form}], examples=examples)

    configure("file")
    assert "`tag: wildcard`" in evals.fails("validate", code="invalid_case")["suggestion"]
    configure("wildcard")
    assert sorted(sent(evals).values()) == ["a=A b=B p", "l=L q"]
    assert any("only 1 of 2 examples" in warning for warning in evals("validate").data["warnings"])


def test_examples_belong_to_the_prompt_and_to_its_snapshot(evals):
    evals.write("dev.jsonl", lines(solved("a", **{"note@meta": "secret"})))
    evals.use_case(3, prompt="{{ examples }}{{ input }}", examples={"path": "dev.jsonl"})
    first = evals("run --use-case u --model echo").run["id"]
    evals.write("dev.jsonl", lines(solved("b")))
    second = evals("run --use-case u --model echo").run["id"]
    compared = evals(f"compare runs --run-a {first} --run-b {second}").data
    assert (compared["cases"], list(compared["differs"])) == (3, ["examples"])
    plans = [path.read_text() for path in evals.root.glob(".evals/sweeps/*/plan.json")]
    assert [json.loads(plan)["format"] for plan in plans] == [2, 2]
    assert sum('"e-a"' in plan for plan in plans) == 1
    assert "secret" not in "".join(plans)


def test_more_examples_than_there_are(evals):
    evals.write("dev.jsonl", lines(solved(*map(str, range(101)))))
    evals.use_case(1, prompt="{{ examples[:8] | length }}", examples={"path": "dev.jsonl"})
    assert "`count`" in evals.fails("validate", code="invalid_config")["suggestion"]
    evals.use_case(1, prompt="{{ examples[:8] | length }}", examples={"path": "dev.jsonl", "count": 5})
    assert "asks for 8 examples, and has 5" in evals.fails("validate", code="too_few_examples")["error"]
    evals.write(PROMPT, "{{ (examples | list)[:8] | length }}")
    assert sent(evals) == {"c0": "5"}


CHOICES = ["right", "x", "y", "z"]
AS_LIST = ({"choices": CHOICES}, "choices", "{{ choices | join(' ') }}")
AS_COLUMNS = (dict(zip("ABCD", CHOICES, strict=True)), list("ABCD"), "{{ A }} {{ B }} {{ C }} {{ D }}")
AS_MAPPING = ({"choices": AS_COLUMNS[0]}, "choices", "{{ choices.values() | join(' ') }}")


@pytest.mark.parametrize(
    ("form", "golden", "scorer", "spelt"),
    [
        (AS_LIST, "A", "multiple-choice", lambda at: "ABCD"[at]),
        (AS_LIST, 0, "multiple-choice", str),
        (AS_LIST, "right", "exact", lambda at: "right"),
        (AS_COLUMNS, 1, {"type": "multiple-choice", "first_index": 1}, lambda at: str(at + 1)),
        (AS_COLUMNS, "(a) right", "multiple-choice", lambda at: f"({'abcd'[at]}) right"),
        (AS_MAPPING, "A", "exact", lambda at: "ABCD"[at]),
    ],
    ids=range(6),
)
def test_the_golden_follows_its_choice(evals, form, golden, scorer, spelt):
    row, shuffle, prompt = form
    rows = [{"id": n, **row, "expected": golden} for n in range(40)]
    evals.use_case(
        rows, prompt=prompt, shuffle=shuffle, scorers=[scorer if isinstance(scorer, dict) else {"type": scorer}]
    )
    shown = {case: text.split() for case, text in sent(evals).items()}
    goldens = {one["test_id"]: one["expected"] for one in evals("golden list").data}
    assert goldens == {case: spelt(words.index("right")) for case, words in shown.items()}
    assert all(sorted(words) == CHOICES for words in shown.values())
    assert len(Counter(words.index("right") for words in shown.values())) == 4
    assert shown["0"] == ["y", "z", "right", "x"]  # on every machine, and in every version


def test_a_golden_that_a_command_writes_stays_with_its_choice(evals):
    evals.use_case([{"id": 0, "choices": [1.5, "x", "y", "z", ""]}], prompt="{{ choices }}", shuffle="choices")
    shown = evals("test-case show --id 0").data["vars"]["choices"]
    assert shown[-1] == "" and shown[1] != "x"
    letter = "ABCD"[shown.index("x")]
    evals("golden add --test-id 0 --text", letter)
    assert evals("golden show --test-id 0").data["expected"] == letter
    evals.write("use-cases/u/config.yaml", "")
    assert evals("golden show --test-id 0").data["expected"] == "B"


@pytest.mark.parametrize("choice", ["None of the above.", "Both A and B", "(a) and (c) only"])
def test_choices_that_refer_to_others_stay(evals, choice):
    evals.use_case(
        [{"id": 0, "choices": [*CHOICES, choice], "expected": "A"}], prompt="{{ choices }}", shuffle="choices"
    )
    outcome = evals("test-case list")
    assert (outcome.data[0]["vars"]["choices"], "not shuffled" in outcome.warnings[0]) == ([*CHOICES, choice], True)


@pytest.mark.parametrize(
    ("row", "prompt", "code"),
    [
        ({"choices": CHOICES, "expected": "E"}, "{{ choices }}", "invalid_case"),
        ({"choices": CHOICES, "expected": 1}, "{{ choices }}", "invalid_case"),
        ({"choices": ["B", "A"], "expected": "A"}, "{{ choices }}", "invalid_case"),
        ({"choices": "x, y"}, "{{ choices }}", "invalid_case"),
        ({"options": CHOICES}, "{{ choices | default('') }}", "column_not_found"),
        ({"choices": CHOICES, "A": "right"}, "{{ A }}", "invalid_config"),
    ],
)
def test_a_shuffle_that_could_lose_the_golden_is_refused(evals, row, prompt, code):
    evals.use_case([row], prompt=prompt, shuffle="choices")
    evals.fails("run --use-case u --model echo", code=code)


def test_recorded_outputs_meet_the_published_order(evals):
    rows = [{"id": n, "choices": CHOICES, "expected": 0, "reply": "It is (A)."} for n in range(8)]
    evals.use_case(rows, prompt="{{ choices }}", shuffle="choices", scorers=[{"type": "multiple-choice"}])
    assert evals("rescore --use-case u --column reply").run["score"] == 1
    assert evals("rescore --run latest").run["score"] == 1


def test_indexes_that_count_from_one_are_doubted(evals):
    rows = [{"id": n, "input": "ABC"[n % 3], "expected": n % 3 + 1} for n in range(12)]
    evals.use_case(rows, scorers=[{"type": "multiple-choice"}])
    outcome = evals("run --use-case u --model echo")
    assert (outcome.run["score"], "`first_index: 1`" in outcome.warnings[0]) == (0, True)
    evals.use_case(rows, scorers=[{"type": "multiple-choice", "first_index": 1}])
    outcome = evals("run --use-case u --model echo")
    assert (outcome.run["score"], outcome.warnings) == (1, [])


def test_random_is_seeded_by_the_case(evals):
    evals.use_case(4, prompt="{% for _ in 'ab' %}{{ range(1000) | random }} {% endfor %}{{ [1, 2, 3] | random }}")
    drawn = sent(evals)
    assert drawn["c0"] == "542 303 1"  # on every machine, and in every version
    assert len(set(drawn.values())) == 4
    assert sent(evals, "--no-cache --test-case c3") == {"c3": drawn["c3"]}


PARTS = {
    "a.txt": "{% set input = 'own' %}<{{ input }}{{ n | default('') }}>\n",
    "docs/b.txt": "  b {%- include 'a.txt' %} {\n\n",
    "c.txt": "ends in {",
}


@pytest.mark.parametrize(
    "template",
    [
        "{% include 'a.txt' %}{{ input }}\n\n",
        "x \n {%- include 'docs/b.txt' -%} \n y{%include 'c.txt'%}",
        "{% for n in [1, 2] -%}\n {% include 'a.txt' %}\n{%- endfor %}",
        "{% raw %}{% include 'no' %}{% endraw %}{# {% include 'no' %} #}{{ '{% include' }} {% include 'c.txt' %}",
        "{% include 'no.txt' ignore missing %}\n{% if input %}{% include 'a.txt' %}{% endif %}",
    ],
)
def test_an_include_gives_what_jinjas_own_does(evals, template):
    for name, text in PARTS.items():
        evals.write(name, text)
    evals.use_case(1, prompt=template)
    wanted = jinja2.Environment(loader=jinja2.DictLoader(PARTS)).from_string(template).render(input="q0")
    assert sent(evals) == {"c0": wanted}


def test_an_included_file_is_part_of_the_prompt(evals):
    evals.use_case(2, prompt="{% include 'rules.txt' %}")
    runs = []
    for rules in ("old {{ input }}", "new {{ input }}"):
        evals.write("use-cases/u/rules.txt", rules)
        runs.append(
            (
                evals("run --use-case u --model echo").run["id"],
                evalsweep.run("u", models="echo", prompt="{% include 'rules.txt' %}"),
            )
        )
    assert list(evals("compare runs --run-a", runs[0][0], "--run-b", runs[1][0]).data["differs"]) == ["prompt_text"]
    assert runs[0][1].runs[0].prompt != runs[1][1].runs[0].prompt
    assert [path for path in evals.root.glob(".evals/sweeps/*/plan.json") if "old {{ input }}" in path.read_text()]


@pytest.mark.parametrize(
    ("name", "code", "place"),
    [
        ("'none.txt'", "file_not_found", (PROMPT, 2)),
        ("'../home/x.txt'", "outside_workspace", (PROMPT, 2)),
        ("'.env'", "outside_workspace", (PROMPT, 2)),
        ("input", "invalid_template", (PROMPT, 2)),
        ("'loop.txt'", "invalid_template", ("loop.txt", 1)),
        ("'broken.txt'", "invalid_template", ("broken.txt", 3)),
        ("'many.txt'", "limit_exceeded", ("some.txt", 1)),
    ],
)
def test_a_bad_include(evals, name, code, place):
    files = {"../home/x.txt": "", ".env": "", "loop.txt": "{% include 'loop.txt' %}", "broken.txt": "\n\n{{ x"}
    files |= {"many.txt": "{% include 'some.txt' %}" * 40, "some.txt": "{% include 'one.txt' %}" * 40, "one.txt": ""}
    for file, text in files.items():
        evals.write(file, text)
    evals.use_case(1, prompt=f"x\n{{% include {name} %}}")
    envelope = evals.fails("run --use-case u --model echo", code=code)
    assert (envelope["path"], envelope["line"]) == place


def test_a_grid_sets_the_number_of_shots(evals):
    evals.write("dev.jsonl", lines(solved(*"abc")))
    evals.use_case(1, prompt=SHOTS.replace("examples", "examples[:shots]"), examples={"path": "dev.jsonl"})
    results = evals("run --use-case u --model echo --var shots=0,2").results
    assert sorted(one["output"] for one in results) == ["a=A b=B q0", "q0"]
    evals.fails("run --use-case u --model echo --var shots=0,8", code="too_few_examples")


def test_a_resume_needs_none_of_the_files(evals, served):
    files = {"dev.jsonl": lines(solved("a")), "test.jsonl": lines(solved("q")), "shots.txt": SHOTS}
    paths = [evals.write(name, text) for name, text in files.items()]
    evals.use_case(
        [], prompt="{% include 'shots.txt' %}", sources={"path": "test.jsonl"}, examples={"path": "dev.jsonl"}
    )
    served.respond = lambda request: refusal(401)
    evals("run --use-case u", status=None)
    for path in paths:
        path.unlink()
    served.respond = lambda request: request.prompt
    assert [one["output"] for one in evals("run --resume latest").results] == ["a=A q"]


def test_a_run_warns_of_examples_that_no_prompt_reads(evals):
    evals.write("shots.jsonl", '{"input": "a", "expected": "b"}')
    evals.use_case(examples={"path": "shots.jsonl"})
    assert "no prompt reads its `examples`" in evals("run --use-case u --model echo").err
    evals.write("use-cases/u/prompts/v2.txt", "{{ examples }} {{ input }}")
    assert "examples" not in evals("run --use-case u --model echo --prompt v1").err


def test_a_file_that_is_not_included_is_refused_by_name(evals):
    evals.use_case(prompt="{% import 'macros.txt' as m %}")
    assert "'macros.txt'" in evals.fails("validate", code="invalid_template")["error"]
