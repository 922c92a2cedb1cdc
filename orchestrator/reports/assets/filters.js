// Chooses the rows to show, from the outline of a use case alone. See outline.py for its fields.
const NOISE = 1e-12; // means of the same scores can differ by this much
const [PASS, FAIL, ERROR, UNSCORED, MISSING, FLAKY, REGRESSED, IMPROVED, BROKE, DIFFERENT, DISPUTED, KINDS] =
  Array.from({ length: 12 }, (_, place) => 1 << place);
const FILTERS = {
  all: { title: "All" },
  fail: { title: "Failed", kind: FAIL },
  error: { title: "Errors", kind: ERROR },
  regressed: { title: "Regressed", kind: REGRESSED, compares: true },
  improved: { title: "Improved", kind: IMPROVED, compares: true },
  broke: { title: "Pass to error", kind: BROKE, compares: true },
  different: { title: "Different outputs", kind: DIFFERENT, contrasts: true },
  disputed: { title: "Different scores", kind: DISPUTED, contrasts: true },
  flaky: { title: "Flaky", kind: FLAKY },
  pass: { title: "Passed", kind: PASS },
  unscored: { title: "Unscored", kind: UNSCORED },
  missing: { title: "Not run", kind: MISSING },
};

// As `word_index.folded` does, so that `café` is found however its accent is stored.
const folded = (text) => text.normalize("NFKC").toLowerCase().replaceAll("ς", "σ");

// The columns and filters that an address asks for. A name that this use case lacks is passed over.
function viewOf(suite, asked) {
  const own = suite.runs.filter((run) => !run.is_baseline);
  const subject = own.find((run) => run.id === asked.run);
  const picked = suite.runs.find((run) => run.id === asked.against && run !== subject);
  const referenceOf = (run) => (run === picked || run.is_baseline ? undefined : (picked ?? suite.runs[run.reference]));
  const chosen = subject ? [subject] : own;
  const references = [...new Set(chosen.map(referenceOf).filter(Boolean))];
  const compared = [...references.filter((run) => !chosen.includes(run)), ...chosen];
  const contrasted = compared.length > 1 && (subject || own.length === 1) ? compared : own;
  const show = Object.hasOwn(FILTERS, asked.show) ? asked.show : "all";
  const shown = FILTERS[show].compares ? compared : FILTERS[show].contrasts ? contrasted : chosen;
  const words = folded(asked.q ?? "")
    .split(/\s+/)
    .filter(Boolean);
  const { tag, scorer } = asked;
  return { own, subject, picked, referenceOf, references, chosen, contrasted, show, shown, words, tag, scorer };
}

const isEdited = (suite, row, a, b) => {
  const versions = suite.edited[row];
  return (
    Boolean(versions) && versions[a.number] !== versions[b.number] && versions[a.number] >= 0 && versions[b.number] >= 0
  );
};

// NaN, which is neither a rise nor a fall, unless both have a score for the same case.
function change(suite, row, run, reference) {
  const difference = (run.scores[row] ?? NaN) - (reference.scores[row] ?? NaN);
  return difference && isEdited(suite, row, run, reference) ? NaN : difference;
}

// For each row, the sum of the kinds that it is of.
function kindsOf(suite, view) {
  const kinds = new Uint16Array(suite.size);
  for (const run of view.chosen) {
    const reference = view.referenceOf(run);
    for (let row = 0; row < suite.size; row++) {
      const marks = run.marks[row];
      kinds[row] |= marks | (marks & PASS && marks & FAIL ? FLAKY : 0);
      if (!reference) continue;
      const moved = change(suite, row, run, reference);
      kinds[row] |= moved < -NOISE ? REGRESSED : moved > NOISE ? IMPROVED : 0;
      if (marks & ERROR && hasPassed(reference, row) && !isEdited(suite, row, run, reference)) kinds[row] |= BROKE;
    }
  }
  for (let row = 0; view.contrasted.length > 1 && row < suite.size; row++) {
    let answer = -1;
    let scored;
    for (const run of view.contrasted) {
      if (answer < 0) answer = run.answers[row];
      else if (run.answers[row] >= 0 && run.answers[row] !== answer) kinds[row] |= DIFFERENT;
      if (scored && Math.abs(change(suite, row, run, scored)) > NOISE) kinds[row] |= DISPUTED;
      if (run.scores[row] !== null) scored = run;
    }
  }
  return kinds;
}

const hasPassed = (run, row) => (run.has_results === false ? run.scores[row] === 1 : run.marks[row] === PASS);

// The rows to show, and how many each filter would. `found` has a 1 for each row that the search found, if there is one.
function sift(suite, view, found) {
  const key = `${view.subject?.id} ${view.picked?.id}`;
  if (suite.kinds?.key !== key) suite.kinds = { key, byRow: kindsOf(suite, view) };
  const flagged = (lists) => {
    const flags = new Uint8Array(suite.size);
    for (const rows of lists) for (const row of Array.isArray(rows) ? rows : []) flags[row] = 1;
    return flags;
  };
  const tagged = view.tag && flagged([suite.tags[view.tag]]);
  const failed = view.scorer && flagged(view.chosen.map((run) => run.failed[view.scorer]));
  const [rows, sizes, wanted, kinds] = [[], new Uint32Array(KINDS), FILTERS[view.show].kind, suite.kinds.byRow];
  for (let row = 0; row < suite.size; row++) {
    if ((found && !found[row]) || (tagged && !tagged[row]) || (failed && !failed[row])) continue;
    sizes[kinds[row]]++;
    if (!wanted || kinds[row] & wanted) rows.push(row);
  }
  const count = (kind) => sizes.reduce((sum, size, kinds) => sum + (!kind || kinds & kind ? size : 0), 0);
  return { rows, counts: Object.fromEntries(Object.entries(FILTERS).map(([name, { kind }]) => [name, count(kind)])) };
}
