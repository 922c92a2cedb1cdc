"""Turns the registry into typer's commands, building only those on the path that was typed."""

import inspect
from functools import cache
from typing import Any, cast

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from evalsweep import __version__
from evalsweep.cli.framework import helptext, own_names, registry
from evalsweep.cli.framework.app import App, Text
from evalsweep.cli.framework.registry import Command
from evalsweep.cli.framework.typer_private import Context, HelpFormatter, Parameter, complete_with

STYLES = ("table", "json", "csv", "markdown")
SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
COMPLETE = "_EVALS_COMPLETE"  # set by a shell's completion script


class EarlyAnswer(Exception):
    """Ends the parsing with what to print, when a flag such as --version is all that was asked for."""

    def __init__(self, answer: Any) -> None:
        self.answer = answer


def _remember(context: Context, flag: Parameter, value: Any) -> None:
    if not value:
        return
    if flag.name == "format" and value not in STYLES:
        raise typer.BadParameter(f"'{value}' is not one of {', '.join(STYLES)}.")
    if flag.name == "fields":
        value = [name.strip() for name in value.split(",") if name.strip()]
    setattr(context.obj, flag.name or "", value)


def _flag(names: list[str], description: str, metavar: str | None = None, panel: str | None = None) -> TyperOption:
    return TyperOption(
        param_decls=names,
        help=description,
        metavar=metavar,
        is_flag=metavar is None,
        expose_value=False,
        callback=_remember,
        rich_help_panel=panel,
        autocompletion=(lambda ctx, args, incomplete: list(STYLES)) if metavar == "FORMAT" else None,
    )


def global_flags() -> list[TyperOption]:
    panel = helptext.GLOBAL
    return [
        _flag(["--json"], "Print JSON, as a pipe always gets.", panel=panel),
        _flag(["--format"], "One of table, json, csv and markdown.", "FORMAT", panel),
        _flag(["--fields"], "Print only these fields.", "A,B", panel),
        _flag(["--quiet", "-q"], "Leave out progress and breakdowns.", panel=panel),
        _flag(["--verbose"], "Log each call to a model, and add the traceback to an error.", panel=panel),
        _flag(["workspace_path", "--workspace"], "The folder with evals.yaml.", "DIR", panel),
    ]


class CommandParser(TyperCommand):
    """A command of the registry as typer parses it, with our layout of help."""

    command: Command

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        ctx.obj.command, ctx.obj.level = self.command, self.command.name
        return super().parse_args(ctx, self._named(self._spread(args)))

    def _named(self, args: list[str]) -> list[str]:
        """Rewrites `use-case create bar` as `use-case create --name bar`, and likewise for an --id or a --file."""
        needed = [param.opts[0] for param in self.params if param.required or isinstance(param.default, str)]
        flag = next((flag for flag in ("--name", "--id", "--file") if flag in needed), None)
        if flag is None or any(word.partition("=")[0] == flag for word in args):
            return args
        take_values = {name for param in self.params if not getattr(param, "is_flag", False) for name in param.opts}
        for position, word in enumerate(args):
            if not word.startswith("-") and not (position and args[position - 1] in take_values):
                return [*args[:position], flag, *args[position:]]
        return args

    def _spread(self, args: list[str]) -> list[str]:
        """Rewrites `--model a b` as `--model a --model b`."""
        lists = {name for param in self.params if param.multiple for name in param.opts}
        spread: list[str] = []
        for word in args:
            if len(spread) > 1 and spread[-2] in lists and not word.startswith("-"):
                spread.append(spread[-2])
            spread.append(word)
        return spread

    def format_help(self, ctx: Context, formatter: HelpFormatter) -> None:
        helptext.for_command(self.command, self.params, formatter)


