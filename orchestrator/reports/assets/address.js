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

// Left to the browser, a link to a bare # would jump to the top.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  address.visit(link.changes ? address.with(link.changes) : link.getAttribute("href"));
});
