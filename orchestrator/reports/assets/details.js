// Shows one case with every run's results side by side.

// What each output's diff is against: the column that the address names, or else the reference or the golden.
function diffBase(suite, view, item, run, trial, asked) {
  if (asked.diff === "none") return null;
  const picked = suite.runs.find((other) => other.id === asked.diff);
  const other = picked ?? (!asked.diff && FILTERS[view.show].compares && view.referenceOf(run));
  const text = other && item.trials[other.number].find((one) => one?.output)?.output;
  if (picked || text) return text && other !== run ? { name: other.label, text, optional: !picked } : null;
  const golden = (item.versions?.[run.number] ?? item).expected;
  const isAsked = asked.diff === "golden";
  return golden && (isAsked || trial.status !== "pass")
    ? { name: "the golden", text: golden, optional: !isAsked }
    : null;
}

function card(suite, view, row, item, run, asked, source) {
  const trials = item.trials[run.number];
  const quoted = /^[\w.-]+$/.test(item.id) ? item.id : `'${item.id.replaceAll("'", "'\\''")}'`;
  const command = `evals query results --run ${run.id.replace("baseline-", "")} --test-case=${quoted}`;
  const views = trials.map((trial, repeat) =>
    trialView(trial, {
      place: `${run.number}-${repeat}`,
      repeat: trials.length > 1 ? `repeat ${repeat}` : "",
      before: trial && diffBase(suite, view, item, run, trial, asked),
      isOpen: trials.length === 1 || trial?.status !== "pass",
      tools: trial && !run.is_baseline && source.trialTools?.(item, run, trial, repeat),
      command,
    }),
  );
  const version = item.versions?.[run.number];
  const absent = () => [
    make("p.marks", scoreAlone(run, row)),
    make("p.soft.small", "Its run is not in the store, so there is no output."),
  ];
  return make(
    "article.panel.card",
    make("h3", runName(run), " ", changeMark(suite, view, row, run)),
    run.has_results === false ? absent() : views,
    version && fold("", `case-${run.number}`, "The case as this run had it", make("dl.facts", askedFacts(version))),
  );
}

function caseView(suite, view, row, item, asked, source) {
  const runs = [...new Set([...view.references.filter((run) => run.is_baseline || view.subject), ...view.shown])];
  const prompts = (item.prompts ?? []).map(([numbers, list], place) => {
    const names = runs.filter((run) => numbers.includes(run.number)).map((run) => run.label);
    const title = names.length === runs.length ? "Prompt" : `Prompt of ${names.join(", ")}`;
    return names.length && fold(".prompt", `prompt-${place}`, title, passages(list));
  });
  const noRoom = "This file has too many cases to hold each one's prompt. `evals view` shows it.";
  if (!item.prompts) prompts.push(make("p.prompt.soft.small", withCode(noRoom)));
  const facts = make(
    "dl.facts",
    askedFacts(item),
    item.tags && fact("tags", make("div.marks", item.tags.map(tagLink))),
    item.group && fact("group", make("bdi", item.group)),
  );
  const bases = [["", "automatic"], ...(item.expected ? [["golden", "against the golden"]] : []), ["none", "off"]];
  bases.splice(-1, 0, ...(runs.length > 1 ? runs.map((run) => [run.id, `against ${run.label}`]) : []));
  const choice = make("select", { id: "diff", oninput: () => address.go({ diff: choice.value }, { replace: true }) });
  offer(choice, bases, asked.diff);
  byId("case").style.setProperty("--columns", runs.length);
  return [
    make("div.panel", facts, prompts, source.caseTools?.(suite, item)),
    make("div.bar-over", make("h3", "Outputs"), make("label.soft", "Diff ", choice)),
    make(
      "div.cards",
      runs.map((run) => card(suite, view, row, item, run, asked, source)),
    ),
  ];
}

// Gives a <select> these [value, text] options, of which the first stands for no choice.
function offer(select, options, value = "") {
  select.replaceChildren(...options.map(([one, text]) => new Option(visible(text), one, false, one === value)));
  select.classList.toggle("set", select.selectedIndex > 0);
}
