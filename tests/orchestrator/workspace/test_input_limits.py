"""Input past a limit is refused by a process that has little memory and processor time."""

import io
import json
import subprocess
import sys
import tracemalloc
import zipfile

import pytest

from evalsweep.orchestrator.workspace import cases
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.root import Workspace
from tests.support.cases import FOLDER, workbook

capped_only = pytest.mark.skipif(sys.platform != "linux", reason="other systems don't enforce a cap on memory")
CAP = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (800 << 20, 800 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
"""
VALIDATE = """
from evalsweep.cli.main import main
for name in json.load(sys.stdin):
    main(["validate", "--use-case", name])
"""
RENDER = """
from evalsweep.orchestrator import templates
from evalsweep.orchestrator.templates import sandbox
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case
sandbox.SECONDS = 0.1
for source in json.load(sys.stdin):
    try:
        print(json.dumps(templates.render(source, Case("a", {"s": "x" * 1000, "big": "y " * 10**6}))[:9]))
    except EvalsError as error:
        print(json.dumps([error.code, isinstance(error.__context__, MemoryError)]))
"""
TWICE = "{% set ns = namespace(a=s) %}{% for _ in range(99) %}{% set ns.a = STEP %}{% endfor %}{{ ns.a }}"
RUNAWAYS = [
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "{% for a in s %}{% for b in s %}{% for c in s if false %}{% endfor %}{% endfor %}{% endfor %}",
    "{% for a in range(10 ** 9) %}{% endfor %}",
    "{% for a in s %}{{ big }}{% endfor %}",
    "{% set all %}{% for a in s %}{{ big | upper }}{% endfor %}{% endset %}",
    "{{ big }}" * 1000,
    "{{ big" + " ~ big" * 900 + " }}",
    "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
    "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    *(TWICE.replace("STEP", step) for step in ("ns.a ~ ns.a", "ns.a + ns.a", "[ns.a, ns.a]", "dict(a=ns.a, b=ns.a)")),
    *(
        "{{ " + expression + " }}"
        for expression in (
            "'x' * 10 ** 10",
            "10 ** 10 * [0]",
            "[big] * 9999",
            "9 ** (9 ** 9)",
            "'x' | center(9999999999)",
            "s.ljust(9999999999)",
            "s.zfill(9999999999)",
            "'a\nb' | indent(9999999999)",
            "'\t'.expandtabs(2000000000)",
            "'%9999999999d' % 1",
            "'%*d' % (9999999999, 1)",
            "'%9999999999s' | format(1)",
            "'{:>9999999999}'.format(1)",
            "'{:>{}}'.format(1, 9999999999)",
            "big | replace('y', big)",
            "big.replace('', big)",
            "big.join(s)",
            "range(99999) | map('string') | join(big)",
            "[1] | batch(9999999999, 0) | list",
            "[1] | slice(9999999999) | list",
            "[1] | tojson(9999999999)",
            "1 | round(-9999999999)",
            "s | map('center', 9999999) | list",
        )
    ),
]


def capped(script, given):
    done = subprocess.run(
        [sys.executable, "-c", CAP + script],
        input=json.dumps(given),
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, (done.stdout[-300:], done.stderr[-1000:])
    return dict(zip(given, map(json.loads, done.stdout.splitlines()), strict=True))


def repacked(**parts):
    """A workbook with other XML for its sheet's data, or with more parts."""
    saved = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(workbook(s=[]))) as old,
        zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            new.writestr(
                name,
                old.read(name)
                .replace(b"<sheetData>", b"<sheetData>" + parts.get("data", b""))
                .replace(b"<sheetData />", b"<sheetData>" + parts.get("data", b"") + b"</sheetData>"),
            )
        with new.open("xl/padding.xml", "w") as padding:
            for _ in range(parts.get("megabytes", 0)):
                padding.write(bytes(10**6))
    return saved.getvalue()


@capped_only
def test_a_runaway_template_is_stopped():
    assert capped(RENDER, RUNAWAYS) == dict.fromkeys(RUNAWAYS, ["template_limit", False])  # noqa: RUF024


