// Labels a random draw, one output at a time. The address has the labeller, `by`, and the place in the queue, `item`.
const screen = byId("labelling");
const undoable = []; // the places that were labelled on this page, each with what it had before
let [queue, queueOf, place] = [[], null, 0];
let drawing = 0;

// Keys are ignored while it works, so that no output is labelled before it is seen.
async function working(action) {
  if (screen.ariaBusy === "true") return;
  screen.ariaBusy = true;
  try {
    const next = await action();
    fill(byId("problem"));
    address.go(next, { replace: true });
  } catch (error) {
    fill(byId("problem"), failureNotice(error));
    screen.ariaBusy = false;
  }
}

const firstOpen = (from) => {
  const found = queue.findIndex((one, at) => at >= from && !one.label);
  return found < 0 ? queue.length : found;
};

async function drawScreen(asked) {
  const ticket = ++drawing;
  screen.ariaBusy = true;
  let part = "name";
  try {
    if (asked.by) {
      if (queueOf !== asked.by) [queue, queueOf] = [await ask("queue", { by: asked.by }), asked.by];
      const wanted = parseInt(asked.item) > 0 ? Math.min(parseInt(asked.item) - 1, queue.length) : firstOpen(0);
      const seen = queue[wanted] && (await ask("blind", { run: queue[wanted].run, trial: queue[wanted].trial }));
      if (ticket !== drawing) return;
      place = wanted;
      part = seen ? "work" : "draw";
      if (seen) drawOutput(seen);
      else drawEnd();
    }
  } catch (error) {
    fill(byId("problem"), failureNotice(error));
  }
  for (const id of ["name", "draw", "work"]) byId(id).hidden = id !== part;
  byId(part)
    .querySelector(part === "draw" && queue.length ? "a" : "form input")
    ?.focus();
  screen.ariaBusy = false;
}

function drawOutput(seen) {
  const [now, done] = [queue[place], queue.filter((one) => one.label).length];
  fill(
    byId("place"),
    `${number(place + 1)} of ${number(queue.length)} · ${number(done)} labelled by `,
    make("bdi", queueOf),
  );
  Object.assign(byId("done"), { max: queue.length, value: done });
  fill(
    byId("shown"),
    make("div.panel.card", make("h3", "Case ", make("bdi", seen.case)), make("dl.facts", askedFacts(seen.asked))),
    make("div.panel.card", trialView(seen.trial)),
  );
  for (const label of ["pass", "fail"]) byId(label).ariaPressed = now.label === label;
  byId("note").value = now.note ?? "";
  byId("undo").ariaDisabled = !lastLabelled();
  byId("previous").ariaDisabled = place === 0;
  scrollTo(0, 0);
}

function drawEnd() {
  const skipped = queue.filter((one) => !one.label).length;
  const advice = skipped
    ? `${counted(skipped, "output")} skipped. Label those too if you can: each one widens the corrected interval.`
    : "More labels narrow the intervals.";
  const first =
    "About a hundred labels show how often the scorers are right, and correct the score for their mistakes.";
  fill(
    byId("draw").querySelector("h2"),
    queue.length ? `${number(queue.length - skipped)} of ${number(queue.length)} labelled` : "Draw outputs at random",
  );
  fill(byId("draw").querySelector("p"), queue.length ? advice : first);
  byId("finished").hidden = !queue.length;
  byId("draw").lastElementChild.classList.toggle("primary", !queue.length);
}

async function save({ run, trial }, label, note) {
  queue = await ask("label", {}, { run, trial, by: queueOf, label: label ?? null, note: note ?? "" });
}

const give = (label) => (event) => {
  if (event.repeat || byId("work").hidden) return;
  working(async () => {
    const before = queue[place];
    await save(before, label, byId("note").value);
    undoable.push([place, before]);
    return { item: firstOpen(place + 1) + 1 };
  });
};

// After a reload, it is the nearest label before this place.
function lastLabelled() {
  const at = queue.findLastIndex((one, at) => at <= place && one.label);
  return undoable.at(-1) ?? (at >= 0 && [at, { ...queue[at], label: null }]);
}

function undo(event) {
  if (event.repeat || !lastLabelled()) return;
  working(async () => {
    const [at, before] = lastLabelled();
    await save(before, before.label, before.note);
    undoable.pop();
    return { item: at + 1 };
  });
}

const move = (by) => () =>
  queue.length && working(() => ({ item: Math.max(0, Math.min(place + by, queue.length)) + 1 }));

byId("name").onsubmit = (event) => {
  event.preventDefault();
  fill(byId("problem"));
  address.go({ by: event.target.by.value.trim() });
};
byId("draw").onsubmit = (event) => {
  event.preventDefault();
  working(async () => {
    const before = queue.length;
    queue = await ask("draw", {}, { by: queueOf, count: event.target.count.valueAsNumber });
    if (queue.length === before) throw new Error("Every output has been drawn.");
    undoable.length = 0; // places have moved
    return { item: "" };
  });
};
byId("back").onclick = () => address.go({ item: firstOpen(0) < queue.length ? firstOpen(0) + 1 : queue.length });
byId("note").onkeydown = (event) => ["Enter", "Escape"].includes(event.key) && event.target.blur();
const actions = { pass: give("pass"), fail: give("fail"), undo, previous: move(-1), skip: move(1) };
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
shortcuts({
  p: actions.pass,
  f: actions.fail,
  u: undo,
  k: actions.previous,
  j: actions.skip,
  n: () => byId("note").focus(),
});
address.follow(drawScreen);
