"""`python -m evalsweep` is the `evals` command."""

from evalsweep.cli.main import start

start()
