import csv
import io
import json
import tempfile
from pathlib import Path

import msgspec
import yaml
from hypothesis import given
from hypothesis import strategies as st

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace import cases
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.edits import case_edits
from evalsweep.orchestrator.workspace.root import Workspace

AWKWARD = [
    "001",
    "1.10",
    "no",
    "null",
    "true",
    "id",
    "input",
    "{{ x }}",
    '"',
    ",",
    ";",
    "\t",
    "|",
    "\n",
    " ",
    "#",
    "- ",
    ": ",
    "é🙂",
    "\u2028",
    "\x85",
    "\\",
]
TEXTS = st.lists(
    st.sampled_from(AWKWARD) | st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r"), max_size=4),
    max_size=4,
).map("".join)
ROWS = st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=5).map(
    lambda pairs: [
        {"id": f"00{number}", "input": text, "expected": golden} for number, (text, golden) in enumerate(pairs)
    ]
)


def table(rows, separator):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=separator, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


FORMATS = st.sampled_from(
    [
        ("c.jsonl", lambda rows: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)),
        ("c.json", lambda rows: json.dumps(rows, indent=1)),
        ("c.yaml", lambda rows: yaml.safe_dump(rows, sort_keys=False)),
        ("c.csv", lambda rows: table(rows, ",")),
        ("c.csv", lambda rows: "My cases\n\n" + table(rows, ";")),
        ("c.tsv", lambda rows: table(rows, "\t")),
    ]
)


def use_case_with(folder, name, content):
    path = Path(folder, "use-cases/u/cases", name)
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    return UseCase(Workspace(Path(folder)), "u")


def as_seen(use_case):
    loaded = [found.case for found in cases.load(use_case)]
    return [(case.id, templates.render("{{ input }}", case), case.expected) for case in loaded]


def as_meant(rows):
    return [(row["id"], row["input"], row["expected"] if row["expected"].strip() else None) for row in rows]


@given(ROWS, FORMATS, st.sampled_from(["utf-8", "utf-8-sig"]), st.sampled_from(["\n", "\r\n"]), st.data())
def test_text_survives_every_format_and_a_delete_and_an_add(rows, form, encoding, ending, data):
    name, write = form
    content = write(rows).replace("\n", ending).encode(encoding)
    with tempfile.TemporaryDirectory() as folder:
        use_case = use_case_with(folder, name, content)
        assert as_seen(use_case) == as_meant(rows)
        doomed = data.draw(st.sampled_from(rows))
        case_edits.delete(use_case, doomed["id"])
        assert as_seen(use_case) == as_meant([row for row in rows if row is not doomed])
        Path(folder, name).write_bytes(content)
        counts = case_edits.add(use_case, case_edits.from_file(use_case, str(Path(folder, name))), force=False)
        assert counts == {"added": 1, "replaced": 0, "unchanged": len(rows) - 1}
        assert sorted(as_seen(use_case)) == as_meant(rows)


@given(
    ROWS,
    FORMATS,
    st.lists(
        st.tuples(
            st.integers(0, 200), st.integers(0, 5), st.binary(max_size=2) | st.sampled_from(AWKWARD).map(str.encode)
        ),
        max_size=4,
    ),
)
def test_a_damaged_file_loads_or_is_refused_with_its_place(rows, form, damage):
    content = form[1](rows).encode()
    for start, length, other in damage:
        content = content[:start] + other + content[start + length :]
    with tempfile.TemporaryDirectory() as folder:
        try:
            loaded = [found.case for found in cases.load(use_case_with(folder, form[0], content))]
        except EvalsError as error:
            assert error.path == f"use-cases/u/cases/{form[0]}" and error.line >= 1
        else:
            assert msgspec.json.decode(msgspec.json.encode(loaded)) == msgspec.to_builtins(loaded)
