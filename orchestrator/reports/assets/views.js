// Builds the rows of the case table. Stored text only ever becomes text nodes and attribute values.
const GLYPHS = { pass: "✓", fail: "✗", mixed: "±", error: "!", unscored: "–", missing: "·" };
const HIDDEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

// Characters that a browser would hide, or obey by reordering the text, are spelt out.
const visible = (text) => text.replace(HIDDEN, (one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, "0")}`);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat(2)) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

const formatted = (score) => (score > 0 && score < 1 ? Math.min(Math.max(score, 0.001), 0.999) : score).toFixed(3);
const fraction = (score) => (score > 0 && score < 1 ? ` ${formatted(score)}` : "");
const badge = (status, text) => make("b", status, `${GLYPHS[status]} ${text}`);
const caveat = (run) => run.caveat && [" ", make("span", "caveat", run.caveat)];
const said = (trial) => [trial.output, trial.refusal, ...(trial.tool_calls ?? [])].filter(Boolean).join("\n");

function headRow(runs) {
  const cells = [
    make("th", "", "Case"),
    ...runs.map((run) => make("th", "", run.label, " ", make("b", "", run.score), caveat(run))),
  ];
  for (const cell of cells) cell.scope = "col";
  return make("tr", "", cells);
}

function caseRow(item, runs) {
  const button = make("button", "", item.id);
  button.type = "button";
  button.ariaExpanded = "false";
  const inputs = item.inputs.map((part) => part.text.slice(0, 200)).join(" · ");
  const golden = item.expected !== undefined && make("span", "soft", `→ ${item.expected.slice(0, 60)}`);
  const head = make("th", "", make("div", "preview", button, golden), make("div", "preview", inputs));
  head.scope = "row";
  return make("tr", "case", head, runs.map((run) => outcomeCell(item.trials[run.index], run)));
}

function outcomeCell(trials, run) {
  const having = (status) => trials.filter((trial) => trial?.status === status);
  const [passed, failed, errors] = [having("pass"), having("fail"), having("error")];
  const shown = errors[0] ?? failed[0] ?? trials.find(Boolean);
  const status = passed.length && failed.length && !errors.length ? "mixed" : (shown?.status ?? "missing");
  let text = shown ? status + fraction(shown.score) : "not run";
  if (trials.length > 1 && shown) {
    const counts = ["pass", "fail", "error", "unscored"].map((name) => [having(name).length, name]);
    counts.push([trials.filter((trial) => !trial).length, "not run"]);
    text = counts.filter(([count]) => count).map((pair) => pair.join(" ")).join(", ");
  }
  const preview = shown && ((shown.error ?? said(shown)).slice(0, 300) || make("i", "soft", "empty"));
  const limit = shown?.limit && [" ", make("span", "caveat", shown.limit)];
  const cell = make("td", status, badge(status, text), limit, make("div", "preview", preview));
  cell.dataset.run = visible(run.label);
  return cell;
}

function detailRow(item, runs, baseline) {
  const entry = (label, content) => [make("dt", "", label), make("dd", "", content)];
  const facts = make(
    "dl",
    "",
    item.inputs.map((part) => entry(part.label, part.image ? picture(part) : make("pre", "", part.text))),
    item.expected !== undefined && entry("golden", make("pre", "", item.expected)),
    item.tags && entry("tags", item.tags.join(", ")),
    item.group && entry("group", item.group),
  );
  const cards = runs.map((run) => {
    const trials = item.trials[run.index];
    const views = trials.map((trial, repeat) => trialView(trial, item, run, trials.length > 1 ? `repeat ${repeat}` : ""));
    const before = item.baseline?.[run.index] ?? null;
    const earlier = baseline && make("p", "soft", `In ${baseline}: ${before === null ? "no score for this case as it is now" : formatted(before)}`);
    return make("article", "card", make("h3", "", run.label), earlier, views);
  });
  const cell = make("td", "", make("div", "", facts, make("div", "cards", cards)));
  cell.colSpan = runs.length + 1;
  return make("tr", "detail", cell);
}

function picture(part) {
  return Object.assign(make("img"), { src: part.image, alt: part.text });
}

function transcript(trial, item, run) {
  const passages = trial.passages.map(([kind, label, text]) => make("li", `by-${kind}`, make("b", "", label), make("pre", "", text)));
  const quoted = /^[\w.-]+$/.test(item.id) ? item.id : `'${item.id.replaceAll("'", "'\\''")}'`;
  const command = make("code", "", `evals query results --run ${run.id} --test-case=${quoted}`);
  const cut = trial.is_cut && make("p", "soft cut", "Cut to keep this page small. For all of it: ", command);
  const details = make("details", "transcript", make("summary", "soft", "Transcript"), make("ol", "", passages), cut);
  details.open = item.trials[run.index].length === 1 || trial.status !== "pass";
  return details;
}

function trialView(trial, item, run, repeat) {
  if (!trial) return make("div", "trial", make("p", "", badge("missing", "not run"), make("span", "soft", ` ${repeat}`)));
  const block = (title, ...content) => [make("h4", "", title), make("pre", "", ...content)];
  const notes = [repeat, trial.notes].filter(Boolean).join(" · ");
  const golden = item.expected?.trim();
  const differs = golden && trial.output && trial.status !== "pass" && trial.output.trim() !== golden;
  const legend = ["Diff: only in the ", make("del", "", "golden"), ", only in the ", make("ins", "", "output")];
  const marked = ([kind, text]) => (kind === "same" ? text : make(kind, "", text));
  const reason = ([name, score, passed, why]) => {
    const status = score === null ? "error" : passed ? "pass" : "fail";
    return make("p", "reason", badge(status, name + fraction(score)), ` ${why}`);
  };
  return make(
    "div",
    "trial",
    make("p", "", badge(trial.status, trial.status + fraction(trial.score)), make("span", "soft", ` ${notes}`)),
    trial.error && block("Error", trial.error),
    trial.output !== undefined && block("Output", trial.output || make("i", "soft", "empty")),
    trial.refusal && block("Refusal", trial.refusal),
    trial.tool_calls && block("Tool calls", trial.tool_calls.join("\n")),
    differs && block(legend, diff(golden, trial.output.trim()).map(marked)),
    trial.scores && [make("h4", "", "Scorers"), ...trial.scores.map(reason)],
    trial.passages && transcript(trial, item, run),
    trial.reasoning && make("details", "", make("summary", "soft", "Reasoning"), make("pre", "", trial.reasoning)),
  );
}
