// The source of a report that is one file: every case is in the page.
const CLIPPED = /\d (characters?|entries are) left out/;

function searchable(item) {
  const joined = (texts) => folded(texts.flat(Infinity).filter(Boolean).join("\n"));
  const ofTrial = (trial) =>
    trial && [
      said(trial),
      trial.error,
      trial.limit,
      trial.reasoning,
      trial.scores?.map(([, , , why]) => why),
      trial.passages?.map(([, label, text]) => [label, text]),
    ];
  return {
    own: joined([item.id, item.expected, item.tags, item.group, item.inputs.map((part) => part.text)]),
    byRun: item.trials.map((trials) => joined(trials.map(ofTrial))),
  };
}

showCases({
  search(suite, words, runs) {
    let clipped = 0;
    const found = suite.cases.map((item) => {
      item.texts ??= searchable(item);
      const texts = [item.texts.own, ...runs.map((run) => item.texts.byRun[run.number])];
      const fits = words.every((word) => texts.some((text) => text.includes(word)));
      clipped += !fits && texts.some((text) => CLIPPED.test(text));
      return fits;
    });
    return { found, clipped };
  },

  rows: (suite, rows) => rows.map((row) => suite.cases[row]),

  find(suite, id) {
    const row = suite.cases.findIndex((item) => item.id === id);
    return row < 0 ? null : { row, item: suite.cases[row] };
  },
});
