"""Runs the benchmarks and prints their table. It exits 1 if a target was missed. Run it on an idle machine."""

import argparse
import sys

from bench import agents, cluster, faults, growth, memory, overhead, peers, quota, services, viewer

PARTS = {
    "quota": quota.rows,
    "services": services.simulated,
    "sockets": services.over_sockets,
    "faults": faults.rows,
    "overhead": overhead.rows,
    "agents": agents.rows,
    "growth": growth.rows,
    "memory": memory.rows,
    "viewer": viewer.rows,
    "cluster": cluster.rows,
    "peers": peers.rows,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    missed = 0
    for name in names:
        print(f"\n{name}\n\n| Scenario | Measured | Target |\n|---|---|---|", flush=True)
        for row in PARTS[name]():
            print(row, flush=True)
            missed += not row.met
    return 1 if missed else 0


sys.exit(main())
