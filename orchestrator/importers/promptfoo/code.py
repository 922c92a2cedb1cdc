"""The files that hold a suite's inline code, and call its own files, through the adapters. No code is run here."""

import json
import os
import pprint
import re
import shutil
import subprocess
import textwrap
import warnings
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.importers.draft import UseCaseDraft, slug, unused
from evalsweep.orchestrator.importers.promptfoo.adapters.from_promptfoo import python_function
from evalsweep.orchestrator.importers.promptfoo.suite import CodeFile, SuiteFiles
from evalsweep.orchestrator.importers.remarks import Place, Unsupported
from evalsweep.providers.secrets.credentials import is_vendor_key

ENDINGS = {"python": ".py", "javascript": ".cjs"}  # CommonJS is not strict, and nor is promptfoo's inline code
_ABOUT = {
    "checks": "The suite's assertions and transforms. config.yaml names them.",
    "models": "The suite's own providers. evals.yaml names them.",
    "cases": "The suite's test, variable and prompt functions, which are called whenever its cases are read.",
}
_CASE_ADAPTERS = ("promptfoo_cases.py", "promptfoo_tests.py", "from_promptfoo.py", "from_promptfoo.cjs")
_NOT_GIVEN = re.compile(
    r"\b(?:context|ctx)\W{1,8}"
    r"(provider|logProbs|trace|latencyMs|getCache|logger|evaluationId|test\W{1,8}(?:assert|options|threshold))\b"
)
_READS_TEST = re.compile(r"""(?<![/\w]\.)\btest\b(?:["'\]),}?]|\.\w)|\b(?:context|ctx)\??\.test\b""")
_COMPILE = """
const faultOf = (parts) => { try { new Function(...parts) } catch (error) { return error.message } };
console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0, "utf8")).map(faultOf)));"""


def _javascript_faults(functions: list["Inline"]) -> dict["Inline", str | None]:
    """Why each is not JavaScript. They are compiled but not run, and without Node taken on trust."""
    if not (functions and (node := shutil.which("node"))):
        return {}
    given = json.dumps([[one.parameters, one.body] for one in functions]).encode()
    done = subprocess.run([node, "-e", _COMPILE], input=given, capture_output=True, check=False)
    return dict(zip(functions, json.loads(done.stdout or "[]"), strict=False))


def _adapter(job: str) -> str:
    """The Python module that has the wrappers for that job."""
    return "promptfoo_cases" if job == "cases" else "from_promptfoo"


