"""The simulations behind the manual's statistics: `python -m bench.statistics`. All are seeded; none is timed.

Each module here has a subject, and its `PARTS` by name. Give names for those parts alone. The tests run the same code
with fewer rounds."""

import pkgutil
import sys
from importlib import import_module

from bench import statistics

if __name__ == "__main__":
    subjects = (module.name for module in pkgutil.iter_modules(statistics.__path__) if module.name != "__main__")
    parts = {
        name: part for one in subjects for name, part in import_module(f"{statistics.__name__}.{one}").PARTS.items()
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
