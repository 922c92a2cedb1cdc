"""The viewer's pages, and the JSON that their scripts ask for. No address names a file."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from evalsweep.cli.framework import secrecy
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.failures import explain
from evalsweep.orchestrator import failures
from evalsweep.orchestrator.errors import EvalsError, Exit, usage
from evalsweep.orchestrator.labels.checking import Checker
from evalsweep.orchestrator.labels.files import PassOrFail
from evalsweep.orchestrator.reports import page
from evalsweep.orchestrator.viewer import edits, history
from evalsweep.orchestrator.viewer.label_queue import MOST_DRAWN
from evalsweep.orchestrator.viewer.paging import Choice, OpenRuns, PagedRuns
from evalsweep.orchestrator.viewer.progress import Watcher
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json

ASSETS = Path(__file__).with_name("assets")
DISAGREEMENTS = 50  # on a page
QUIET = 0.1  # seconds without a request, after which words are indexed


class Asking(Struct):
    """The fields that a request may have, in its address or as a JSON body."""

    sweep: str | None = None
    runs: str = ""  # lists have commas between their items
    use_case: str = ""
    model: str | None = None
    page: int = 1
    rows: str = ""
    columns: str = ""
    q: str = ""
    case: str = ""
    run: str = ""
    repeat: int = 0
    trial: int = 0
    target: str = ""
    force: bool = False
    by: str = ""
    count: int = 0
    label: PassOrFail | None = None
    note: str = ""
    scorer: str | None = None

    @property
    def choice(self) -> Choice:
        return Choice(self.sweep, tuple(sorted(set(filter(None, self.runs.split(","))))))


class Html(str):
    """An answer that is a page, and not data."""


class Routes:
    """The store is read on one thread, so that a slow read neither holds up the server nor meets another."""

    def __init__(self, app: App, token: str) -> None:
        self.app, self.token, self.workspace = app, token, Workspace(app.workspace.root, runs_code=False)
        self.open_runs, self.watcher = OpenRuns(app.store), Watcher(app.workspace.root)
        self._worker = ThreadPoolExecutor(1)
        self._indexing: asyncio.Task[None] | None = None

    def table(self) -> list[web.RouteDef]:
        reading: dict[str, Callable[[Asking], Any]] = {
            "/": self.history,
            "/compare": self.compare,
            "/label": self.label,
            "/agreement": self.agreement,
            "/api/rows": lambda asked: self.paged(asked).rows(_numbers(asked.rows)),
            "/api/case": lambda asked: self.paged(asked).find(asked.case),
            "/api/search": lambda asked: self.paged(asked).search(asked.q, _numbers(asked.columns)),
            "/api/progress": lambda asked: self.watcher.running(),
            "/api/queue": lambda asked: self.paged(asked).labels.queue(asked.by),
            "/api/blind": lambda asked: self.paged(asked).labels.blind(asked.run, asked.trial),
            "/{other:.*}": _no_page,
        }
        changing: dict[str, Callable[[Asking], Any]] = {
            "/api/draw": lambda asked: self.paged(asked).labels.draw(asked.count, asked.by),
            "/api/label": lambda asked: self.paged(asked).labels.save(
                asked.run, asked.trial, asked.by, asked.label, asked.note
            ),
            "/api/golden": lambda asked: edits.make_golden(
                self.workspace, self.app.store, asked.run, asked.case, asked.repeat, asked.force
            ),
            "/api/copy": lambda asked: edits.copy_case(
                self.workspace, self.app.store, asked.run, asked.case, asked.target, asked.force
            ),
        }
        return [
            *(web.post(path, self._handler(work)) for path, work in changing.items()),
            *(web.get(path, self._handler(work)) for path, work in reading.items()),
        ]

    def history(self, asked: Asking) -> Html:
        found = history.Timeline(self.app.store, asked.use_case, asked.model, asked.page)
        unreadable = [f"Sweep {name} is left out: {error}" for name, error in self.app.store.index.unreadable.items()]
        assets = ("overview.css", "live.js", "history.js")
        return self._page("history.html", assets, history=found, spent=history.spent, unreadable=unreadable)

    def compare(self, asked: Asking) -> Html:
        if (choice := self.open_runs.by_ids(asked.choice)) != asked.choice:
            raise web.HTTPFound(self._link("/compare", **choice.fields()))
        opened = self.open_runs.get(asked.choice, fresh=True)
        opened.look_at_labels()
        return self._page(
            "compare.html",
            (*page.CASES, "live.js", "edits.js", "served.js"),
            choice=asked.choice.fields(),
            use_cases=self.workspace.use_cases(),
            reports=opened.reports,
            sets=[paged.runs for paged in opened.sets.values()],
            data=lambda runs: [opened.sets[runs.name].outline],
        )

    def label(self, asked: Asking) -> Html:
        runs = self.open_runs.get(asked.choice, fresh=True).use_case(asked.use_case).runs
        assets = ("trials.js", "cases.css", "label.js")
        return self._page("label.html", assets, runs=runs, choice=asked.choice.fields(), most=MOST_DRAWN)

    def agreement(self, asked: Asking) -> Html:
        paged = self.open_runs.get(asked.choice, fresh=True).use_case(asked.use_case)
        run = asked.run or paged.runs.own[0].id
        checker, number = Checker(paged.labels.of_run(run), asked.scorer), max(asked.page, 1)
        found = replace(
            checker.check(), disagreements=checker.disagreements(DISAGREEMENTS, (number - 1) * DISAGREEMENTS)
        )
        context = {"runs": paged.runs, "choice": asked.choice.fields(), "page": number, "per_page": DISAGREEMENTS}
        return self._page("agreement.html", ("overview.css", "cases.css"), check=found, **context)

    def paged(self, asked: Asking) -> PagedRuns:
        return self.open_runs.get(asked.choice).use_case(asked.use_case)

    def refusal(self, request: web.Request, message: str) -> web.Response:
        """It holds nothing of the workspace's, and no token."""
        error = EvalsError("forbidden", message, "Open the address that `evals view` printed.")
        return self._failure(request, error, 403, workspace=None, link=None)

    def _handler(self, work: Callable[[Asking], Any]) -> Callable[[web.Request], Any]:
        async def handle(request: web.Request) -> web.Response:
            body = await request.read()
            self._stop_indexing()
            try:
                answer = await asyncio.wrap_future(self._worker.submit(lambda: work(_asking(request, body))))
            except web.HTTPException:
                raise
            except Exception as error:
                found = failures.masked(explain(error, self.app), secrecy.masker(self.app))
                status = 404 if found.code.endswith("not_found") else 400 if found.exit == Exit.USER else 500
                return self._failure(request, found, status)
            finally:
                self._stop_indexing()
                self._indexing = asyncio.create_task(self._index_while_quiet())
            if isinstance(answer, Html):
                return web.Response(text=answer, content_type="text/html")
            return _json({"ok": True, "data": answer})

        return handle

    async def _index_while_quiet(self) -> None:
        await asyncio.sleep(QUIET)
        with suppress(Exception):  # a search meets the same fault, and tells of it
            while await asyncio.wrap_future(self._worker.submit(self.open_runs.index_more)):
                pass

    def _stop_indexing(self) -> None:
        if self._indexing:
            self._indexing.cancel()

    def _failure(self, request: web.Request, error: EvalsError, status: int, **context: Any) -> web.Response:
        if request.path.startswith("/api/"):
            return _json({"ok": False} | failures.envelope_fields(error), status)
        text = self._page("failure.html", (), error=error, **context)
        return web.Response(text=text, status=status, content_type="text/html")

    def _page(self, template: str, assets: Iterable[str], **context: Any) -> Html:
        names = (*page.BASE, "api.js", *assets, "viewer.css")
        paths = [ASSETS / name if (ASSETS / name).exists() else page.ASSETS / name for name in names]
        context = {"workspace": self.app.workspace.root.name, "link": self._link} | context
        return Html("".join(page.document(ASSETS / template, paths, " connect-src 'self';", **context)))

    def _link(self, path: str, **fields: Any) -> str:
        given = {name: value for name, value in fields.items() if value}
        return f"{path}?{urlencode(given | {'token': self.token}, safe=',')}"

    def close(self) -> None:
        self._stop_indexing()
        self._worker.shutdown(cancel_futures=True)
        self.open_runs.close()


def _asking(request: web.Request, body: bytes) -> Asking:
    try:
        given = msgspec.json.decode(body, type=dict[str, Any]) if body else {}
        return msgspec.convert({**request.query, **given}, Asking, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise usage(f"This request can't be read: {error}.", "Start again from the history.") from None


def _numbers(listed: str) -> list[int]:
    try:
        return [int(number) for number in listed.split(",") if number]
    except ValueError:
        raise usage("This request can't be read: it needs a list of numbers.", "Reload the page.") from None


def _no_page(asked: Asking) -> None:
    raise EvalsError("page_not_found", "There is no such page.", "Start again from the history.")


def _json(envelope: Json, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(envelope), status=status, content_type="application/json")
