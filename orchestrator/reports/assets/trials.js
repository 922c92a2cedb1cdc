// Shows a case's inputs and one result in full. See page_data.py for their fields.
const GLYPHS = { pass: "✓", fail: "✗", mixed: "±", error: "!", unscored: "–", missing: "·" };
const UNCHANGED = 60; // words in a row, from which a diff folds them away

const formatted = (score) => (score > 0 && score < 1 ? Math.min(Math.max(score, 0.001), 0.999) : score).toFixed(3);
const fraction = (score) => (score > 0 && score < 1 ? ` ${formatted(score)}` : "");
const badge = (status, text) => make(`b.pill.${status}`, `${GLYPHS[status]} ${text}`);
const said = (trial) => [trial.output, trial.refusal, ...(trial.tool_calls ?? [])].filter(Boolean).join("\n");
const picture = (part) => make("img", { src: part.image, alt: part.text });
const fact = (label, content) => [make("dt", label), make("dd", content)];

// With a `name`, the address keeps whether it is open.
function fold(what, name, title, ...children) {
  const details = make(`details${what}`, make("summary", title), children);
  if (name) details.dataset.name = name;
  return details;
}

function askedFacts(asked) {
  const inputs = asked.inputs.map((part) =>
    fact(part.label, part.image ? picture(part) : make("pre", prose(part.text))),
  );
  return [inputs, asked.expected !== undefined && fact("golden", make("pre", prose(asked.expected)))];
}

function passages(list) {
  const item = ([kind, label, text]) => make(`li.by-${kind}`, make("b", label), make("pre", prose(text)));
  return make("ol.passages", list.map(item));
}

function reason([name, score, passed, why]) {
  const status = score === null ? "error" : passed ? "pass" : "fail";
  return make(
    "p.reason",
    make(`b.${status}`, `${GLYPHS[status]} `, make("bdi", name), fraction(score)),
    " ",
    prose(why),
  );
}

// `before` is {name, text}, and with `optional` there is no diff of texts that share no word.
function diffView(before, output) {
  const pieces = diff(before.text.trim(), output.trim());
  if (!pieces) return make("p.soft.cut", "The texts are too long for a diff.");
  const isSame = pieces.every(([kind]) => kind === "same");
  const isClipped = LEFT_OUT.test(before.text) || LEFT_OUT.test(output);
  const unread = "The middle that this page leaves out is not compared.";
  if (isSame && isClipped) return make("p.soft.cut", `It starts and ends as ${before.name} does. ${unread}`);
  if (before.optional && (isSame || !pieces.some(([kind, text]) => kind === "same" && /[\p{L}\p{N}]/u.test(text))))
    return null;
  if (isSame) return make("p.soft.cut", `The same as ${before.name}.`);
  const legend = make("h4", "Diff: ", make("del", `only in ${before.name}`), " ", make("ins", "only here"));
  return [legend, make("pre.said.diff", diffLines(pieces)), isClipped && make("p.soft.cut", unread)];
}

// Each line takes its own direction, and so does a change that runs the other way.
function diffLines(pieces) {
  const lines = [[]];
  for (const [kind, text] of pieces.flatMap(withGap)) {
    for (const part of text.split(/(?<=\n)/)) {
      lines.at(-1).push([kind, part]);
      if (part.endsWith("\n")) lines.push([]);
    }
  }
  return lines.map((line) => {
    const dir = direction(line.map(([, text]) => text).join(" "));
    const own = (text) => /\p{L}/u.test(text) && direction(text) !== dir && { dir: direction(text) };
    return make(
      "span.line",
      { dir },
      line.map(([kind, text]) => (kind === "same" ? text : make(kind, own(text), text))),
    );
  });
}

function withGap([kind, text]) {
  const words = kind === "same" ? text.split(/(?<=\s)(?=\S)/) : [];
  if (words.length < UNCHANGED) return [[kind, text]];
  const gap = ["span.gap", `… ${number(words.length - 30)} words alike … `];
  return [[kind, words.slice(0, 15).join("")], gap, [kind, words.slice(-15).join("")]];
}

// `command` prints the whole transcript, `before` is what to show a diff against, and `tools` are controls.
// `place` tells its folds from those of the case's other results.
function trialView(trial, { place, repeat, before, command, tools, isOpen = true } = {}) {
  if (!trial) return make("div.trial", make("p.marks", badge("missing", "not run"), make("span.soft.small", repeat)));
  const block = (title, text, kind = "") => [
    make("h4", title),
    make(`pre.said${kind}`, text ? prose(text) : make("i.soft", "empty")),
  ];
  const notes = make("span.soft.small", [repeat, trial.notes].filter(Boolean).join(" · "));
  const cut =
    trial.is_cut &&
    command &&
    make("p.soft.cut", "Cut to keep this page small. For all of it: ", make("code", command));
  return make(
    "div.trial",
    trial.status && make("p.marks", badge(trial.status, trial.status + fraction(trial.score)), notes),
    trial.error && block("Error", trial.error),
    trial.output !== undefined && block("Output", trial.output),
    trial.refusal && block("Refusal", trial.refusal),
    trial.tool_calls && block("Tool calls", trial.tool_calls.join("\n"), ".code"),
    trial.scores && [make("h4", "Scorers"), trial.scores.map(reason)],
    before && trial.output && diffView(before, trial.output),
    tools,
    trial.passages &&
      fold(".transcript", place && `transcript-${place}`, "Transcript", { open: isOpen }, passages(trial.passages), cut),
    trial.reasoning && fold("", place && `reasoning-${place}`, "Reasoning", make("pre.said", prose(trial.reasoning))),
  );
}
