"""The settings of the Claude Agent SDK's provider, which adapters/promptfoo_agent.cjs hands on to the SDK."""

import re

from evalsweep.orchestrator.importers.promptfoo.suite import Section, SuiteFiles
from evalsweep.orchestrator.importers.remarks import Unsupported

ID = re.compile(r"anthropic:claude-(agent-sdk|code)(:.*)?")
_TOOLS = {"tools", "custom_allowed_tools", "append_allowed_tools"}
_READ = re.compile(
    r"(fallback_)?model|max_(turns|thinking_tokens|budget_usd)|thinking|effort|output_format|skills|agents|sandbox"
    r"|debug(_file)?|persist_session|permission_mode|allow_(dangerously_skip_permissions|all_tools)|working_dir|plugins"
    r"|(disallowed_|(custom|append)_allowed_)?tools|(custom|append)_system_prompt|setting_sources"
    r"|additional_directories|env|apiKey(Required)?"
)


def check(suite: SuiteFiles, config: Section) -> None:
    """A setting may limit what the agent can do, so one that is not known is refused, and not passed over."""
    for key in config:
        if not _READ.fullmatch(key):
            reason = f"`{key}` of the agent can't be brought over. Take it out, or call the SDK in your own provider."
            raise Unsupported(reason, config.at(key))
    is_all, lists = config.get("allow_all_tools", False), config.keys() & _TOOLS
    if not isinstance(is_all, bool) or (is_all and lists) or len(lists - {"tools"}) > 1:
        raise Unsupported("Give the agent its tools in one way: `allow_all_tools: true`, or one list.", config.place)
    if config.get("permission_mode") == "bypassPermissions" and not config.get("allow_dangerously_skip_permissions"):
        raise Unsupported("`bypassPermissions` needs `allow_dangerously_skip_permissions`.", config.place)
    what = (
        "The agent needs @anthropic-ai/claude-agent-sdk in the suite's node_modules. --timeout is its deadline. "
        "Its `metadata` has only toolCalls, skillCalls, numTurns and permissionDenials."
    )
    suite.remarks.change(config.place, what)
