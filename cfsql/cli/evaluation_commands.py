"""The commands that measure models. A command's docstring is part of its --help."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import cfsql
from cfsql.cli.arguments import (
    BoostOption,
    DatabaseOption,
    ItemsOption,
    ModelArgument,
    NameOption,
    SourceArgument,
    UsersOption,
    build_path_option,
    build_target_keywords,
    open_database,
)
from cfsql.db.progress import log
from cfsql.errors import CfsqlError
lazy from cfsql.cli.output import OutputOptions
lazy from cfsql.cli.overwrite import validate_is_previous_output, validate_local_target
lazy from cfsql.client.model import Model
lazy from cfsql.client.rules import Promotion, Reranking
lazy from cfsql.db.connection import RuntimeOptions
lazy from cfsql.db.remote import format_source_label
lazy from cfsql.evaluation.compare import AlgorithmChoice
lazy from cfsql.evaluation.download import DATA_SETS
lazy from cfsql.evaluation.ground_truth import RelevanceOptions, ScoringOptions
lazy from cfsql.evaluation.report import validate_report_path
lazy from cfsql.evaluation.results import Evaluation
lazy from cfsql.evaluation.splits import SplitOptions, VisitorOptions
lazy from cfsql.evaluation.tune import SearchOptions
lazy from cfsql.sources import ReadOptions
lazy from cfsql.training.config import PublishOptions, list_option_groups

type CutoffOption = Annotated[
    int, typer.Option("-k", "--k", min=0, help=ScoringOptions.get_fields()["k"].option.help)
]
type ReportOption = Annotated[
    Path | None,
    build_path_option("--report", metavar="FILE.html", help="Also write a self-contained page."),
]

# The summary is too wide for a terminal, so each group of columns is printed as its own table.
_COLUMN_GROUPS = (
    "ndcg precision recall map hit_rate",
    "rmse mae rating_fallbacks",
    "coverage variety categories popularity_bias list_fallbacks",
    "old_lift old_lift_low old_lift_high",
    "lift lift_low lift_high",
    "recent_lift recent_lift_low recent_lift_high",
    "rmse_lift rmse_lift_low rmse_lift_high",
)


def run_evaluate(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="[MODEL] TEST", help="A model, and the ratings held out from it."),
    ],
    k: CutoffOption = 10,
    against: Annotated[
        str | None, typer.Option(metavar="OLD", help="An older model, to score on the same users.")
    ] = None,
    lists: Annotated[
        list[str] | None,
        typer.Option(help="Any recommender's user_id, item_id and rank, to score. Repeatable."),
    ] = None,
    train: Annotated[
        str | None, typer.Option(help="With --lists and no MODEL: their training data.")
    ] = None,
    report: ReportOption = None,
    boost: BoostOption = None,
    db: DatabaseOption = None,
    **options: Annotated[
        Any,
        VisitorOptions,
        RelevanceOptions,
        Reranking,
        Promotion,
        OutputOptions,
        ReadOptions,
        RuntimeOptions,
    ],
) -> None:
    """The model's row is first. The baselines are computed from its training data."""
    if len(inputs) != 2 and not (lists and len(inputs) == 1):
        raise CfsqlError("Specify a MODEL and a TEST, or --lists FILE and a TEST.")
    model, test = inputs if len(inputs) == 2 else (None, inputs[0])
    lists, output = lists or [], OutputOptions.pop_from(options)
    sources = lists[0] if len(lists) == 1 else _label_sources(lists)
    options |= {"against": against, "boost": boost}
    with open_database(db, options) as con, output.protect_inputs(con):
        with cfsql.open_model(model, con) if model else nullcontext() as opened:
            validate_targets(output, report, test, *lists, train, boost, model=opened)
        evaluation = cfsql.evaluate(
            model, test, lists=sources, train=train, con=con, k=k, report=report, **options
        )
    _write_evaluation(evaluation, output)


