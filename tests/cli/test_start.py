"""What a run imports, which is most of a short run's time."""

import json
import subprocess
import sys

RUN = """
import json, sys
from evalsweep.cli.main import main
status = main(["run", "--use-case", "u"])
print(json.dumps([status, [name.removeprefix("evalsweep.orchestrator.") for name in sys.modules]]))
"""


def test_a_run_loads_only_the_scorers_that_it_uses(evals, served):
    evals.use_case(1)
    printed = subprocess.check_output([sys.executable, "-c", RUN], cwd=evals.root)
    status, loaded = json.loads(printed.splitlines()[-1])
    assert status == 0
    assert "scoring.scorers.text" in loaded
    assert {"scoring.scorers.choice", "scoring.scorers.numbers", "scoring.scorers.similarity", "regex", "rich"} & set(
        loaded
    ) == set()
