"""The commands that query a model. A command's docstring is part of its --help."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import cfsql
from cfsql.cli.arguments import (
    BoostOption,
    DatabaseOption,
    ModelArgument,
    build_path_option,
    open_database,
    open_model_argument,
)
from cfsql.cli.output import OutputOptions
from cfsql.client.external_inputs import read_boosts, read_pairs, select_pair
from cfsql.client.model import Model
from cfsql.client.rules import Promotion, Reranking
from cfsql.db.connection import RuntimeOptions
from cfsql.db.progress import log
from cfsql.db.remote import format_source_label, require_local_path
from cfsql.errors import CfsqlError, format_option
lazy from cfsql.sources.options import ReadOptions
lazy from cfsql.statements import can_run_read_only, parse_script, run_statement

type SizeOption = Annotated[int, typer.Option("-n", min=0, help="Rows in each list.")]
type WhereOption = Annotated[
    str | None, typer.Option(help="A SQL condition on the columns of --items.")
]
type AmongOption = Annotated[list[str] | None, _build_item_option("List only these items.")]
type ExcludingOption = Annotated[list[str] | None, _build_item_option("Omit this item.")]
type RecentOption = Annotated[
    list[str] | None, _build_item_option("The user's items since training, oldest first.")
]
type SeenOption = Annotated[
    Literal["exclude", "include", "only"],
    typer.Option(help="How to treat the items that a user has already rated."),
]


def run_recommend(
    model: ModelArgument,
    users: Annotated[list[str] | None, typer.Argument(help="The users to recommend to.")] = None,
    all_users: Annotated[bool, typer.Option("--all", help="A list for every user.")] = False,
    given: Annotated[
        list[str] | None,
        typer.Option(metavar="ITEM[=RATING]", help="An item of an anonymous user. Repeatable."),
    ] = None,
    recent: RecentOption = None,
    n: SizeOption = 10,
    where: WhereOption = None,
    seen: SeenOption = "exclude",
    among: AmongOption = None,
    excluding: ExcludingOption = None,
    pinned: Annotated[list[str] | None, _build_item_option("Put this item first.")] = None,
    boost: BoostOption = None,
    db: DatabaseOption = None,
    **options: Annotated[Any, Reranking, Promotion, OutputOptions, RuntimeOptions],
) -> None:
    """Without --recent, an unknown or omitted user gets the popular items, as `method` shows."""
    if sum(map(bool, (users, all_users, given))) > 1:
        raise CfsqlError("Specify USERS, --all or --given: only one of the three.")
    if given and (pinned or seen != "exclude"):
        raise CfsqlError("--pinned and --seen apply to users, not to --given. Omit them.")
    if recent and (all_users or given or len(users or []) > 1):
        raise CfsqlError(
            "--recent applies to one user. Specify one, or none for an anonymous user."
        )
    output, basket = OutputOptions.pop_from(options), list(map(_parse_rated_item, given or []))
    with open_model_argument(model, db, options) as opened:
        output.validate_target(boost, model=opened)
        items, ratings = [item for item, _ in basket], [rating for _, rating in basket]
        promotion = Promotion.pop_from(options)
        _warn_of_unknown_items(opened, items, pinned, recent, among, excluding, promotion.promote)
        rules = _build_rules(opened, options, boost, where=where, among=among, excluding=excluding)
        rules |= promotion.specified_values
        if basket:
            rows = opened.recommend_given(items, ratings, n, **rules)
        elif all_users:
            rows = opened.recommend_all(n, pinned=pinned, seen=seen, **rules)
        elif users and len(users) > 1:
            rows = opened.recommend_for(users, n, pinned=pinned, seen=seen, **rules)
        else:
            user = users[0] if users else None
            rows = opened.recommend(user, n, pinned=pinned, seen=seen, recent=recent, **rules)
        output.write(rows, opened)


def run_rank(
    model: ModelArgument,
    user: Annotated[str, typer.Argument(help="The user's ID. An unknown one is anonymous.")],
    items: Annotated[list[str], typer.Argument(help="The items to put in order.")],
    recent: RecentOption = None,
    db: DatabaseOption = None,
    **options: Annotated[Any, OutputOptions, RuntimeOptions],
) -> None:
    """Seen items are ranked too. Unknown ones come last, as the column `method` shows."""
    output = OutputOptions.pop_from(options)
    with open_model_argument(model, db, options) as opened:
        output.validate_target(model=opened)
        _warn_of_unknown_items(opened, recent)
        output.write(opened.rank_items(user, items, recent=recent), opened)


def run_explain(
    model: ModelArgument,
    user: Annotated[str, typer.Argument(help="The user's ID. An unknown one is anonymous.")],
    item: Annotated[str, typer.Argument(help="The item's ID.")],
    recent: RecentOption = None,
    db: DatabaseOption = None,
    **options: Annotated[Any, OutputOptions, RuntimeOptions],
) -> None:
    output = OutputOptions.pop_from(options)
    with open_model_argument(model, db, options) as opened:
        output.validate_target(model=opened, any_columns=True)
        opened.require_known(item=item)
        _warn_of_unknown_items(opened, recent)
        output.write(opened.explain_score(user, item, recent=recent))


def run_trending(
    model: ModelArgument,
    n: SizeOption = 10,
    days: Annotated[
        float | None, typer.Option(help="Count users over this many days at the end of the data.")
    ] = None,
    rising: Annotated[
        bool, typer.Option("--rising", help="Rank by growth over the four previous periods.")
    ] = False,
    where: WhereOption = None,
    among: AmongOption = None,
    excluding: ExcludingOption = None,
    boost: BoostOption = None,
    db: DatabaseOption = None,
    **options: Annotated[Any, Reranking, OutputOptions, RuntimeOptions],
) -> None:
    """With neither --days nor --rising, this is the list of an unknown user."""
    output = OutputOptions.pop_from(options)
    with open_model_argument(model, db, options) as opened:
        output.validate_target(boost, model=opened)
        _warn_of_unknown_items(opened, among, excluding)
        rules = _build_rules(opened, options, boost, where=where, among=among, excluding=excluding)
        output.write(opened.trending(n, days, rising=rising, **rules), opened)


def run_audience(
    model: ModelArgument,
    item: Annotated[str, typer.Argument(help="The item to find users for.")],
    n: SizeOption = 100,
    seen: SeenOption = "exclude",
    db: DatabaseOption = None,
    **options: Annotated[Any, OutputOptions, RuntimeOptions],
) -> None:
    output = OutputOptions.pop_from(options)
    with open_model_argument(model, db, options) as opened:
        output.validate_target(model=opened)
        opened.require_known(item=item)
        output.write(opened.audience(item, n, seen=seen))


def run_predict(
    model: ModelArgument,
    user: Annotated[str | None, typer.Argument(help="The user's ID.")] = None,
    item: Annotated[str | None, typer.Argument(help="The item's ID.")] = None,
    pairs: Annotated[
        str | None, typer.Option(help="A source of users and items, each pair to get a rating.")
    ] = None,
    db: DatabaseOption = None,
    **options: Annotated[Any, OutputOptions, ReadOptions, RuntimeOptions],
) -> None:
    """An unknown pair gets the baseline rating, as the column `method` shows."""
    _validate_pair_arguments(user, item, pairs)
    if not pairs and (names := [name for name in ReadOptions.get_fields() if name in options]):
        raise CfsqlError(f"{format_option(names[0])} applies only to --pairs FILE. Omit it.")
    output = OutputOptions.pop_from(options)
    with open_model_argument(model, db, options) as opened:
        output.validate_target(pairs, model=opened)
        with output.protect_inputs(opened.caller_connection):
            rows = (
                read_pairs(opened, pairs, **options) if pairs else select_pair(opened, user, item)
            )
        output.write(opened.predict_for(rows), opened)


def run_similar(
    model: ModelArgument,
    item: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Find items like this one. Repeatable.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Find users like this one.")
    ] = None,
    all_items: Annotated[bool, typer.Option("--all", help="A list for every item.")] = False,
    n: SizeOption = 10,
    where: WhereOption = None,
    boost: BoostOption = None,
    db: DatabaseOption = None,
    **options: Annotated[Any, Reranking, OutputOptions, RuntimeOptions],
) -> None:
    """With several items, each row starts with the item whose list it belongs to."""
    if bool(item) + (user is not None) + all_items != 1:
        raise CfsqlError("Specify exactly one of --item ID, --user ID and --all.")
    output = OutputOptions.pop_from(options)
    with open_model_argument(model, db, options) as opened:
        output.validate_target(boost, model=opened)
        rules = _build_rules(opened, options, boost, where=where)
        opened.require_known(user=user)
        for item_id in item or ():
            opened.require_known(item=item_id)
        if user is not None:
            if names := [name for name, value in rules.items() if value is not None]:
                raise CfsqlError(
                    f"{format_option(names[0])} is a rule for items. Omit it, or use --item."
                )
            output.write(opened.similar_users(user, n))
        elif item and len(item) == 1:
            output.write(opened.similar_items(item[0], n, **rules), opened)
        else:
            items = item or opened.view("items").select("item_id")
            output.write(opened.similar_items_for(items, n, **rules))


def run_reasons(
    model: ModelArgument,
    user: Annotated[str | None, typer.Argument(help="The user's ID.")] = None,
    item: Annotated[str | None, typer.Argument(help="The recommended item's ID.")] = None,
    pairs: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Many users and items: any source.")
    ] = None,
    n: SizeOption = 5,
    recent: RecentOption = None,
    db: DatabaseOption = None,
    **options: Annotated[Any, OutputOptions, RuntimeOptions],
) -> None:
    _validate_pair_arguments(user, item, pairs)
    if recent and pairs:
        raise CfsqlError("--recent applies to one user, not to --pairs. Omit one of them.")
    output = OutputOptions.pop_from(options)
    with open_model_argument(model, db, options) as opened:
        output.validate_target(pairs, model=opened, any_columns=True)
        if pairs:
            with output.protect_inputs(opened.caller_connection):
                rows = read_pairs(opened, pairs, **options)
            output.write(opened.reasons_for(rows, n))
        else:
            opened.require_known(user=None if recent else user, item=item)
            _warn_of_unknown_items(opened, recent)
            output.write(opened.reasons(user, item, n, recent=recent), opened)


def run_info(
    model: ModelArgument, db: DatabaseOption = None, **options: Annotated[Any, OutputOptions]
) -> None:
    output = OutputOptions.pop_from(options)
    with open_model_argument(model, db, options) as opened:
        output.validate_target(model=opened, any_columns=True)
        output.write(opened.view("info"))


def run_sql(
    statements: Annotated[
        str | None, typer.Argument(help="SQL text, a .sql file, or - for stdin (the default).")
    ] = None,
    file: Annotated[
        Path | None, build_path_option("--file", "-f", help="A file of statements.")
    ] = None,
    model: Annotated[
        list[Path] | None, build_path_option("--model", help="A model file to attach. Repeatable.")
    ] = None,
    db: DatabaseOption = None,
    **options: Annotated[Any, OutputOptions, RuntimeOptions],
) -> None:
    """Every query's rows are printed; --output gets the last query's."""
    output, script = OutputOptions.pop_from(options), parse_script(_read_script(statements, file))
    with ExitStack() as stack:
        con = stack.enter_context(
            open_database(db, options, writable=not can_run_read_only(script))
        )
        con = con or stack.enter_context(RuntimeOptions.pop_from(dict(options)).connect())
        output.validate_target(any_columns=True)
        stack.enter_context(output.protect_inputs(con))
        for path in model or []:
            output.validate_target(model=cfsql.attach(con, path), any_columns=True)
        last_rows = None
        for statement in script:
            rows = run_statement(con, statement, options)
            if rows is not None and output.output:
                last_rows = rows if statement is script[-1] else rows.materialize()
            elif rows is not None:
                output.write(rows)
        if last_rows is not None:
            output.write(last_rows, con=con)
        elif output.output:
            label = format_source_label(output.output)
            raise CfsqlError(f"No statement returned rows, so {label} was not written.")


def _read_script(statements: str | None, file: Path | None) -> str:
    if file and statements:
        raise CfsqlError("Specify the statements either as text or with --file, not both.")
    if statements and statements.lower().endswith(".sql"):
        require_local_path(statements, "A .sql file")
        file = Path(statements)
    if not file and statements is None and sys.stdin.isatty():
        raise CfsqlError('Specify the statements: cfsql sql "SELECT ...", a .sql file, or a pipe.')
    if file and not file.exists():
        raise CfsqlError(f"There is no file {file}. Check the path.")
    try:
        if file:
            return file.read_text(encoding="utf-8-sig")
        if statements is None or statements == "-":
            return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CfsqlError(f"{file or 'stdin'} is not UTF-8 text. Save it as UTF-8.") from error
    return statements


def _build_item_option(help_text: str) -> Any:
    return typer.Option(metavar="ITEM", help=f"{help_text} Repeatable.")


def _parse_rated_item(text: str) -> tuple[str, float | None]:
    """Split ITEM[=RATING]."""
    item, _, rating = text.rpartition("=")
    try:
        return (item, float(rating)) if item else (text, None)
    except ValueError:
        return text, None  # an ID may contain an equals sign


def _validate_pair_arguments(user: str | None, item: str | None, pairs: str | None) -> None:
    if (pairs and user is not None) or (not pairs and item is None):
        raise CfsqlError("Specify either a USER and an ITEM, or --pairs SOURCE.")


def _warn_of_unknown_items(model: Model, *item_lists: Sequence[str] | None) -> None:
    item_ids = [item_id for item_list in item_lists for item_id in item_list or ()]
    if item_ids and (unknown_ids := model.find_unknown_ids("item", item_ids)):
        names = ", ".join(map(repr, unknown_ids))
        log.warning("Ignored, as %s knows no such item: %s", model.label, names)


def _build_rules(
    model: Model, options: dict[str, Any], boost: str | None, **filters: Any
) -> dict[str, Any]:
    """Return the keywords for a method of `model`: `filters`, the boosts and the re-ranking."""
    boosts = read_boosts(boost, model.caller_connection)
    return {**filters, "boost": boosts, **Reranking.pop_from(options).specified_values}