def run_compare(
    source: SourceArgument,
    k: CutoffOption = 10,
    report: ReportOption = None,
    items: ItemsOption = None,
    users: UsersOption = None,
    boost: BoostOption = None,
    db: DatabaseOption = None,
    **options: Annotated[
        Any,
        SplitOptions,
        RelevanceOptions,
        Reranking,
        Promotion,
        OutputOptions,
        *list_option_groups(),
        AlgorithmChoice,
    ],
) -> None:
    """A training option applies to each algorithm that has it. No model is written."""
    output = OutputOptions.pop_from(options)
    validate_targets(output, report, source, items, users, boost)
    options |= {"items": items, "users": users, "boost": boost}
    with open_database(db, options) as con, output.protect_inputs(con):
        evaluation = cfsql.compare(con, source, k=k, report=report, **options)
    _write_evaluation(evaluation, output)


def run_tune(
    source: SourceArgument,
    model: ModelArgument,
    k: CutoffOption = 10,
    report: ReportOption = None,
    items: ItemsOption = None,
    users: UsersOption = None,
    name: NameOption = None,
    db: DatabaseOption = None,
    **options: Annotated[
        Any,
        SearchOptions,
        SplitOptions,
        RelevanceOptions,
        OutputOptions,
        PublishOptions,
        *list_option_groups(),
        AlgorithmChoice,
    ],
) -> None:
    """Prints the best model's scores on held-out rows. Specified options are not searched."""
    output = OutputOptions.pop_from(options)
    validate_targets(output, report, source, items, users)
    if Path(model).resolve() in (Path(path).resolve() for path in (report, output.output) if path):
        raise CfsqlError(f"{model} cannot be both the model and its scores. Specify another file.")
    target = build_target_keywords(model, name, db)
    options |= {"items": items, "users": users}
    with (
        open_database(db, options, writable="path" not in target) as con,
        output.protect_inputs(con),
    ):
        tuning = cfsql.tune(con, source, k=k, report=report, **target, **options)
        with tuning.model:
            log.info("Wrote %s: %s.", model, tuning.model.manifest.format_algorithm())
    _write_evaluation(tuning.test, output)


def run_download(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(DATA_SETS)}.")],
    cache: Annotated[
        Path | None, typer.Option(help="The directory to save it in. Default: ~/.cache/cfsql.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Another source of NAME.zip and NAME.zip.md5.")
    ] = None,
) -> None:
    """Prints the data set's directory, and its terms of use on stderr."""
    print(cfsql.download(name, cache, mirror=mirror))


def validate_targets(
    output: OutputOptions, report: Path | None, *inputs: object, model: Model | None = None
) -> None:
    """Raise if the file of --output or --report must not be written."""
    output.validate_target(*inputs, model=model, has_report=bool(report))
    if report:
        validate_local_target(report, *inputs, model=model)
        validate_report_path(report)
        if not output.force:
            validate_is_previous_output(report)


def _label_sources(sources: list[str]) -> dict[str, str]:
    """Return `sources` by label. Addresses that differ only in their secrets are numbered."""
    by_label = {format_source_label(source): source for source in sources}
    if len(by_label) == len(set(sources)):
        return by_label
    return {f"{index}:{format_source_label(each)}": each for index, each in enumerate(sources, 1)}


def _write_evaluation(evaluation: Evaluation, output: OutputOptions) -> None:
    if output.prints_table:
        rows = evaluation.summary.to_dicts()
        for group in _COLUMN_GROUPS:
            columns = [name for name in group.split() if any(row[name] is not None for row in rows)]
            if columns:
                measured = evaluation.summary.filter(f"coalesce({', '.join(columns)}) IS NOT NULL")
                output.write(measured.select(", ".join(["algorithm", *columns])))
                print(flush=True)
    else:
        output.write(evaluation.summary)
    log.info(evaluation.verdict)
