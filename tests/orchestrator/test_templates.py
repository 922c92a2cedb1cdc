import random

import jinja2
import pytest

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.templates import jinja, sandbox

VALUES = {"s": "a b\nc", "n": 3, "items": ["x", "y"], "order": {"items": 2}, "rows": [{"k": 1}, {"k": 2}]}


def test_data_arrives_unchanged(evals, served):
    texts = ["{{ x }}", "{% y", "{# z #}", "\"a\" 'b' \\n <c> &amp;", "one\r\ntwo\n\n", " ${HOME} %s {0} ", "🙂\x00"]
    evals.use_case([{"id": n, "input": text} for n, text in enumerate(texts)], prompt="<{{ input }}>\n")
    evals("run --use-case u")
    assert sorted(request.prompt for request in served.seen) == sorted(f"<{text}>" for text in texts)


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("v2.txt", "Hello\n{{ inptu }}", 2),
        ("v2.txt", "{% if inptu %}x{% endif %}", 1),
        ("v2.txt", "{{ [inptu] }}", 1),
        ("v2.txt", "{{ 'a' ~ inptu | upper }}", 1),
        ("v2.yaml", "- role: system\n  content: Hi\n- role: user\n  content: '{{ inptu }}'\n", 4),
    ],
)
def test_a_misspelt_variable_stops_the_run_before_any_call(evals, served, name, text, line):
    evals.use_case(2)
    evals.write(f"use-cases/u/prompts/{name}", text)
    error = evals.fails("run --use-case u --all-prompts", code="undefined_variable")
    assert (error["path"], error["line"], error["alternatives"]) == (f"use-cases/u/prompts/{name}", line, ["input"])
    assert served.seen == []


def test_a_variable_that_only_the_last_case_lacks_stops_the_run(evals, served):
    evals.use_case([{"input": "a"}, {"input": "b"}, {"id": "z", "other": "c"}])
    assert "cases.jsonl:3" in evals.fails("run --use-case u", code="undefined_variable")["error"]
    assert served.seen == []


def test_a_prompt_cannot_see_the_golden(evals):
    evals.use_case(1, prompt="{{ expected }}")
    assert "reserved" in evals.fails("validate", code="undefined_variable")["suggestion"]


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in items %}{{ loop.index }}/{{ loop.length }} {{ a }}{% else %}none{% endfor %}",
        "{% for k, v in {'a': 1}.items() %}{{ k ~ v }}{% endfor %}{% set a, b = 1, 2 %}{{ a + b }}",
        "{{ rows | map(attribute='k') | join(', ') }} {{ ', '.join(items) }} {{ rows | tojson(indent=2) }}",
        "{{ s | indent(2) | replace('a', 'bb') | center(20) }} {{ '-' * 3 }} {{ 2 ** 10 % 7 }} {{ s.zfill(8) }}",
        "{{ '%05d %s' % (n, s) }} {{ '{:>4} 1000000000'.format(n) }} {{ '%.2f' | format(n) }} {{ 2.567 | round(2) }}",
        "{% macro m(x) %}[{{ x }}{{ caller() }}]{% endmacro %}{% call m(n) %}{{ gone | default('d') }}{% endcall %}",
        "{% set ns = namespace(t='') %}{% for a in items %}{% set ns.t = ns.t ~ a %}{% endfor %}{{ ns.t }}",
        "{% filter upper %}{{ s | wordwrap(2) }}{% endfilter %}{% set b %}{{ n }}{% endset %}{{ b }}",
        "{% for row in range(5) | batch(2) %}{{ row | sum }}{% endfor %}{{ 'y' if 'x' in ['x'] }}",
        "{% raw %}{{ json }}{% endraw %} {{ ('filler ' * 1000000) | length }} {{ gone is defined or 'no' }}",
    ],
)
def test_the_bounds_change_nothing_that_jinja_renders(source):
    assert templates.render(source, Case("a", VALUES)) == jinja2.Template(source).render(VALUES)


def test_values_print_as_json_and_numbers_keep_their_spelling():
    case = Case(
        "a",
        VALUES | {"n": 1.1, "m": {"p": [2.5]}, "none": None},
        written={"n": "1.10", "m": '{"p": [2.50]}'},
    )
    text = templates.render("{{ n }} {{ n > 1 }} {{ m }} {{ m.p[0] }} [{{ none }}] {{ order.items }}", case)
    assert text == '1.10 true {"p": [2.50]} 2.50 [] 2'


@pytest.mark.parametrize(
    "source",
    [
        "{{ s.upper }}",
        "{{ items | map('upper') }}",
        "{{ s.__class__.__mro__ }}",
        "{% include 'evals.yaml' %}",
        "{{ items.append(1) }}",
        "{{ n | nosuch }}",
        "{{ " + "(" * 3000 + "1" + ")" * 3000 + " }}",
        "{% for a in items %}" * 30 + "{% endfor %}" * 30,
    ],
    ids=lambda source: source[:20],
)
def test_a_template_that_would_send_nonsense_or_leave_the_sandbox_fails(source):
    with pytest.raises(EvalsError) as raised:
        templates.render(source, Case("a", VALUES))
    assert raised.value.code == "invalid_template"