def python_fault(source: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return getattr(error, "msg", str(error))
    return ""


def as_literal(language: str, value: Any) -> str:
    plain = json.loads(json.dumps(value))
    return (
        json.dumps(plain, ensure_ascii=False)
        if language == "javascript"
        else pprint.pformat(plain, width=10**6, sort_dicts=False)
    )


@dataclass(frozen=True)
class Inline:
    """The body of a function that stands in the config."""

    language: str
    parameters: str
    body: str
    place: Place = field(compare=False)

    def javascript(self) -> str:
        body = self.body if "`" in self.body else textwrap.indent(self.body, "  ")
        return f"function ({self.parameters}) {{\n{body}\n}}"

    def python(self, name: str) -> str:
        return python_function(name, self.body)


@dataclass(frozen=True)
class Template:
    """Inline code with tags such as `{{ name }}`, which the adapter fills in, so one function serves every case."""

    language: str
    body: str


Code = Inline | Template | CodeFile


@dataclass(frozen=True)
class Wrapped:
    """One function of a file: an adapter's `wrapper` around the suite's code, with these options."""

    wrapper: str
    code: Code | None  # none where the adapter does it all
    options: str  # as JSON


class CodeWriter:
    """Collects the functions of suite-checks, suite-models and suite-cases, in each language."""

    def __init__(self, suite: SuiteFiles, draft: UseCaseDraft) -> None:
        self.suite, self.remarks, self.draft = suite, suite.remarks, draft
        self.reads_test = False  # some code may read `context.test`
        self._files: dict[tuple[str, str], dict[Wrapped, str]] = {}
        self._names: set[str] = set()
        self._seen: set[Code] = set()
        self._here = draft.workspace.root / draft.folder

    def add(self, job: str, name: str, wrapper: str, code: Code | None, place: Place, /, **options: Any) -> str:
        """Returns the function as FILE:NAME. Asking for the same again gives the same."""
        if code and code not in self._seen:
            self.look_at(code, place)
            self._seen.add(code)
        language = code.language if code else "python"
        given = {key: value for key, value in options.items() if value is not None and value is not False}
        exports, export = self._files.setdefault((job, language), {}), Wrapped(wrapper, code, json.dumps(given))
        if export not in exports:
            own = slug(name.encode("ascii", "ignore").decode(), 30).replace("-", "_") or len(self._names) + 1
            exports[export] = unused(f"{wrapper}_{own}", self._names, "_")
            self._names.add(exports[export])
        return f"{self.draft.folder}/suite-{job}{ENDINGS[language]}:{exports[export]}"

    def look_at(self, code: Code, place: Place) -> None:
        text = self.suite.text(code.path) if isinstance(code, CodeFile) else code.body
        if not isinstance(code, CodeFile) and any(map(is_vendor_key, re.findall(r"[\w-]{32,}", text))):
            raise Unsupported("Its code holds a key, and no key is copied. Read it from the environment.", place)
        self.reads_test |= bool(_READS_TEST.search(text))
        if found := _NOT_GIVEN.search(text):
            self.remarks.change(place, f"Its code reads `{found[1]}`, which its context does not have here.")
        if "providerResponse" in text:
            self.remarks.change(place, "`providerResponse` has only the output, and what your own provider returned.")
        if not isinstance(code, CodeFile):
            return
        if not code.path.is_relative_to(self.draft.workspace.root):
            what = (
                "Its code stays outside the workspace, and is called there. An edit to it is not noticed by a baseline."
            )
            self.remarks.change(place, what)
        if code.language == "python":
            self.remarks.change(
                place, "Its Python runs under the interpreter of evals. Set `python` to use your own packages."
            )
        elif code.path.suffix.endswith("ts"):
            self.remarks.change(
                place, "Its TypeScript needs tsx in the suite's node_modules, or else plain types and Node 22.18."
            )

    def write(self) -> None:
        for (job, language), exports in self._files.items():
            text = self._python(job, exports) if language == "python" else self._javascript(job, exports)
            self.draft.add(f"suite-{job}{ENDINGS[language]}", text)
            for name in _CASE_ADAPTERS if job == "cases" else ["from_promptfoo" + ENDINGS[language]]:
                self.copy(name)
            if language == "javascript" and not shutil.which("node"):
                self.remarks.change(
                    None, "Its JavaScript needs Node.js to run, and was not checked, as there is none on PATH."
                )

    def copy(self, adapter: str) -> Path:
        """Puts one of our adapters in the use case."""
        self.draft.add(adapter, resources.files(__package__).joinpath("adapters", adapter).read_text("utf-8"))
        self._seen.add(CodeFile(self._here / adapter, None))
        return self._here / adapter

    def from_workspace(self, path: str) -> str:
        """For a program whose path is from the suite's folder."""
        return (
            path
            if os.path.isabs(path)
            else f"./{Path(os.path.relpath(self.suite.folder / path, self.draft.workspace.root)).as_posix()}"
        )

    def from_suite(self, code: CodeFile) -> str:
        """A Python function as the adapters find it."""
        return Path(os.path.relpath(code.path, self.suite.folder)).as_posix() + f":{code.name}" * bool(code.name)

    def _from_here(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._here)).as_posix()

    def _python(self, job: str, exports: dict[Wrapped, str]) -> str:
        root, inline = self.draft.workspace.root, any(isinstance(one.code, Inline) for one in exports)
        files = {
            one.code.path for one in exports if isinstance(one.code, CodeFile) and one.code.path.is_relative_to(root)
        }
        parts = (path.relative_to(root).with_suffix("").parts for path in files)
        modules = sorted(name for one in parts if not python_fault(f"import {(name := '.'.join(one))}"))
        head = "import json\n" * inline + "from typing import TYPE_CHECKING\n" * bool(modules)
        blocks = ['"""' + _ABOUT[job] + '"""\n\n' + head + "\n" * bool(head) + "import from_promptfoo"]
        blocks[0] += f"\nimport {_adapter(job)}" * (job == "cases")
        if modules:
            imports = "".join(f"\n    import {name}" for name in modules)
            blocks[0] += f"\n\nif TYPE_CHECKING:  # so that a run records them, and a cluster is sent them{imports}"
        blocks[0] += f"\n\nfrom_promptfoo.work_in({self._from_here(self.suite.folder)!r})"
        for export, name in exports.items():
            options = [f"{key}={as_literal('python', value)}" for key, value in json.loads(export.options).items()]
            if isinstance(code := export.code, Inline):
                blocks.append(f"@from_promptfoo.{export.wrapper}({', '.join(options)})\n{code.python(name)}")
                continue
            if isinstance(code, CodeFile):
                options.insert(0, f"file={self.from_suite(code)!r}")
            elif code:
                options.insert(0, f"template={code.body!r}")
            blocks.append(f"{name} = {_adapter(job)}.{export.wrapper}({', '.join(options)})")
        return "\n\n\n".join(blocks) + "\n"

    def _javascript(self, job: str, exports: dict[Wrapped, str]) -> str:
        faults = _javascript_faults([one.code for one in exports if isinstance(one.code, Inline)])
        blocks = [f'// {_ABOUT[job]}\n\nconst promptfoo = require("./from_promptfoo.cjs");']
        blocks.append(f"promptfoo.workIn({json.dumps(self._from_here(self.suite.folder))});")
        for export, name in exports.items():
            if isinstance(code := export.code, CodeFile):
                link = re.sub(r"^(?!\.\./)", "./", self._from_here(code.path))
                given = f"promptfoo.from({as_literal('javascript', [link, *filter(None, [code.name])])[1:-1]})"
            elif isinstance(code, Inline):
                if fault := faults.get(code) or (
                    "it has no `require`" if re.search(r"(?<![.\w])require\(", code.body) else ""
                ):
                    self.remarks.change(code.place, f"Its JavaScript fails here as it does in promptfoo: {fault}.")
                given = (
                    f"promptfoo.compiled({json.dumps(code.parameters)}, {json.dumps(code.body)})"
                    if fault
                    else code.javascript()
                )
            elif code:
                given = f"promptfoo.template({as_literal('javascript', code.body)})"
            options = f", {as_literal('javascript', json.loads(export.options))}" * (export.options != "{}")
            blocks.append(f"exports.{name} = promptfoo.{export.wrapper}({given}{options});")
        return "\n\n".join(blocks) + "\n"
