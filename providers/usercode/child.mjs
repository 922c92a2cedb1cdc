// Loads a user's JavaScript function and answers calls to it, in the same lines as child.py.

import { AsyncLocalStorage } from "node:async_hooks";
import { isAbsolute, relative, resolve, sep } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { fileURLToPath, pathToFileURL } from "node:url";
import { inspect } from "node:util";

const LOADED = "evalsweep-loaded";
const EXTRAS = ["messages", "tool_calls", "trial", "model", "params", "tools", "schema", "session", "state"];
const root = process.cwd();
const [file, name] = process.argv.slice(2);
process.argv.splice(1, 3, resolve(file));

// The pipes move out of the way, so that whatever the user's code reads or prints can't touch them.
const calls = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const send = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);
Object.defineProperty(process, "stdin", { value: Readable.from([]) });

// What a call left running may fail later. As in Python, that is only printed, so that it fails no other call.
const origin = new AsyncLocalStorage();
let current;
process.on("unhandledRejection", (error) => console.error(error));
process.on("uncaughtException", (error) => {
  console.error(String(error));
  if ([current, LOADED, undefined].includes(origin.getStore())) process.exit(1);
});

/** The innermost place of the workspace that the error passed through. */
function placeOf(error) {
  const stack = String(error?.stack).replace(/^.{2000,}$/gm, ""); // a long message is slow to search
  for (const [, found, line] of stack.matchAll(/(file:\/\/\S+?|(?:\/|[A-Z]:\\)[^()\n]*?):(\d+)(?::\d+\)?)?$/gm)) {
    if (found === import.meta.url || found.includes("node_modules")) continue;
    const path = relative(root, found.startsWith("file:") ? fileURLToPath(found) : found);
    if (!path.startsWith("..") && !isAbsolute(path)) return { path: path.replaceAll(sep, "/"), line: Number(line) };
  }
  return {};
}

function failure(error) {
  const status = error?.status_code ?? error?.status ?? error?.statusCode ?? error?.response?.status;
  const message = error instanceof Error ? String(error) : `it threw ${inspect(error, { breakLength: Infinity })}`;
  const lines = String(error?.stack ?? "").split("\n");
  const traceback = lines.filter((line) => !line.includes(import.meta.url) && !line.includes("node:")).join("\n");
  return { error: message, ...placeOf(error), status: Number.isInteger(status) ? status : null, traceback };
}

async function answer(id, work) {
  let line;
  current = id;
  try {
    const value = (await origin.run(id, work)) ?? null;
    line = JSON.stringify({ value });
    if (line === "{}") throw new TypeError(`it returned a ${typeof value}, which is not JSON data`);
  } catch (error) {
    line = JSON.stringify(failure(error));
  }
  current = undefined;
  await new Promise((done) => send(`\n${id} ${line}\n`, done)); // the first break ends any stray output
}

/** Which keys of its third argument a function may read: those that it destructures, or else all. */
function extrasOf(called) {
  const source = String(called);
  const [, keys] = source.match(/^[^(]*\([^,()]*,[^,()]*,\s*\{([^{}.]*)\}/) ?? [];
  if (keys) return EXTRAS.filter((key) => keys.includes(key));
  const takesTwoAtMost = /^[^(]*\([^,().]+(,[^,().]*)?\)/.test(source) && !source.includes("arguments[");
  return takesTwoAtMost ? [] : EXTRAS;
}

let module;

function exported(name) {
  // A CommonJS file's exports are its default.
  const found = [module[name], module.default?.[name]].find((one) => typeof one === "function");
  if (!found) throw new TypeError(`it exports no function named '${name}'`);
  return found;
}

await answer(LOADED, async () => {
  module = await import(pathToFileURL(resolve(file)));
  return extrasOf(exported(name));
});
for await (const line of module ? calls : []) {
  const space = line.indexOf(" ");
  await answer(line.slice(0, space), () => {
    const [called, given, extras] = JSON.parse(line.slice(space + 1));
    return exported(called)(...given, extras);
  });
}
process.exit(); // though the user's code may have left a timer or a socket open
