// Keeps the runs that are ticked in the address, also from page to page, and leads to their comparison.
const [chosenCount, clearChosen, compareChosen] = byId("chosen").children;
const chosenRuns = () => address.read().runs?.split(" ") ?? [];

for (const box of all(".run input")) {
  box.oninput = () => {
    const others = chosenRuns().filter((id) => id !== box.value);
    address.go({ runs: [...others, ...(box.checked ? [box.value] : [])].join(" ") }, { replace: true });
  };
}
clearChosen.onclick = () => address.go({ runs: "" });
shortcuts({ c: () => chosenRuns().length && compareChosen.click() });

address.follow(() => {
  const runs = chosenRuns();
  for (const box of all(".run input")) box.checked = runs.includes(box.value);
  for (const link of all("a.keeps")) link.hash = location.hash;
  byId("chosen").hidden = !runs.length;
  fill(chosenCount, `${counted(runs.length, "run")} chosen`);
  compareChosen.href = linkTo("/compare", { runs: runs.join(",") });
});
