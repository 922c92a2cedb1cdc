"""Gives every way of going wrong the shape of an `EvalsError`."""

from evalsweep.cli.framework import registry, secrecy
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.typer_private import NoSuchOption, UsageError
from evalsweep.orchestrator import failures
from evalsweep.orchestrator.errors import EvalsError, Exit, near, usage


def unknown_command(level: str, word: str | None) -> EvalsError:
    known = list(registry.entries(level))
    names = near(word, known, 3) if word else known
    prefix = f"evals {level}".strip()
    is_close = word is not None and len(names) < min(len(known), 4)
    return EvalsError(
        "usage",
        f"'{word}' is not a command of `{prefix}`." if word else f"`{prefix}` needs a command.",
        f"See `{prefix} {names[0]} --help`." if is_close else f"See `{prefix} --help`.",
        alternatives=names if is_close else known,
    )


def explain(error: BaseException, app: App) -> EvalsError:
    """Whatever a command raised, a bug included."""
    if isinstance(error, UsageError):
        return _usage(error, app)
    if known := failures.explain(error):
        return known
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    advice = "This is a bug in evals. Run it again with --verbose, and report the traceback."
    return EvalsError(
        "internal_error", secrecy.masker(app)(f"{type(error).__name__}: {error}")[:300], advice, Exit.UNFINISHED
    )


def _usage(error: UsageError, app: App) -> EvalsError:
    see = f"`{f'evals {app.level}'.strip()} --help`"
    if isinstance(error, NoSuchOption) and secrecy.KEY_FLAG.fullmatch(error.option_name):
        from evalsweep.orchestrator.workspace import key_checks

        return key_checks.refusal("in a flag, where the shell's history would keep it")
    if isinstance(error, NoSuchOption):
        close = _near_flags(error)
        found = usage(f"There is no flag {error.option_name}.", f"Use {close[0]}." if close else f"See {see}.")
        found.alternatives = close
        return found
    example = f"For example: `{app.command.examples[0]}`. " if app.command else ""
    return usage(secrecy.masker(app)(error.format_message())[:300], f"{example}See {see}.")


def _near_flags(error: NoSuchOption) -> list[str]:
    """Those that are a slip of the keys away, or that start with what was typed. Click's own choice counts the dashes,
    and so offers --dry-run for --run."""
    from rapidfuzz.distance import OSA

    typed = error.option_name.lstrip("-").lower().replace("_", "-")
    known = [flag for param in error.ctx.command.get_params(error.ctx) for flag in param.opts] if error.ctx else []
    slips = {flag: OSA.distance(typed, flag[2:]) for flag in known if flag.startswith("--")}
    allowed = 0 if len(typed) < 3 else 1 if len(typed) < 8 else 2
    close = [flag for flag in slips if slips[flag] <= allowed or (len(typed) > 2 and flag[2:].startswith(typed))]
    return sorted(close, key=slips.__getitem__)[:3]
