// The viewer's source: each page of cases is asked for when it is needed.
showCases({
  async search(suite, words, runs) {
    const columns = runs.map((run) => run.number).join(",");
    const bits = atob(await ask("search", { use_case: suite.name, q: words.join(" "), columns }));
    const found = new Uint8Array(suite.size);
    for (let row = 0; row < suite.size; row++) found[row] = (bits.charCodeAt(row >> 3) >> (row & 7)) & 1;
    return { found };
  },

  rows: (suite, rows) => ask("rows", { use_case: suite.name, rows: rows.join(",") }),
  find: (suite, id) => ask("case", { use_case: suite.name, case: id }),
  trialTools: goldenTool,
  caseTools: copyTool,
});
