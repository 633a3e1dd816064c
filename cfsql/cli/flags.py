"""Generates a command's flags from groups of options, and groups them in --help."""

import inspect
import shlex
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, TypeAliasType, get_args, override

import typer
from typer.core import TyperCommand

lazy from cfsql.cli.output import enable_progress_output
lazy from cfsql.options import Field, Options

_FLAGS_BY_KEYWORD = {"con": "--db", "k": "-k", "n": "-n"}


def format_flag(name: str, value: object = None) -> str:
    """Return the flag of the Python keyword `name`, then `value` unless that is None or True."""
    flag = _FLAGS_BY_KEYWORD.get(name) or f"--{name.replace('_', '-')}"
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


def build_typer_callback(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with a signature from which Typer can build its flags.

    `**options: Annotated[Any, A, B]` becomes a flag for each option of the groups A and B, and
    receives those that were specified. Annotations and `type` aliases are evaluated only here,
    so a command triggers none of the lazy imports of the others in its module.
    """
    parameters: list[inspect.Parameter] = []
    groups: list[type[Options]] = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            _, *groups = get_args(parameter.annotation)
        elif isinstance(parameter.annotation, TypeAliasType):
            parameters.append(parameter.replace(annotation=parameter.annotation.__value__))
        else:
            parameters.append(parameter)
    # An option of several groups has the definition of the last, and the heading of the first.
    owners = {name: group for group in groups for name in group.get_fields()}
    titles = {name: group.title for group in reversed(groups) for name in group.get_fields()}
    for name, group in owners.items():
        parameters.append(_build_parameter(group, group.get_fields()[name], titles[name]))

    def run_command(**arguments: Any) -> None:
        enable_progress_output()
        unspecified = {name for name in owners if arguments[name] is None}
        command(**{name: value for name, value in arguments.items() if name not in unspecified})

    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {each.name: each.annotation for each in parameters}
    return run_command


def _build_parameter(group: type[Options], field: Field, title: str) -> inspect.Parameter:
    default, help_text = getattr(group, field.name), field.option.help
    if field.value_type is not bool and default not in (None, ()) and "Default" not in help_text:
        help_text += f" Default: {default}."
    flag = typer.Option(
        format_flag(field.name),
        help=help_text,
        metavar="|".join(field.choices) or None,
        rich_help_panel=title,
    )
    value_type = list[str] if field.value_type is tuple else field.value_type
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[value_type | None, flag],
    )


class GroupedCommand(TyperCommand):
    """A command that rejects repeated flags, and whose --help has a heading for each group."""

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reject a repeated single-valued flag, of which Typer would use only the last value."""
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            if count > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                raise typer.BadParameter(
                    f"It takes one value, and was given {count} times.",
                    param_hint=parameter.opts[0],
                )
        return super().parse_args(ctx, args)

    @override
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the groups, which Typer does only with rich, a slow import."""
        sections: dict[str, list[Any]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                default = "Arguments" if parameter.param_type_name == "argument" else "Options"
                title = getattr(parameter, "rich_help_panel", None) or default
                # A group moves to its last flag, so an explicit parameter does not reorder groups.
                records = sections[title] if title == default else sections.pop(title, [])
                sections[title] = [*records, record]
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
