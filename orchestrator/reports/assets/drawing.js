// Puts a use case, its filters, a page of rows and the open case on the screen. table.js says when.
const MENU_TAGS = 500;

function drawSection(position) {
  all(".suite").forEach((section, at) => (section.hidden = at !== position));
  all(".tabs a").forEach((tab, at) => (tab.ariaCurrent = at === position ? "page" : null));
  folds.restore(all(".suite")[position]);
}

function drawControls(suite, view, asked) {
  if (byId("search").value !== (asked.q ?? "")) byId("search").value = asked.q ?? "";
  const named = (run) => [run.id, run.label + (run.caveat && ` (${run.caveat})`)];
  const including = (names, name) => [...new Set([...names, name].filter(Boolean))];
  suite.usualTags ??= Object.keys(suite.tags)
    .sort((a, b) => suite.tags[b].length - suite.tags[a].length)
    .slice(0, MENU_TAGS)
    .sort();
  const tags = including(suite.usualTags, view.tag);
  const scorers = including(
    view.own.flatMap((run) => Object.keys(run.failed)),
    view.scorer,
  );
  const usual = suite.runs.some((run) => run.is_baseline) ? "the gate's baseline" : "the same model's earlier run";
  offer(byId("tag"), [["", "Any tag"], ...tags.map((tag) => [tag, tag])], view.tag);
  const rarer = Object.keys(suite.tags).length - tags.length;
  if (rarer > 0) byId("tag").append(make("option", { disabled: true }, `${number(rarer)} more: search for one`));
  offer(byId("scorer"), [["", "Any scorer"], ...scorers.map((name) => [name, `Failed by ${name}`])], view.scorer);
  offer(byId("subject"), [["", "In any run"], ...view.own.map(named)], view.subject?.id);
  offer(
    byId("reference"),
    [["", usual], ...suite.runs.filter((run) => run !== view.subject).map(named)],
    view.picked?.id,
  );
  byId("tag").hidden = !tags.length;
  byId("scorer").hidden = !scorers.length;
  byId("subject").hidden = view.own.length < 2;
  byId("against").hidden = !FILTERS[view.show].compares;
}

function drawChips(suite, view, counts) {
  const hadFocus = byId("show").contains(document.activeElement);
  const always = ["all", "fail", view.show, ...(suite.runs.length > 1 ? ["regressed"] : [])];
  const chip = ([name, { title, compares }]) => {
    const count = (!compares || view.references.length > 0) && make("span", number(counts[name]));
    const choose = () => refilter({ show: name !== "all" && name });
    return (
      (counts[name] || always.includes(name)) &&
      button("", choose, { value: name, ariaPressed: name === view.show }, `${title} `, count)
    );
  };
  fill(byId("show"), Object.entries(FILTERS).map(chip));
  if (hadFocus) byId("show").querySelector("[aria-pressed=true]").focus();
}

function remarks(suite, view, { counts, clipped }) {
  const verdict = (run) => {
    const other = view.referenceOf(run);
    const advice = other.is_baseline ? "" : `See: evals compare runs --run-a ${other.id} --run-b ${run.id}`;
    return make("p.verdict", make("b", `${run.label} against ${other.label}.`), ` ${run.against[other.id] ?? advice}`);
  };
  const compared = FILTERS[view.show].compares ? view.chosen.filter(view.referenceOf) : [];
  const found = [compared.length && make("div.notice.plain", compared.map(verdict))];
  if (view.show === "regressed" && counts.broke) {
    const link = make("a", address.link({ show: "broke", page: "", case: "" }), "Show");
    found.push(
      make(
        "p.notice",
        `Also, ${counted(counts.broke, "case")} went from a pass to an error, which is no score and so no regression. `,
        link,
      ),
    );
  }
  if (clipped) {
    const where = `The words may also be in ${counted(clipped, "case")} whose long texts this file has clipped. `;
    found.push(make("p.notice", where, make("code", "evals view"), " searches all of each text."));
  }
  return found;
}

function nothingFound(suite, view) {
  if (FILTERS[view.show].compares && !view.references.length) {
    const others = suite.runs.filter((run) => run !== view.subject).slice(0, 12);
    const choices = others.map((run) => button("", () => refilter({ against: run.id }), runName(run)));
    const advice = others.length ? "Pick one." : "Tick this run and another in the history of `evals view`.";
    return emptyState(
      "Against which run?",
      `There is no earlier run of the same model here, and no baseline. ${advice}`,
      choices,
    );
  }
  const clear = () => refilter({ q: "", show: "", tag: "", scorer: "", run: "", against: "" });
  if (!suite.size) return emptyState("No cases", "None of the use case's cases fell to this shard.");
  return emptyState(
    "No case fits",
    view.words.length ? "Try fewer words, or another filter." : "Try another filter.",
    button("", clear, "Clear the filters"),
  );
}

function drawTable(suite, view, loaded) {
  const { rows, page, onPage, items } = loaded;
  const [table, skipped] = [byId("table"), (page - 1) * PAGE];
  drawChips(suite, view, loaded.counts);
  fill(byId("remarks"), remarks(suite, view, loaded));
  table.style.setProperty("--columns", view.shown.length);
  table.hidden = !rows.length;
  fill(table.tHead, headRow(view.shown));
  fill(
    table.tBodies[0],
    items.map((item, at) => caseRow(suite, view, onPage[at], item)),
  );
  fill(byId("nothing"), { hidden: rows.length > 0 }, !rows.length && nothingFound(suite, view));
  const range = rows.length > PAGE ? `, showing ${number(skipped + 1)} to ${number(skipped + onPage.length)}` : "";
  fill(byId("count"), `${number(rows.length)} of ${counted(suite.size, "case")}${range}.`);
  byId("pager").hidden = rows.length <= PAGE;
  byId("previous").ariaDisabled = page === 1; // not `disabled`, which would drop the keyboard's focus
  byId("next").ariaDisabled = page * PAGE >= rows.length;
}

function drawCase(source, view, { suite, rows, items }, opened, asked) {
  const dialog = byId("case");
  if (!asked.case) {
    if (!dialog.open) return;
    dialog.close();
    return all(".case .id")[items.findIndex((item) => item.id === dialog.dataset.id)]?.focus();
  }
  const place = rows.indexOf(opened?.row);
  const missing = () =>
    make(
      "div.empty",
      emptyState("No such case", "These runs have no case with this id. Close this and search for it."),
    );
  const focused = byId("case-body").contains(document.activeElement) && (document.activeElement.id || "case-title");
  fill(byId("case-title"), make("bdi", asked.case));
  fill(byId("case-place"), place >= 0 && `${number(place + 1)} of ${number(rows.length)}`);
  fill(byId("case-body"), opened ? caseView(suite, view, opened.row, opened.item, asked, source) : missing());
  folds.restore(dialog);
  byId("case-previous").ariaDisabled = place <= 0;
  byId("case-next").ariaDisabled = place + 1 >= rows.length;
  if (!dialog.open) dialog.showModal();
  if (focused) (byId(focused) ?? byId("case-title")).focus();
  if (dialog.dataset.id !== asked.case) dialog.scrollTop = 0;
  dialog.dataset.id = asked.case;
}

function drawFailure(error, again) {
  byId("case").close();
  byId("table").ariaBusy = false;
  byId("table").hidden = byId("pager").hidden = true;
  fill(byId("count"));
  fill(
    byId("nothing"),
    { hidden: false },
    emptyState(error.message, error.suggestion ?? "Reload the page.", button("", again, "Try again")),
  );
  byId("cases").scrollIntoView();
}
