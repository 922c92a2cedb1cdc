// Builds elements. Stored text only ever becomes text nodes and attribute values.
const HIDDEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;
const QUOTED = /((?<![\p{L}\p{N}])(?:'[^'\n]+'|"[^"\n]+")(?![\p{L}\p{N}]))/u;
const LEFT_OUT = /(… [\d,]+ characters? left out …)/; // as `escaping.without_middle` writes it

const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// Characters that a browser would hide, or obey by reordering the text, are spelt out.
const visible = (text) => text.replace(HIDDEN, (one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, "0")}`);

// `what` is a tag with its classes, such as "p.soft". A plain object among the children sets properties.
function make(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity).filter(Boolean)) {
    if (typeof child === "string") element.append(visible(child));
    else if (child instanceof Node) element.append(child);
    else Object.assign(element, child);
  }
  return element;
}

const button = (what, onclick, ...children) => make(`button${what}`, { type: "button", onclick }, children);
const withCode = (advice) => advice.split("`").map((part, at) => (at % 2 ? make("code", part) : part));
const emptyState = (title, advice, ...more) => [make("h3", title), make("p", withCode(advice)), more];

// By most of its words. A browser goes by the first letter, which is wrong for Arabic that starts with a Latin name.
function direction(text) {
  const words = text.match(/[\p{L}\p{M}]+/gu) ?? [];
  const rightToLeft = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  return rightToLeft && 2 * rightToLeft >= words.length ? "rtl" : "ltr";
}

// A user's or a model's text. Where scripts of both directions meet, each line and quotation takes its own.
function prose(text) {
  const marked = (part) => part.split(LEFT_OUT).map((piece, at) => (at % 2 ? make("span.gap", piece) : piece));
  if (!RIGHT_TO_LEFT.test(text)) return marked(text);
  return text.split(/(?<=\n)/).map((line) => {
    const parts = line.split(QUOTED);
    const unquoted = parts.filter((_, at) => at % 2 === 0).join(" ");
    const dir = direction(/\p{L}|[{[]/u.test(unquoted) ? unquoted : line);
    const isolated = (part) => make("bdi", { dir: direction(part) }, marked(part));
    return make(
      "span.line",
      { dir },
      parts.map((part, at) => (at % 2 ? isolated(part) : marked(part))),
    );
  });
}

// These two cut between what a reader takes for characters, so never inside an emoji.
const characters = new Intl.Segmenter();

function opening(text, most) {
  const flat = text
    .split(LEFT_OUT)[0]
    .slice(0, 8 * most)
    .replace(/\s+/g, " ")
    .trim();
  if (flat.length <= most) return flat + (LEFT_OUT.test(text) ? "…" : "");
  return `${flat.slice(0, characters.segment(flat).containing(most).index)}…`;
}

// The end of a text, where the answer is: its last line or two. Those of JSON or code say little, so they are joined.
function ending(text, most) {
  const end = text
    .split(LEFT_OUT)
    .at(-1)
    .trim()
    .slice(-8 * most);
  const lines = (/[}\]`]$/.test(end) ? [end] : end.split(/\s*\n\s*/)).map((line) => line.replace(/\s+/g, " "));
  const kept = [2, 1].map((count) => lines.slice(-count).join("\n")).find((some) => some.length <= most);
  if (kept !== undefined) return (kept === lines.join("\n") && !LEFT_OUT.test(text) ? "" : "… ") + kept;
  const last = lines.at(-1);
  return `… ${last.slice(characters.segment(last).containing(last.length - most).index).replace(/^\S{0,20} /, "")}`;
}

// Runs `actions[key]` for a key that is pressed alone, outside any field.
function shortcuts(actions) {
  document.addEventListener("keydown", (event) => {
    const typing = event.target.matches("input:not([type=checkbox]), select, textarea");
    if (typing || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

for (const element of all("[data-prose]")) fill(element, prose(element.textContent));

// Says so where a table goes on beyond the edge.
for (const box of all(".scroll")) {
  const look = () => {
    box.parentElement.classList.toggle("wide", box.firstElementChild.scrollWidth > box.clientWidth + 1);
    box.parentElement.classList.toggle("more", box.scrollWidth - box.scrollLeft > box.clientWidth + 2);
  };
  const sizes = new ResizeObserver(look);
  for (const element of [box, box.firstElementChild]) sizes.observe(element);
  box.addEventListener("scroll", look);
}
