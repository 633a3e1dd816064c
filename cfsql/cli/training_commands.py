"""The commands that write a model or a store. A command's docstring is part of its --help."""

import shlex
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

import cfsql
from cfsql.cli.arguments import (
    DatabaseOption,
    ItemsOption,
    ModelArgument,
    NameOption,
    SourceArgument,
    UsersOption,
    build_path_option,
    build_target_keywords,
    is_schema_name,
    open_database,
)
from cfsql.cli.output import print_table
from cfsql.db.connection import RuntimeOptions
from cfsql.db.progress import log
from cfsql.db.templates import format_literal, render_sql
lazy from cfsql.sources import ReadOptions
lazy from cfsql.sources.options import CatalogOptions
lazy from cfsql.spark import SparkOptions
lazy from cfsql.training.config import PublishOptions, list_option_groups

type ForceOption = Annotated[
    bool, typer.Option("--force", help="Treat every row as new, even if it looks like a duplicate.")
]

_DEMO_USER = 1
_STAR_WARS, _TOY_STORY = 112, 188
_DEMO_CLICKS_BY_HEADER = {
    "popular now": [],
    "after Star Wars": [_STAR_WARS],
    "then Toy Story": [_STAR_WARS, _TOY_STORY],
}


def run_demo(
    directory: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The directory to write the model in.")
    ] = Path("cfsql-demo"),
    **options: Annotated[Any, RuntimeOptions],
) -> None:
    """The films are real; the raters are simulated."""
    with cfsql.demo(directory, **options) as model:
        rows = model.con.sql(render_sql("cli/demo.sql#known_user", user=_DEMO_USER))
        print(f"\nThe films are real; the ratings are simulated. For user {_DEMO_USER}:\n")
        print_table(rows.columns, rows.fetchall())
        title_lists = []
        for clicks in _DEMO_CLICKS_BY_HEADER.values():
            rows = model.con.sql(render_sql("cli/demo.sql#anonymous_user", recent=clicks))
            title_lists.append([title for (title,) in rows.fetchall()])
        print("\nA new visitor's list changes with each click, with no training:\n")
        print_table(["rank", *_DEMO_CLICKS_BY_HEADER], list(zip(count(1), *title_lists)))
    path = directory / "movies.duckdb"
    quoted_path = shlex.quote(str(path))
    print(f"""
Try next:

    cfsql recommend {quoted_path} {_DEMO_USER} --where "year >= 2000"
    cfsql recommend {quoted_path} --recent {_STAR_WARS} --recent {_TOY_STORY}
    cfsql sql --model {quoted_path} "FROM movies.similar_items(1)"

Or in any DuckDB client, with no Python:

    ATTACH {format_literal(path)} (READ_ONLY);
    SELECT rank, title FROM movies.recommend({_DEMO_USER})
    JOIN movies.items USING (item_id) ORDER BY rank;""")


def run_load(
    sources: Annotated[
        list[str],
        typer.Argument(help="Files, globs, or - for stdin; with --db, tables or SELECTs."),
    ],
    store: Annotated[
        Path,
        build_path_option("--store", metavar="DIR", help="The store, which is created if missing."),
    ],
    force: ForceOption = False,
    db: DatabaseOption = None,
    **options: Annotated[Any, ReadOptions, RuntimeOptions],
) -> None:
    """Events that are already in the store are skipped, so a job can safely be run again."""
    with open_database(db, options) as con:
        cfsql.load(sources, store, con=con, force=force, **options)


def run_train(
    source: SourceArgument,
    model: Annotated[str | None, typer.Argument(help="A model file; with --db, a schema.")] = None,
    items: ItemsOption = None,
    users: UsersOption = None,
    name: NameOption = None,
    db: DatabaseOption = None,
    spark: Annotated[
        str | None,
        typer.Option(
            metavar="MASTER",
            rich_help_panel=SparkOptions.title,
            help="Train on Spark, from Parquet or a Spark table.",
        ),
    ] = None,
    output_parquet: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            rich_help_panel=SparkOptions.title,
            help="With --spark, write results here, instead of MODEL.",
        ),
    ] = None,
    **options: Annotated[Any, PublishOptions, *list_option_groups(), SparkOptions],
) -> None:
    """An existing model is replaced atomically. Nothing else is ever replaced."""
    options |= {"items": items, "users": users, "spark": spark}
    if output_parquet:
        with open_database(db, options) as con:
            cfsql.train(con, source, name, output_parquet=output_parquet, **options)
        log.info("Wrote %s%s.", output_parquet, f", in place of {model}" if model else "")
        return
    if model is None:
        raise typer.BadParameter(
            "Specify the model to write, such as model.duckdb.", param_hint="MODEL"
        )
    target = build_target_keywords(model, name, db)
    with (
        open_database(db, options, writable="path" not in target) as con,
        cfsql.train(con, source, **target, **options) as trained,
    ):
        log.info("Wrote %s: %s.", model, trained.manifest.format_algorithm())


def run_update(
    model: ModelArgument,
    source: Annotated[
        str | None,
        typer.Argument(help="New events, as for train. Without it, only attributes are merged."),
    ] = None,
    items: ItemsOption = None,
    users: UsersOption = None,
    force: ForceOption = False,
    db: DatabaseOption = None,
    **options: Annotated[Any, PublishOptions, ReadOptions, CatalogOptions, RuntimeOptions],
) -> None:
    """Events that are already in the model are skipped. --items and --users add attributes."""
    with open_database(db, options, writable=is_schema_name(model)) as con:
        cfsql.update(model, source, con=con, items=items, users=users, force=force, **options)


def run_rollback(
    model: ModelArgument, db: DatabaseOption = None, **options: Annotated[Any, RuntimeOptions]
) -> None:
    """The current version is discarded. Versions are kept by train --keep N."""
    with open_database(db, options, writable=is_schema_name(model)) as con:
        cfsql.rollback(model, con=con, **options)


def run_forget(
    target: Annotated[
        str, typer.Argument(metavar="MODEL|STORE", help="The model or store to erase from.")
    ],
    user: Annotated[list[str], typer.Option(metavar="ID", help="A user to erase. Repeatable.")],
    other_users: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="More users.")
    ] = None,
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Revoke the erasure, so that later rows are accepted.")
    ] = False,
    db: DatabaseOption = None,
    **options: Annotated[Any, RuntimeOptions],
) -> None:
    """Files are rewritten, a model is refitted, and later runs exclude these users' rows."""
    with open_database(db, options, writable=is_schema_name(target)) as con:
        cfsql.forget(target, user + (other_users or []), con=con, revoke=revoke, **options)
