"""`evals view`: the local web app."""

import os
import sys
from typing import Annotated, Any

from typer import Option

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App, Text
from evalsweep.cli.framework.registry import RESULTS, UNDER_MCP, command


@command(
    "view",
    "evals view --port 0 --no-open",
    output="url",
    errors="port_unavailable",
    section=RESULTS,
    view=lambda data: sys.stdout.writelines([f"The viewer is at {data['url']}\n", "Ctrl-C stops it.\n"]),
    serves=True,
)
def view(
    app: App,
    port: Annotated[int, Option(help="0 takes a free one.", metavar="N", min=0, max=65535)] = 0,
    no_open: Annotated[bool, flags.switch("--no-open", "Only print the address.")] = False,
) -> Any:
    """Browse, compare and label runs in a local web app, until stopped."""
    from evalsweep.orchestrator.errors import usage

    if os.environ.get(UNDER_MCP):
        advice = "Ask the user to run `evals view` in a terminal, or use `evals report --output report.html`."
        raise usage("The viewer serves until it is stopped, so this call would never return.", advice)
    app.wait(_serve(app, port, no_open))
    return Text("")


async def _serve(app: App, port: int, no_open: bool) -> None:
    import threading
    import webbrowser

    from evalsweep.cli.output import printing
    from evalsweep.cli.web import server

    stopped = server.stop_signal()
    async with server.listening(app, port) as url:
        printing.success(app, {"url": url})
        sys.stdout.flush()
        if not no_open:  # on a thread, as some browsers don't return until they are closed
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        await stopped.wait()
