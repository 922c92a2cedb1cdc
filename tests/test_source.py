"""Rules that hold across the whole source."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
SOURCE = [
    *ROOT.glob("src/evalsweep/*.py"),
    *(path for folder in ("cli", "orchestrator", "providers") for path in (ROOT / folder).rglob("*.py")),
]
SOURCE = [path for path in SOURCE if "example_files" not in path.parts]  # those are copied, and never imported


def test_no_class_name_is_used_twice():
    files = defaultdict(list)
    for path in SOURCE:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(path.relative_to(ROOT).as_posix())
    assert files["EvalsError"]
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those only for type checking, count too."""
    graph = grimp.build_graph("evalsweep", cache_dir=None)
    assert len(graph.modules) == len(SOURCE)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, which names the modules


def test_no_test_imports_from_bench():
    graph = grimp.build_graph("tests", include_external_packages=True, cache_dir=None)
    assert "pytest" in graph.modules
    assert "bench" not in graph.modules, graph.find_modules_that_directly_import("bench")