def test_a_template_that_runs_away_on_every_case_is_hurried_after_three(evals, monkeypatch):
    readings = iter(range(10**9))
    monkeypatch.setattr(sandbox, "thread_time", lambda: next(readings) / 1000)  # each step takes a millisecond
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    evals.use_case(50, prompt="{{ input }}" + endless)
    assert "runs for more than 1 s" in evals("validate").data["warnings"][0]
    assert 3000 < next(readings) < 3000 + 47 * 15
    assert evals("run --use-case u --model echo", status=None).run["errors"] == 50
    assert next(readings) < 3000 + 3 * 50 * 15
    evals.write("use-cases/u/cases/more.csv", "other\nx\n")
    evals.fails("validate", code="undefined_variable")


def test_a_template_that_runs_away_on_some_cases_fails_those_alone(evals, monkeypatch):
    readings = iter(range(10**9))
    monkeypatch.setattr(sandbox, "thread_time", lambda: next(readings) / 1000)
    steps = [5000, 5000, 500, 5000, 500]
    evals.use_case(
        [{"id": n, "n": count} for n, count in enumerate(steps)], prompt="{% for _ in range(n) %}{% endfor %}a"
    )
    results = evals("run --use-case u --model echo", status=None).by_case
    assert [results[str(n)]["status"] for n in range(5)] == ["error", "error", "unscored", "error", "unscored"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ rows | join(' ') }}", '{"k": 1} {"k": 2}'),
        ("{{ [true, none, ['a']] | join('|') }}", 'true||["a"]'),
        ("{{ [{'a': order}] | join(',', attribute='a') }} {{ rows | join('+', 'k') }}", '{"items": 2} 1+2'),
        ("{{ 'a' ~ order }}", 'a{"items": 2}'),
        ("{{ items | string }} {{ items | upper }} {{ items | trim }}", '["x", "y"] ["X", "Y"] ["x", "y"]'),
        ("{{ rows | map('string') | first }} {{ 'a' | replace('a', items) }}", '{"k": 1} ["x", "y"]'),
        ("{{ '%s' % items }} {{ '%s' | format(items) }} {{ '{}'.format(items) }}", " ".join(['["x", "y"]'] * 3)),
        ("{{ '%(items)d' % order }} {{ '{0[1]}'.format(items) }}", "2 y"),
        ("{{ rows[0].keys() }} {{ rows[0] | dictsort | first }}", '["k"] ["k", 1]'),
    ],
)
def test_a_value_is_json_wherever_it_becomes_text(source, text):
    assert templates.render(source, Case("a", VALUES)) == text


def test_a_template_spells_punctuation_as_an_underscore(evals):
    evals.write("use-cases/u/cases/c.csv", "User-Query,Price ($),doc.title\na,b,c\n")
    prompt = evals.write("use-cases/u/prompts/v1.txt", "{{ user_query }}{{ price }}{{ doc_title }}")
    assert evals("run --use-case u --model echo").results[0]["output"] == "abc"
    assert list(evals("test-case list").data[0]["vars"]) == ["user-query", "price_($)", "doc.title"]
    prompt.write_text("{{ user-query }}")
    assert "{{ user_query }}" in evals.fails("validate", code="undefined_variable")["suggestion"]
    prompt.write_text("{{ a_b }}")
    evals.write("use-cases/u/cases/c.csv", "a-b,a.b\n1,2\n")
    assert evals.fails("validate", code="invalid_case")["alternatives"] == ["a-b", "a.b"]


def test_a_template_that_only_prints_variables_is_filled_as_jinja_would():
    rng = random.Random(0)
    names = ["s", "S", "n", "gone", "id", "true", "None", "not", "if", "self", "loop", "range", "caller", "kwargs"]
    bits = [*"{}%#- x\n\n\r\u2028", "{{", "}}", "{{s}}", "{{ s }}", "{{ s }}", *(f"{{{{ {one} }}}}" for one in names)]
    case = Case("a", dict.fromkeys(names[5:], "v") | {"s": "{{ n }}\r\n", "n": 1.1}, written={"n": "1.10"})

    def outcome(function, *arguments):
        try:
            return function(*arguments)
        except EvalsError as error:
            return error.code

    for _ in range(1500):
        source = "".join(rng.choices(bits, k=rng.randrange(5)))
        assert outcome(templates.render, source, case) == outcome(jinja.fill, source, case, {}), source
        assert outcome(templates.variables_in, source) == outcome(lambda one: jinja.compiled(one).names, source), source
