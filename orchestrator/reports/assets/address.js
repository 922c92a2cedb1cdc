// What is on screen is kept after the # of the address, so that a link or a reload shows the same.
const address = {
  read: () => Object.fromEntries(new URLSearchParams(location.hash.slice(1))),

  // The address with these changes. An empty value takes its name out.
  with(changes) {
    const entries = Object.entries({ ...address.read(), ...changes }).filter(([, value]) => value);
    return `#${new URLSearchParams(entries)}`;
  },

  // The properties of a link that makes these changes.
  link: (changes) => ({ href: address.with(changes), changes }),

  // `replace` is for small steps, such as typing, that Back should pass over.
  go: (changes, options) => address.visit(address.with(changes), options),

  visit(hash, { replace = false } = {}) {
    history[replace ? "replaceState" : "pushState"](null, "", hash);
    dispatchEvent(new Event("popstate"));
  },

  follow(draw) {
    addEventListener("popstate", () => draw(address.read()));
    draw(address.read());
  },
};

// A <details> with a `data-name` is in the address's `open` once the reader has opened it, or with a minus, closed it.
const folds = {
  named: () => address.read().open?.split(" ") ?? [],

  // Each is left as the page drew it, unless the address says otherwise.
  restore(within) {
    const named = folds.named();
    for (const fold of within.querySelectorAll("details[data-name]")) {
      fold.atFirst ??= fold.open;
      fold.open = named.includes(fold.dataset.name) || (fold.atFirst && !named.includes(`-${fold.dataset.name}`));
    }
  },

  // Nothing is drawn again for this.
  toggle(fold) {
    const { name } = fold.dataset;
    const others = folds.named().filter((one) => one !== name && one !== `-${name}`);
    fold.open = !fold.open;
    const own = fold.open === fold.atFirst ? [] : [fold.open ? name : `-${name}`];
    history.replaceState(null, "", address.with({ open: [...others, ...own].join(" ") }));
  },
};

document.addEventListener("click", (event) => {
  const fold = event.target.closest("details[data-name] > summary")?.parentElement;
  if (!fold) return;
  event.preventDefault();
  folds.toggle(fold);
});

// Left to the browser, a link to a bare # would jump to the top.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  address.visit(link.changes ? address.with(link.changes) : link.getAttribute("href"));
});
