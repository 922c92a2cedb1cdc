// Loads what the address names, and turns clicks and keys into addresses. Texts come from a `source`:
//   search(suite, words, runs)  {found: a 1 for each row with every word, clipped: how many others it could not read whole}
//   rows(suite, rows)           their cases, with enough of each text for a row
//   find(suite, id)             {row, item}, or null
//   caseTools, trialTools       if it can change things, the controls for a case and for a result
const PAGE = 50;

function showCases(source) {
  const sections = all(".suite");
  const names = sections.map((section) => section.ariaLabel);
  const first = Math.max(
    0,
    sections.findIndex((section) => section.querySelector(".gates.failed")),
  );
  const suites = [];
  let now = {}; // what is drawn
  let latest = 0; // so that a slow answer does not draw over a later one

  async function draw(asked) {
    const ticket = ++latest;
    const position = names.includes(asked.use_case) ? names.indexOf(asked.use_case) : first;
    const suite = (suites[position] ??= outlineAt(position));
    const view = viewOf(suite, asked);
    drawSection(position);
    drawControls(suite, view, asked);
    const key = address.with({ case: "", diff: "", open: "" });
    byId("table").ariaBusy = true;
    try {
      if (key !== now.key) {
        const page = await loadPage(source, suite, view, asked);
        if (ticket !== latest) return;
        now = { key, suite, ...page };
        drawTable(suite, view, page);
      }
      const opened = asked.case && (await source.find(suite, asked.case));
      if (ticket !== latest) return;
      now.row = opened?.row;
      drawCase(source, view, now, opened, asked);
    } catch (error) {
      if (ticket === latest) fail(error);
    }
    if (ticket === latest) byId("table").ariaBusy = false;
  }

  function fail(error) {
    now = {};
    drawFailure(error, () => draw(address.read()));
    if (!error.suggestion) reportError(error);
  }

  // To the next or the previous case: it is opened if one is open, and otherwise gets the focus.
  async function step(by) {
    const links = all(".case .id");
    if (!byId("case").open) return links[Math.max(0, links.indexOf(document.activeElement) + by)]?.focus();
    const place = now.rows.indexOf(now.row) + by;
    if (now.rows[place] === undefined) return;
    now.row = now.rows[place]; // at once, for a key that is pressed again before the case is drawn
    byId("table").ariaBusy = true;
    try {
      const [item] = await source.rows(now.suite, [now.row]);
      address.go({ case: item.id, page: place >= PAGE && Math.floor(place / PAGE) + 1 }, { replace: true });
    } catch (error) {
      fail(error);
    }
  }

  listen(step, () => now.page);
  byId("cases").hidden = false;
  address.follow(draw);
  if (["q", "show", "tag", "scorer", "run", "page"].some((name) => address.read()[name]))
    byId("cases").scrollIntoView();
}

function outlineAt(position) {
  const suite = JSON.parse(all("script.data")[position].textContent);
  suite.runs.forEach((run, number) => (run.number = number));
  return suite;
}

async function loadPage(source, suite, view, asked) {
  const key = JSON.stringify([view.words, view.shown.map((run) => run.id)]);
  const searched =
    suite.searched?.key === key
      ? suite.searched
      : { key, ...(view.words.length && (await source.search(suite, view.words, view.shown))) };
  suite.searched = searched;
  const { rows, counts } = sift(suite, view, searched.found);
  const page = Math.max(1, Math.min(parseInt(asked.page) || 1, Math.ceil(rows.length / PAGE)));
  const onPage = rows.slice((page - 1) * PAGE, page * PAGE);
  return { rows, counts, page, onPage, clipped: searched.clipped, items: await source.rows(suite, onPage) };
}

const refilter = (changes, options) => address.go({ ...changes, page: "", case: "" }, options);

function listen(step, currentPage) {
  byId("search").oninput = (event) => refilter({ q: event.target.value }, { replace: true });
  for (const [id, name] of Object.entries({ tag: "tag", scorer: "scorer", subject: "run", reference: "against" })) {
    byId(id).oninput = (event) => refilter({ [name]: event.target.value });
  }
  for (const [id, by] of Object.entries({ previous: -1, next: 1 })) {
    byId(`case-${id}`).onclick = () => step(by);
    byId(id).onclick = () => {
      if (byId(id).ariaDisabled === "true") return;
      address.go({ page: currentPage() + by > 1 && currentPage() + by });
      toCases();
    };
  }
  const close = (event) => (event.preventDefault(), address.go({ case: "" }));
  byId("case-close").onclick = byId("case").oncancel = close;
  byId("case").onclick = (event) => event.target === byId("case") && close(event); // on the backdrop
  for (const link of all(".to-cases")) link.onclick = toCases;
  shortcuts({ "/": () => byId("search").focus(), j: () => step(1), k: () => step(-1) });
}

function toCases() {
  byId("cases").scrollIntoView();
  Object.assign(byId("cases-title"), { tabIndex: -1 }).focus({ preventScroll: true, focusVisible: false });
}
