// Shows the sweeps that are running: all of them, or those that #live names. The page is read again when one ends.
const POLL = 1000; // ms

function progressView(sweep, offersReload) {
  const meter = ({ done, total }, label) => make("progress", { max: total || 1, value: done, ariaLabel: label });
  const counts = ({ done, total, failed, errors }) =>
    [`${number(done)} of ${number(total)}`, failed && `${number(failed)} failed`, errors && counted(errors, "error")]
      .filter(Boolean)
      .join(" · ");
  const models = Object.entries(sweep.models);
  const action = offersReload
    ? button("", () => location.reload(), "Show the new results")
    : make("a.button", { href: linkTo("/compare", { sweep: sweep.sweep }) }, "Open");
  const [figures, spent] = [make("div.figures-live"), make("b.spent")];
  const update = (now) => {
    const perModel =
      models.length > 1 &&
      Object.entries(now.models).map(([name, one]) => [
        make("bdi.soft", name),
        meter(one, name),
        make("span.soft", counts(one)),
      ]);
    fill(spent, now.spent);
    fill(figures, make("b", "Trials"), meter(now, "Trials done"), make("b.done", counts(now)), perModel);
  };
  const title = make(
    "p",
    make("span.pill.active", "running"),
    " ",
    make("b", sweep.use_cases.join(", ")),
    " ",
    make("code.soft", sweep.sweep),
    " · ",
    spent,
  );
  return { element: make("div.panel.running", make("div.bar-over", title, action), figures), update };
}

async function watch(place) {
  const wanted = place.dataset.sweeps?.split(" ");
  const views = new Map(); // kept between looks, so that a link in one keeps the focus
  const expected = new Set(place.dataset.running.split(" ").filter(Boolean));
  for (let looks = 0; ; looks++) {
    if (looks) await new Promise((wake) => setTimeout(wake, POLL));
    if (document.hidden) continue;
    let running;
    try {
      running = (await ask("progress")).filter(({ sweep }) => !wanted || wanted.includes(sweep));
    } catch (error) {
      views.clear();
      fill(place, failureNotice(error));
      continue;
    }
    if (!views.size) fill(place);
    if (looks && [...expected].some((id) => !running.some(({ sweep }) => sweep === id))) return location.reload();
    for (const sweep of running) {
      expected.add(sweep.sweep);
      if (!views.has(sweep.sweep))
        place.append(views.set(sweep.sweep, progressView(sweep, wanted)).get(sweep.sweep).element);
      views.get(sweep.sweep).update(sweep);
    }
  }
}

watch(byId("live"));
