// Builds the rows of the case table.
const MOST_TAGS = 4; // in a row

const runName = (run) => make(run.is_baseline ? "span.name" : `span.name.hue${run.number % 8}`, make("bdi", run.label));
const tagLink = (tag) => make("a.tag", address.link({ tag, page: "", case: "" }), { tabIndex: -1 }, make("bdi", tag));

function headRow(runs) {
  const caveat = (run) => run.caveat && [" ", make("span.pill.warn.caveat", run.caveat)];
  const heads = runs.map((run) => make("th", { scope: "col" }, runName(run), " ", make("b", run.score), caveat(run)));
  return make("tr", make("th", { scope: "col" }, "Case"), heads);
}

function caseRow(suite, view, row, item) {
  const link = make("a.id", address.link({ case: item.id }), make("bdi", item.id));
  const tags = item.tags ?? [];
  const image = item.inputs.find((part) => part.image);
  const texts = item.inputs.filter((part) => !part.image).map((part) => opening(part.text, 130));
  const head = make(
    "th",
    { scope: "row" },
    image && picture(image),
    make(
      "div.marks",
      link,
      tags.slice(0, MOST_TAGS).map(tagLink),
      tags.length > MOST_TAGS && make("span.soft.small", `+${tags.length - MOST_TAGS}`),
    ),
    make("div.preview", prose(opening(texts.join(" · "), 140))),
    item.expected !== undefined &&
      make("div.why.expected", { title: "The golden" }, make("span", prose(ending(item.expected, 70)))),
  );
  const onclick = (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) link.click(); // or the reader is copying text
  };
  return make(
    "tr.case",
    { onclick },
    head,
    view.shown.map((run) => outcomeCell(suite, view, row, item.trials[run.number], run)),
  );
}

// A case's status over its repeats, in words, and the repeat that best shows it.
function outcomeOf(trials) {
  const having = (status) => trials.filter((trial) => trial?.status === status);
  const [passed, failed, errors] = [having("pass"), having("fail"), having("error")];
  const shown = errors[0] ?? failed[0] ?? trials.find(Boolean);
  const status = passed.length && failed.length && !errors.length ? "mixed" : (shown?.status ?? "missing");
  if (!shown || trials.length === 1) return { status, shown, text: shown ? status + fraction(shown.score) : "not run" };
  const counts = ["pass", "fail", "error", "unscored"].map((name) => [having(name).length, name]);
  counts.push([trials.filter((trial) => !trial).length, "not run"]);
  return {
    status,
    shown,
    text: counts
      .filter(([count]) => count)
      .map((pair) => pair.join(" "))
      .join(", "),
  };
}

// Of a baseline whose run is no longer in the store.
function scoreAlone(run, row) {
  const score = run.scores[row];
  return score === null ? badge("missing", "no score") : make("b.pill", `score ${formatted(score)}`);
}

function changeMark(suite, view, row, run) {
  const reference = view.referenceOf(run);
  if (!reference) return null;
  const [moved, title] = [change(suite, row, run, reference), `Against ${reference.label}`];
  if (isEdited(suite, row, run, reference)) return make("span.change.soft", { title }, "case edited");
  if (!(Math.abs(moved) > NOISE)) return null;
  return make(`b.change.${moved > 0 ? "pass" : "fail"}`, { title }, moved > 0 ? "↑ improved" : "↓ regressed");
}

function outcomeCell(suite, view, row, trials, run) {
  const { status, shown, text } = outcomeOf(trials);
  const limit = shown?.limit && make("span.pill.warn.caveat", shown.limit);
  const outcome = run.has_results === false ? scoreAlone(run, row) : badge(status, text);
  const marks = make("div.marks", outcome, limit, changeMark(suite, view, row, run));
  marks.dataset.run = visible(run.label);
  if (!shown) return make("td", marks);
  const answer = shown.error ? opening(shown.error, 130) : ending(said(shown), 130);
  const failed = shown.scores?.filter(([, , passed]) => !passed) ?? [];
  const why = failed.find(([name]) => name === view.scorer) ?? (shown.status === "fail" && failed[0]);
  return make(
    `td.${status}`,
    marks,
    make("div.preview", answer ? prose(answer) : make("i.soft", "empty")),
    why && !shown.error && make("div.why", prose(`${why[0]}: ${opening(why[3], 110)}`)),
  );
}
