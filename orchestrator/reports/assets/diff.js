// A word diff of two texts, as [kind, text] pieces whose kind is "same", "del" or "ins".
const MOST_PAIRS = 1e9; // of words; the table takes a bit for each
const WORD = /(\p{sc=Han}|(?:(?!\p{sc=Han})[\p{L}\p{M}\p{N}])+|\p{RI}{2}|\S(?:\p{M}|\p{EMod}|\u200d\S)*)/u;

// Null if the texts are too long.
function diff(before, after) {
  const [a, b] = [before.split(WORD), after.split(WORD)]; // words at the odd places, and spaces around them
  const wordsOf = (parts) => parts.filter((_, at) => at % 2);
  if ((a.length / 2) * (b.length / 2) > MOST_PAIRS) return null;

  const pieces = [];
  const add = (kind, text) => {
    if (pieces.at(-1)?.[0] === kind) pieces.at(-1)[1] += text;
    else if (text) pieces.push([kind, text]);
  };
  const between = (gone, come) => {
    if (gone.length && come.length && gone[0] === come[0]) add("same", (come.shift(), gone.shift()));
    const last = gone.length && come.length && gone.at(-1) === come.at(-1) ? (come.pop(), gone.pop()) : "";
    add("del", gone.join(""));
    add("ins", come.join(""));
    add("same", last);
  };
  let [i, j] = [0, 0];
  for (const [x, y] of commonWords(wordsOf(a), wordsOf(b))) {
    between(a.slice(i, 2 * x + 1), b.slice(j, 2 * y + 1));
    add("same", a[2 * x + 1]);
    [i, j] = [2 * x + 2, 2 * y + 2];
  }
  between(a.slice(i), b.slice(j));
  return pieces;
}

// The places of a longest common subsequence. A row of the usual table is one big number, whose bit x is 0 where
// the length rises at a[x] (the bit-parallel method of Crochemore and others).
function commonWords(a, b) {
  const places = new Map(b.map((word) => [word, 0n]));
  a.forEach((word, x) => places.has(word) && places.set(word, places.get(word) | (1n << BigInt(x))));
  const rows = [(1n << BigInt(a.length)) - 1n];
  for (const word of b) {
    const [row, found] = [rows.at(-1), rows.at(-1) & places.get(word)];
    rows.push(found ? ((row + found) | (row - found)) & rows[0] : row);
  }
  const pairs = [];
  for (let [x, y] = [a.length - 1, b.length - 1]; x >= 0 && y >= 0;) {
    if (a[x] === b[y]) pairs.push([x--, y--]);
    else if ((rows[y + 1] >> BigInt(x)) & 1n) x--;
    else y--;
  }
  return pairs.reverse();
}
