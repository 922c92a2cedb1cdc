// promptfoo's `anthropic:claude-agent-sdk` provider. It uses the SDK that the suite's project has installed.

const { mkdtempSync, rmSync } = require("node:fs");
const { createRequire } = require("node:module");
const { tmpdir } = require("node:os");
const { join, resolve } = require("node:path");
const { pathToFileURL } = require("node:url");

// The SDK has these settings under the same names, in camel case.
const PASSED_ON = `model fallback_model max_turns max_thinking_tokens max_budget_usd thinking effort output_format skills
  agents sandbox debug persist_session allow_dangerously_skip_permissions`.split(/\s+/);

const sorted = (names) => names && [...new Set(names)].sort();

/** With no `working_dir` the agent has no tools, and with one it can only read, unless the config says otherwise. */
function toolsOf(config) {
  const disallowedTools = sorted(config.disallowed_tools);
  if (config.allow_all_tools) return { tools: { type: "preset", preset: "claude_code" }, disallowedTools };
  const reading = config.working_dir ? ["Read", "Grep", "Glob", "LS"] : [];
  const allowedTools = sorted(config.custom_allowed_tools ?? [...reading, ...(config.append_allowed_tools ?? [])]);
  const implied = {
    Skill: config.skills?.length,
    Task: Object.keys(config.agents ?? {}).length,
    ExitPlanMode: config.permission_mode === "plan",
  };
  const tools = config.tools ?? sorted([...allowedTools, ...Object.keys(implied).filter((name) => implied[name])]);
  return { tools, allowedTools, disallowedTools };
}

function optionsOf(config) {
  const own = config.custom_system_prompt;
  const prompt = own == null ? { type: "preset", preset: "claude_code", append: config.append_system_prompt } : { type: "custom", prompt: own };
  return {
    ...Object.fromEntries(PASSED_ON.map((key) => [key.replace(/_(.)/g, (_, letter) => letter.toUpperCase()), config[key]])),
    ...toolsOf(config),
    systemPrompt: { ...prompt, snapshot: false },
    permissionMode: config.permission_mode ?? "default",
    settingSources: config.setting_sources ?? [],
    mcpServers: {},
    strictMcpConfig: true,
    plugins: config.plugins?.map((plugin) => ({ ...plugin, path: resolve(plugin.path) })),
    additionalDirectories: config.additional_directories?.map((folder) => resolve(folder)),
    debugFile: config.debug_file && resolve(config.debug_file),
    env: { ...process.env, ...config.env, ...(config.apiKey && { ANTHROPIC_API_KEY: config.apiKey }) },
  };
}

async function responseOf(messages) {
  const calls = new Map();
  let last;
  for await (const message of messages) {
    if (message.type === "result" && (!last || message.origin?.kind !== "task-notification")) last = message;
    for (const block of Array.isArray(message.message?.content) ? message.message.content : []) {
      const { id, name, input } = block;
      if (block.type === "tool_use") calls.set(id, { id, name, input, is_error: false, parentToolUseId: message.parent_tool_use_id });
      if (block.type === "tool_result") Object.assign(calls.get(block.tool_use_id) ?? {}, { output: block.content, is_error: !!block.is_error });
    }
  }
  if (last?.subtype !== "success" || last.is_error) return { error: `the agent failed: ${last?.result ?? last?.subtype ?? "no result"}` };
  const total = (...keys) => Object.values(last.modelUsage ?? {}).flatMap((used) => keys.map((key) => used[key] ?? 0)).reduce((a, b) => a + b, 0);
  const toolCalls = [...calls.values()];
  const skills = toolCalls.filter(({ name, input }) => name === "Skill" && typeof input?.skill === "string");
  return {
    output: last.structured_output ?? last.result,
    cost: last.total_cost_usd,
    tokenUsage: last.modelUsage && { prompt: total("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"), completion: total("outputTokens") },
    metadata: {
      toolCalls,
      skillCalls: skills.map(({ input, is_error }) => ({ name: input.skill.trim(), input, is_error, source: "tool" })),
      numTurns: last.num_turns,
      permissionDenials: last.permission_denials,
    },
  };
}

module.exports = class {
  constructor({ config }) {
    this.config = config;
  }

  async callApi(prompt) {
    const sdk = await import(pathToFileURL(createRequire(resolve("package.json")).resolve("@anthropic-ai/claude-agent-sdk")));
    const { working_dir } = this.config;
    const cwd = working_dir ? resolve(working_dir) : mkdtempSync(join(tmpdir(), "agent-"));
    try {
      return await responseOf(await sdk.query({ prompt, options: { ...optionsOf(this.config), cwd } }));
    } finally {
      if (!working_dir) rmSync(cwd, { recursive: true, force: true });
    }
  }
};
