"""Starts `evals`. It has a name of its own because users' projects have a `cli` or `providers` too."""

import gc
import importlib
import os
import sys


def main() -> None:
    gc.set_threshold(20_000)  # calls in flight are not garbage, and the default would scan them again and again
    sys.path.insert(0, os.path.dirname(__file__))
    for package in ("cli", "orchestrator", "providers"):
        importlib.import_module(package)
    del sys.path[0]

    from cli.main import main as run_command

    sys.exit(run_command(sys.argv[1:]))


if __name__ == "__main__":
    main()
