// Calls code that was written for promptfoo as promptfoo would, and answers as evals expects.

const { readFileSync } = require("node:fs");
const { createRequire } = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

/** The suite's code finds its files from the suite's folder. */
exports.workIn = (folder) => {
  process.chdir(path.resolve(__dirname, folder));
  process.mainModule ??= { require: createRequire(path.resolve("promptfooconfig.yaml")) };
};

// The suite's code is a function, or one of these three, which give one for a test's variables.

// By this name, as by `require`, a run knows that the file is needed.
exports.from = (file, name) => {
  let loading;
  return {
    async find() {
      const module = await (loading ??= load(path.resolve(__dirname, file)));
      const main = module.default?.default ?? module.default;
      const found = name ? (module[name] ?? main?.[name]) : main;
      if (typeof found !== "function" && !Array.isArray(found)) throw new TypeError(`${file} exports no function named '${name ?? "default"}'`);
      return found;
    },
  };
};

exports.compiled = (parameters, body) => (...given) => new Function(parameters, body)(...given);

exports.template = (body) => ({
  find: (vars) => exports.compiled("output, context", body.replace(/\{\{\s*(\w+)\s*\}\}/g, (_, name) => vars[name] ?? "")),
});

/** TypeScript goes through the project's tsx, if it has one. CommonJS is taken in a package of ES modules too. */
async function load(file) {
  const near = createRequire(file);
  try {
    if (file.endsWith("ts")) await import(pathToFileURL(near.resolve("tsx")));
  } catch (error) {
    if (error.code !== "MODULE_NOT_FOUND") throw error;
  }
  try {
    return await import(pathToFileURL(file));
  } catch (error) {
    if (!file.endsWith(".js") || !/^(require|module|exports|__dirname|__filename) is not defined/.test(error.message)) throw error;
    const module = { exports: {} };
    const run = new Function("module, exports, require, __filename, __dirname", readFileSync(file, "utf8"));
    run(module, module.exports, near, file, path.dirname(file));
    return { default: module.exports };
  }
}

const found = (code, vars) => (code.find ? code.find(vars) : code);

function variables(row) {
  if (row.promptfoo_vars) return row.promptfoo_vars; // of a generated test
  const own = Object.entries(row).filter(([name]) => !/^(id|expected|tags|group|promptfoo_.*)$/.test(name));
  return Object.fromEntries(own.map(([name, value]) => [name.replace(/^var_(?=(id|expected|tags|group|scorers|promptfoo_.*)$)/i, ""), value]));
}

/** promptfoo hands on a conversation as its JSON. */
function promptOf(messages) {
  const isText = messages.length === 1 && messages[0].role === "user" && typeof messages[0].content === "string";
  return isText ? messages[0].content : JSON.stringify(messages, null, 2);
}

const parsers = new Map(); // by adapter, what makes promptfoo's response of an HTTP service's

async function contextOf(row, output, { messages, trial }) {
  const vars = variables(row);
  const providerResponse = { ...trial.metadata, ...(await parsers.get(trial.metadata?.adapter)?.(trial.output)), output };
  const test = { ...row.promptfoo_test, vars };
  return { vars, test, prompt: promptOf(messages), providerResponse, metadata: providerResponse.metadata };
}

const share = (score) => Math.min(Math.max(score, 0), 1);

function verdictOf(result, threshold, negate) {
  if (typeof result === "boolean") return { pass: result !== negate, score: +(result !== negate), reason: `it returned ${result}` };
  if (Number.isFinite(result)) {
    const pass = threshold === undefined ? result > 0 : result >= threshold;
    return { pass: pass !== negate, score: share(result), reason: `it returned ${result}` };
  }
  if (typeof result?.pass !== "boolean" || !Number.isFinite(result.score) || typeof result.reason !== "string") {
    throw new TypeError(`it returned ${JSON.stringify(result)}, not a boolean, a number or {pass, score, reason}`);
  }
  const scores = Object.entries(result.namedScores ?? {}).filter(([, score]) => score >= 0 && score <= 1);
  return { pass: result.pass !== negate, score: share(result.score), reason: result.reason, scores: Object.fromEntries(scores) };
}

/** A number passes above 0, or at `threshold`. What throws is a fail, even under `negate`. */
exports.assertion = (code, { threshold, negate = false, config } = {}) =>
  async (output, row, extras) => {
    const context = { ...(await contextOf(row, output, extras)), config: structuredClone(config) };
    const check = await found(code, context.vars);
    try {
      return verdictOf(await check(output, context), threshold, negate);
    } catch (error) {
      return { pass: false, score: 0, reason: String(error) };
    }
  };

/** An assertion of a generated test, for promptfoo_cases.py, which starts this process in the suite's folder. */
exports.generated = ({ file, template, ...options }, ...given) => {
  exports.workIn(process.cwd());
  const [, link, name] = /^(.*?)(?::([\w$]+))?$/.exec(file ?? "");
  return exports.assertion(file ? exports.from(path.resolve(link), name) : exports.template(template), options)(...given);
};

/** With `only`, the output of any other model is left as it is. */
exports.transform = (code, { only } = {}) =>
  async (output, row, extras) => {
    if (only && only !== extras.model) return output;
    const { vars, prompt, metadata } = await contextOf(row, output, extras);
    return (await found(code))(output, { vars, prompt: { label: prompt, raw: prompt }, metadata });
  };

/** An HTTP provider's `transformResponse`. */
exports.response = (code, { adapter }) => {
  parsers.set(adapter, async (text) => {
    let json = null;
    try {
      json = JSON.parse(text);
    } catch {}
    const result = await (await found(code))(json, text, { response: { data: text, status: 200, headers: {} } });
    if (result?.error) throw new Error(result.error);
    return result && typeof result === "object" && ("output" in result || "error" in result) ? result : { output: result };
  });
  return async (text, row, extras) => (extras.trial.metadata?.adapter === adapter ? (await parsers.get(adapter)(text)).output : text);
};

const withEnv = (settings) =>
  JSON.parse(JSON.stringify(settings), (_, value) =>
    typeof value === "string" ? value.replace(/\{\{\s*env\.(\w+)\s*\}\}/g, (tag, name) => process.env[name] ?? tag) : value,
  );

/** A class with `callApi`. The model's `params` are its `config`. */
exports.provider = (code, { id, label }) => {
  let provider;
  return async (messages, row, { params }) => {
    provider ??= new (await found(code))({ id, label, config: { ...withEnv(params), basePath: process.cwd() } });
    const [prompt, vars] = [promptOf(messages), variables(row)];
    const context = { vars, prompt: { raw: prompt, label: prompt }, test: { ...row.promptfoo_test, vars } };
    const { output, error, ...rest } = await provider.callApi(prompt, context, {});
    if (error || output == null) throw new Error(error || "it gave no output");
    const { prompt: input_tokens, completion: output_tokens } = rest.tokenUsage ?? {};
    return {
      output: typeof output === "string" ? output : JSON.stringify(output),
      usage: [input_tokens, output_tokens].every(Number.isInteger) ? { input_tokens, output_tokens } : undefined,
      cost_usd: rest.cost,
      metadata: { ...rest, output_type: typeof output },
    };
  };
};

/** A function that gives tests, a variable or a prompt, for promptfoo_cases.py. Tests may also be a list. */
exports.loader = (code) => async (...given) => {
  const exported = await found(code);
  return Array.isArray(exported) ? exported : exported(...given);
};
