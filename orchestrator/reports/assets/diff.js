// A word diff of two texts, as [kind, text] pieces whose kind is "same", "del" or "ins".
function diff(before, after) {
  const MOST_CELLS = 4e6; // beyond this, all between the common start and end counts as changed
  const split = (text) => text.match(/\p{sc=Han}|(?:(?!\p{sc=Han})[\p{L}\p{M}\p{N}])+|\s+|[^]/gu) ?? [];
  const [a, b] = [split(before), split(after)];
  let [start, aEnd, bEnd] = [0, a.length, b.length];
  while (start < aEnd && start < bEnd && a[start] === b[start]) start++;
  while (aEnd > start && bEnd > start && a[aEnd - 1] === b[bEnd - 1]) [aEnd, bEnd] = [aEnd - 1, bEnd - 1];

  const pieces = [];
  const add = (kind, text) => {
    if (pieces.at(-1)?.[0] === kind) pieces.at(-1)[1] += text;
    else if (text) pieces.push([kind, text]);
  };
  add("same", a.slice(0, start).join(""));
  let [i, j] = [start, start];
  const width = bEnd - start + 1;
  if ((aEnd - start + 1) * width <= MOST_CELLS) {
    const common = new Uint16Array((aEnd - start + 1) * width); // the longest common subsequence from (x, y) on
    const at = (x, y) => (x - start) * width + y - start;
    for (let x = aEnd - 1; x >= start; x--) {
      for (let y = bEnd - 1; y >= start; y--) {
        const skipping = Math.max(common[at(x + 1, y)], common[at(x, y + 1)]);
        common[at(x, y)] = a[x] === b[y] ? common[at(x + 1, y + 1)] + 1 : skipping;
      }
    }
    while (i < aEnd && j < bEnd) {
      if (a[i] === b[j]) {
        add("same", a[i++]);
        j++;
      } else if (common[at(i + 1, j)] >= common[at(i, j + 1)]) add("del", a[i++]);
      else add("ins", b[j++]);
    }
  }
  add("del", a.slice(i, aEnd).join(""));
  add("ins", b.slice(j, bEnd).join(""));
  add("same", a.slice(aEnd).join(""));
  return pieces;
}