@cache
def command_parser(command: Command) -> CommandParser:
    def call(ctx: Context, **flags: Any) -> Any:
        from evalsweep.cli.framework import secrecy
        from evalsweep.cli.output import printing

        app: App = ctx.obj
        secrecy.check_flags(app)
        printing.check_fields(app)
        if not (app.verbose and command.spends):
            return command.call(app, flags)
        from evalsweep.cli.output import call_log

        with call_log.shown(app.watched):
            return command.call(app, flags)

    parameters = [inspect.Parameter("ctx", inspect.Parameter.KEYWORD_ONLY, annotation=Context), *command.flags()]
    cast(Any, call).__signature__ = inspect.Signature(parameters)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    builder = typer.Typer(add_completion=False, rich_markup_mode=None)
    builder.command(command.name.split()[-1], cls=CommandParser, help=command.summary)(call)
    built = cast(CommandParser, typer.main.get_command(builder))
    built.command = command
    for param in built.params:
        complete_with(param, own_names.complete)
    if command.writes:
        built.params.append(_flag(["--dry-run"], "Check and report, but change nothing."))
    own = {name for param in built.params for name in param.opts}
    built.params += [flag for flag in global_flags() if own.isdisjoint(flag.opts)]
    return built


class GroupParser(TyperGroup):
    """`evals` itself or a group such as `evals sweep`, as typer parses it. Its commands are built when asked for."""

    def __init__(self, level: str, app: App) -> None:
        flags: list[Any] = global_flags()
        if not level:
            flags += [
                _answer("--version", "Print the version."),
                _answer("--skill", "Print the guide for agents."),
            ]
        summary = registry.entries("")[level].summary if level else helptext.ABOUT
        super().__init__(name=level or "evals", params=flags, help=summary, invoke_without_command=True)
        self.level, self.app = level, app

    def list_commands(self, ctx: Context) -> list[str]:
        return list(registry.entries(self.level))

    def get_command(self, ctx: Context, cmd_name: str) -> CommandParser | TyperGroup | None:
        entry = registry.entries(self.level).get(cmd_name)
        if isinstance(entry, Command):
            return command_parser(entry)
        return GroupParser(entry.name, self.app) if entry else None

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        self.app.level = self.level
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Context, args: list[str]) -> Any:
        if args[0] not in registry.entries(self.level) and not ctx.resilient_parsing:
            if args[0] == "help":
                raise EarlyAnswer(dispatch(self.app, [*self.level.split(), *args[1:], "--help"]))
            if args[0] == "version" and not self.level:
                if args[-1] in ctx.help_option_names:
                    raise EarlyAnswer(Text(ctx.get_help() + "\n"))
                self.app.level = "version"
                raise EarlyAnswer({"version": __version__} if self.app.json else Text(f"{__version__}\n"))
            from evalsweep.cli.framework import failures

            raise failures.unknown_command(self.level, args[0])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Context) -> Any:
        outcome = super().invoke(ctx)
        if ctx.invoked_subcommand:
            return outcome
        if self.app.style == "json" and self.app.argv:
            from evalsweep.cli.framework import failures

            raise failures.unknown_command(self.level, None)
        return Text(ctx.get_help() + "\n")

    def format_help(self, ctx: Context, formatter: HelpFormatter) -> None:
        helptext.for_level(self.level, self.help or "", self.params, formatter)


def _answer(name: str, description: str) -> TyperOption:
    def answer(context: Context, flag: Parameter, asked: bool) -> None:
        if asked and not context.resilient_parsing:
            is_version = flag.name == "version"
            raise EarlyAnswer(Text(f"{__version__}\n") if is_version else dispatch(context.obj, [name[2:]]))

    return TyperOption(param_decls=[name], help=description, is_flag=True, expose_value=False, callback=answer)


def dispatch(app: App, argv: list[str]) -> Any:
    """Runs the command that `argv` names, and returns its data."""
    root = GroupParser("", app)
    try:
        with root.make_context("evals", list(argv), obj=app, **cast(Any, SETTINGS)) as context:
            return root.invoke(context)
    except EarlyAnswer as early:
        return early.answer
