// Controls that change the workspace's cases. Nothing is replaced without a second click.

// Sends a change, and says in `place` how it went. `words` has what to say if it is `done`, the `same`, or `exists`.
async function edit(place, name, fields, words) {
  place.ariaBusy = true;
  try {
    fill(place, make("b.pass", (await ask(name, {}, fields)) ? words.done : words.same));
  } catch (error) {
    const replace = button(".replace", () => edit(place, name, { ...fields, force: true }, words), "Replace it");
    fill(place, error.code === "already_exists" ? [words.exists, " ", replace] : failureNotice(error));
  }
  place.ariaBusy = false;
}

function goldenTool(item, run, trial, repeat) {
  if (!trial.output) return null;
  const outcome = make("span.outcome", { role: "status" });
  const words = {
    done: "Saved. The next run or rescore uses it.",
    same: "It is the golden already.",
    exists: "The case has another golden.",
  };
  const save = () => edit(outcome, "golden", { run: run.id, case: item.id, repeat }, words);
  return make("div.tool", button(".golden", save, "Make this the golden"), outcome);
}

function copyTool(suite, item) {
  const names = all("#use-cases option")
    .map((option) => option.value)
    .filter((name) => name !== suite.name);
  const run = suite.runs.findLast((one) => !one.is_baseline && item.trials[one.number].some(Boolean));
  if (!run) return null;
  if (!names.length)
    return make(
      "p.tool.soft",
      withCode("To copy this case, first make another use case with `evals use-case create`."),
    );
  const target = make(
    "select",
    { id: "target", ariaLabel: "The use case to copy it to" },
    names.map((name) => new Option(name)),
  );
  const outcome = make("span.outcome", { role: "status" });
  const copy = () =>
    edit(
      outcome,
      "copy",
      { run: run.id, case: item.id, target: target.value },
      {
        done: `Copied to ${target.value}.`,
        same: `${target.value} has it already.`,
        exists: `${target.value} has another case with this id.`,
      },
    );
  return make("div.tool", button(".copy", copy, "Copy this case to"), target, outcome);
}