@capped_only
def test_a_file_past_a_limit_is_refused(evals):
    long, deep = "x" * (limits.CASE + 1), "[" * 200_000
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
    files = {
        "cases/long.jsonl": f'{{"input": "{long}"}}',
        "cases/long.json": f'[{{"input": "{long}"}}]',
        "cases/long.yaml": f"- input: {long}",
        "cases/lines.csv": 'input\n"' + ("x" * 999 + "\n") * 33_000,
        "cases/deep.jsonl": '{"input": ' + deep + "}",
        "cases/just-too-deep.json": '{"input": ' + "[" * 65 + "]" * 65 + "}",
        "cases/deep.yaml": f"- input: {deep}",
        "cases/deep.csv": f"scorers\n{deep}",
        "cases/laughs.yaml": laughs,
        "cases/tower.yaml": "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(999)),
        "cases/shared.yaml": f"- {{id: a, input: &a {'x' * 10**6}}}\n"
        + "".join(f"- {{id: {n}, input: *a}}\n" for n in range(999)),
        "cases/attached.jsonl": json.dumps({f"v{n}@file": "half.txt" for n in range(99)}),
        "cases/packed.xlsx": repacked(megabytes=257),
        "cases/sparse.xlsx": repacked(
            data=b"".join(b'<row r="%d"><c r="XFD%d"><v>1</v></c></row>' % (n, n) for n in range(1, 9999))
        ),
        "cases/crowded.xlsx": repacked(data=b"<row>" + b"<c/>" * 9_000_000 + b"</row>"),
        "config.yaml": laughs,
        "prompts/v1.yaml": deep,
    }
    evals.write("half.txt", long[: limits.CASE // 2 + 1])
    names = {name.replace("/", "-"): name for name in files}
    for use_case, name in names.items():
        evals.write(f"use-cases/{use_case}/{name}", files[name])
    found = {use_case: (error["code"], error.get("path")) for use_case, error in capped(VALIDATE, list(names)).items()}
    assert found == {use_case: ("limit_exceeded", f"use-cases/{use_case}/{name}") for use_case, name in names.items()}


def test_the_deepest_value_that_is_allowed_runs(evals):
    nested = "[" * limits.DEPTH + "]" * limits.DEPTH
    evals.use_case([{"input": json.loads(nested), "expected": nested}])
    evals.write(f"{FOLDER}/c.yaml", f"- {{id: y, input: {nested}, expected: {nested}}}")
    assert evals("run --use-case u --model echo").run["passed"] == 2


@pytest.mark.parametrize(
    ("name", "header", "row"), [("c.jsonl", "", '{{"id": {}, "input": "{}"}}\n'), ("c.csv", "id,input\n", "{},{}\n")]
)
def test_only_the_ids_of_a_large_file_stay_in_memory(evals, name, header, row):
    evals.write(f"{FOLDER}/{name}", header + "".join(row.format(number, "x" * 2000) for number in range(5000)))
    use_case = UseCase(Workspace(evals.root), "u")
    tracemalloc.start()
    try:
        assert sum(1 for _ in cases.load(use_case)) == 5000
        assert tracemalloc.get_traced_memory()[1] < 2_000_000  # of a file of 10 MB
    finally:
        tracemalloc.stop()


@capped_only
def test_a_regex_too_large_to_compile_is_refused(evals):
    patterns = ["a{1000000000}", "(((a{1000}){1000}){1000})", r"(?:[)]\){60000,}){60}", "(" * 5000 + ")" * 5000]
    for number, pattern in enumerate(patterns):
        evals.use_case([{"input": "a", "expected": pattern, "scorers": ["regex"]}], name=f"u{number}")
    evals.use_case(
        [{"input": "a", "expected": r"(\d{4}-){99}(\w{64}){99}[{9999999}].{0,9999999}"}], "fair", scorers="regex"
    )
    *refusals, fair = capped(VALIDATE, ["u0", "u1", "u2", "u3", "fair"]).values()
    assert [(error["code"], error["line"]) for error in refusals] == [("invalid_case", 1)] * 4
    assert fair["ok"]
