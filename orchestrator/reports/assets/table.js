// Filters and pages the case table. Only one page of rows is in the document, however many cases there are.
const PAGE = 50;
const NOISE = 1e-12; // means of the same scores can differ by this much
const BASELINE = "baseline";
const byId = (id) => document.getElementById(id);
const [search, show, subject, reference] = ["search", "show", "subject", "reference"].map(byId);
const table = byId("table");
const suites = [];
let suite, matches, page;

// As in `evals compare`, one repeat without a score sets the whole case aside.
const mean = (trials) => trials.reduce((sum, trial) => sum + trial?.score, 0) / trials.length;

// NaN, which is neither a rise nor a fall, unless both sides have a score.
function change(item, run) {
  const before = reference.value === BASELINE ? (item.baseline[run.index] ?? NaN) : mean(item.trials[reference.value]);
  return mean(item.trials[run.index]) - before;
}

const has = (item, run, status) => item.trials[run.index].some((trial) => trial?.status === status);
const FILTERS = {
  all: ["all cases", () => true],
  fail: ["failures", (item, run) => has(item, run, "fail")],
  error: ["errors", (item, run) => has(item, run, "error")],
  regressed: ["regressions", (item, run) => change(item, run) < -NOISE],
  improved: ["improvements", (item, run) => change(item, run) > NOISE],
  flaky: ["flaky cases", (item, run) => has(item, run, "pass") && has(item, run, "fail")],
  pass: ["passes", (item, run) => has(item, run, "pass")],
  unscored: ["unscored cases", (item, run) => has(item, run, "unscored")],
  missing: ["cases not run", (item, run) => item.trials[run.index].includes(null)],
};
const comparing = () => ["regressed", "improved"].includes(show.value);
const chosenRuns = () => (subject.value === "" ? suite.runs : [suite.runs[subject.value]]);

function shownRuns() {
  const against = comparing() && suite.runs[reference.value];
  return against ? [against, ...chosenRuns().filter((run) => run !== against)] : chosenRuns();
}

function contains(item, runs, word) {
  const folded = (texts) => texts.flat(2).filter(Boolean).join("\n").toLowerCase();
  const told = (trial) => (trial.passages ?? []).map(([, label, text]) => `${label} ${text}`);
  const reasons = (trial) => (trial.scores ?? []).map((score) => score[3]);
  const texts = (trial) => trial && [said(trial), trial.error, trial.limit, ...reasons(trial), ...told(trial)];
  item.text ??= folded([item.id, item.expected, item.tags, item.group, item.inputs.map((part) => part.text)]);
  item.texts ??= item.trials.map((trials) => folded(trials.map(texts)));
  return item.text.includes(word) || runs.some((run) => item.texts[run.index].includes(word));
}

function filter() {
  const wanted = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const [chosen, shown, holds] = [chosenRuns(), shownRuns(), FILTERS[show.value][1]];
  matches = suite.cases.filter(
    (item) => chosen.some((run) => holds(item, run)) && wanted.every((word) => contains(item, shown, word)),
  );
  byId("against").hidden = !comparing();
  page = 0;
  draw();
}

function verdict() {
  const [a, b] = [suite.runs[reference.value], shownRuns().at(-1)];
  if (!comparing() || !a || shownRuns().length !== 2) return "";
  return `${b.label} against ${a.label}. ${b.against[a.id] ?? `See: evals compare runs --run-a ${a.id} --run-b ${b.id}`}`;
}

function draw() {
  const [runs, first] = [shownRuns(), page * PAGE];
  const items = matches.slice(first, first + PAGE);
  table.style.setProperty("--columns", runs.length);
  table.tHead.replaceChildren(headRow(runs));
  table.tBodies[0].replaceChildren(...items.map((item) => openable(item, runs)));
  const number = (value) => value.toLocaleString("en");
  const range = matches.length > PAGE ? `, showing ${number(first + 1)} to ${number(first + items.length)}` : "";
  byId("count").textContent = `${number(matches.length)} of ${number(suite.cases.length)} cases${range}. ${verdict()}`;
  byId("pager").hidden = matches.length <= PAGE;
  byId("previous").ariaDisabled = page === 0; // not `disabled`, which would drop the keyboard's focus
  byId("next").ariaDisabled = first + PAGE >= matches.length;
}

function openable(item, runs) {
  const row = caseRow(item, runs);
  row.addEventListener("click", (event) => {
    if (!event.target.closest("button") && !getSelection().isCollapsed) return; // the reader is copying text
    const open = row.classList.toggle("open");
    row.querySelector("button").ariaExpanded = open;
    if (open) row.after(detailRow(item, runs, suite.baseline));
    else row.nextElementSibling.remove();
  });
  return row;
}

function turn(event, step) {
  if (event.currentTarget.ariaDisabled === "true") return;
  page += step;
  draw();
  byId("cases").scrollIntoView();
  table.querySelector("button").focus({ preventScroll: true });
}

function openSuite(position) {
  suite = suites[position] ??= JSON.parse(document.querySelectorAll("script.data")[position].textContent);
  document.querySelectorAll(".suite").forEach((section, index) => (section.hidden = index !== position));
  document.querySelectorAll("nav button").forEach((button, index) => (button.ariaPressed = index === position));
  const options = () => suite.runs.map((run) => new Option(run.label + (run.caveat && ` (${run.caveat})`), run.index));
  subject.replaceChildren(new Option("any run", ""), ...options());
  reference.replaceChildren(...(suite.baseline ? [new Option(suite.baseline, BASELINE)] : []), ...options());
  const comparable = suite.baseline || suite.runs.length > 1;
  const unused = { regressed: !comparable, improved: !comparable, flaky: suite.repeat === 1 };
  const offered = Object.keys(FILTERS).filter((name) => !unused[name]);
  const kept = show.value;
  show.replaceChildren(...offered.map((name) => new Option(FILTERS[name][0], name, false, name === kept)));
  filter();
}

for (const control of [search, show, subject, reference]) control.addEventListener("input", filter);
byId("previous").addEventListener("click", (event) => turn(event, -1));
byId("next").addEventListener("click", (event) => turn(event, 1));
document.querySelectorAll("nav button").forEach((tab, index) => tab.addEventListener("click", () => openSuite(index)));
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});
openSuite(0);
byId("cases").hidden = false;
