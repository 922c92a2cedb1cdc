// Asks the viewer's server, which wants the token of this page's address with each request.
const here = Object.fromEntries(new URLSearchParams(location.search));
const linkTo = (path, fields) =>
  `${path}?${new URLSearchParams({ ...fields, token: here.token })}`.replaceAll("%2C", ",");

// The data, or an error with the server's `suggestion`. With a `body`, it is a change.
async function ask(name, fields = {}, body = undefined) {
  const change = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let envelope;
  try {
    envelope = await (await fetch(linkTo(`/api/${name}`, { ...here, ...fields }), change)).json();
  } catch {
    envelope = {
      error: "The viewer does not answer.",
      suggestion: "Start it again with `evals view`, and open the address that it prints.",
    };
  }
  if (!envelope.ok)
    throw Object.assign(new Error(envelope.error), { suggestion: envelope.suggestion, code: envelope.code });
  return envelope.data;
}

const failureNotice = (error) =>
  make("p.notice.bad", { role: "alert" }, `${error.message} `, withCode(error.suggestion ?? ""));

// Runs are read when they are first opened, which takes seconds if they are large.
addEventListener("beforeunload", () => document.body.classList.add("leaving"));
addEventListener("pageshow", () => document.body.classList.remove("leaving"));
