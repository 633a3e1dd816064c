"""`evaluate`: scores a trained model, or another recommender's lists, on a test part."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cfsql.algorithms.popular import Popular
from cfsql.client.access import open_model
from cfsql.client.model import Model
from cfsql.client.rules import Promotion, Reranking
from cfsql.db.connection import Connection, Relation, RuntimeOptions
from cfsql.db.progress import log
from cfsql.db.templates import ENTITY_TYPES, TableName, quote_identifier
from cfsql.db.workspace import Workspace, open_workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.evaluation.evaluator import LISTS_LABEL, Evaluator
from cfsql.evaluation.ground_truth import HoldoutFormat, ScoringOptions, add_trained_ids
from cfsql.evaluation.report import validate_report_path, write_report
from cfsql.evaluation.results import Evaluation, summarize_evaluation
from cfsql.evaluation.splits import VisitorOptions
from cfsql.models import find_location
from cfsql.models.attachment import attach_to_private_connection
from cfsql.models.catalog import install_copy
from cfsql.options import reject_unknown_options
from cfsql.sources import ReadOptions, stage_pairs, stage_ratings
from cfsql.training.config import EventOptions, TrainingConfig
from cfsql.training.fitting import train_temporary_model
from cfsql.training.interactions import (
    Sources,
    create_interactions_view,
    load_event_types,
    stage_sources,
)
from cfsql.training.update import read_batch, validate_batch


def evaluate(
    model: Model | str | Path | None,
    test: Any,
    *,
    against: Model | str | Path | None = None,
    lists: Any = None,
    train: Any = None,
    con: Connection | None = None,
    report: str | Path | None = None,
    **options: Any,
) -> Evaluation:
    """Score a model, or other lists, and the baselines on a test part.

    Args:
        model: A `Model`, a model file, or the name of a schema of `con`. None scores only `lists`.
        test: The source of the held-out interactions, in any form that `train` accepts.
        against: An older model, to score on the same users.
        lists: A source of user_id, item_id and rank, or a dict of such sources by name.
        train: Without a model, the source that `lists` were made from. It defines the baselines
            and the known users.
        con: Resolves table and schema names. Default: the connection that `model` was opened on.
        report: An HTML file to write the results to.
        **options: The flags of `cfsql evaluate`, with underscores, such as `k` and `liked`.

    Returns:
        The metrics and lifts of the model, the lists and the baselines.

    Raises:
        CfsqlError: An argument or a source is invalid, or a model was trained on most of `test`.
    """
    if con is None and isinstance(model, Model):
        con = model.caller_connection
    scoring = ScoringOptions.pop_with_reranking(options, con)
    read_options, runtime_options = ReadOptions.pop_from(options), RuntimeOptions.pop_from(options)
    visitor_options = VisitorOptions.pop_from(options)
    groups = ScoringOptions, Reranking, Promotion, ReadOptions, RuntimeOptions, VisitorOptions
    reject_unknown_options(options, *groups)
    list_sources = {} if lists is None else {LISTS_LABEL: lists}
    if isinstance(lists, dict):
        list_sources = {f"{LISTS_LABEL}:{name}": source for name, source in lists.items()}
    lists_option, train_option = format_option("lists"), format_option("train")
    if model is None and not list_sources:
        raise CfsqlError(f"There is nothing to score. Specify a model, or {lists_option}.")
    if model is None and (against is not None or scoring.reranking):
        raise CfsqlError(
            f"{format_option('against')} and re-ranking require a model. Specify one, or omit them."
        )
    if model is not None and train is not None:
        raise CfsqlError(f"A model contains its training part. Omit {train_option}.")
    if model is None and train is None and scoring.seen == "only":
        raise CfsqlError(
            f"{format_option('seen', 'only')} requires the training part. Specify {train_option}."
        )
    if model is None and train is None and scoring.where is not None:
        raise CfsqlError(
            f"{format_option('where', scoring.where)} requires a table of items to filter.\n"
            f"Specify a model or {train_option}, or filter the source of {lists_option} instead."
        )
    if list_sources and not scoring.k:
        raise CfsqlError(
            f"{format_option('k', 0)} scores no lists, so it ignores {lists_option}."
            f" Raise {format_option('k')}, or omit {lists_option}."
        )
    if list_sources and visitor_options.split:
        raise CfsqlError(
            f"{format_option('split')} requests new lists from a model, so it cannot apply to"
            f" {lists_option}.\nOmit one of the two."
        )
    validate_report_path(report)
    with open_workspace(runtime_options) as workspace:
        trained = None  # the model whose ratings are the training part
        if model is not None:
            trained = _attach_model(workspace, model, con)
        elif train is not None:
            config = TrainingConfig(Popular(), (), read_options, runtime_options)
            _, interactions = stage_sources(workspace, Sources(train, con=con), config)
            trained = train_temporary_model(workspace, interactions, config.algorithm)
        held_out, holdout_format = _read_test_part(
            workspace, test, trained, visitor_options, read_options, con
        )
        evaluator = Evaluator(workspace, scoring, holdout_format)
        old_model = None if against is None else _attach_model(workspace, against, con, "cfsql_old")
        if old_model:  # raises if it was trained on the test part
            without_rules = replace(scoring, where=None, reranking={})
            old_evaluator = Evaluator(workspace, without_rules, holdout_format)
            old_evaluator.start_fold(1, held_out, old_model, may_overlap=True)
        evaluator.start_fold(1, held_out, trained, may_overlap=True)
        if not workspace.count_rows(evaluator.ground_truth["test_pairs"]):
            raise CfsqlError(
                "The test part has nothing to score: every row is excluded, or nets to zero."
            )
        if trained and model is not None:
            evaluator.score_model(trained)
        if old_model:
            evaluator.score_old_model(old_model)
        id_types = trained.manifest.id_types if trained else holdout_format.id_types
        for label, source in list_sources.items():
            rows = _read_lists(workspace, source, id_types, read_options, con)
            evaluator.score_external_lists(label, rows)
        if trained:
            evaluator.score_baselines()
        evaluation = summarize_evaluation(evaluator)
        log.info(evaluation.method)
        if report:
            catalog = trained.view("items") if trained else None
            write_report(Path(report), evaluator, evaluation, catalog)
    return evaluation


def _attach_model(
    workspace: Workspace, model: Model | str | Path, con: Connection | None, alias: str = ""
) -> Model:
    """Return `model` on the workspace's connection, so that `con` is not modified.

    A file is attached directly, unless it needs an `alias` or has format 1. Others are copied.
    """
    if isinstance(model, Model):
        copy = install_copy(model.manifest, model.con, workspace, alias or "cfsql_copy")
        return Model(workspace.con, copy.name)
    location = find_location(model, con)
    if not location.path:
        return _attach_model(workspace, open_model(model, con), con, alias)
    if not alias:
        attached = Model(workspace.con, attach_to_private_connection(workspace.con, location.path))
        if attached.manifest.format_version > 1:
            return attached
        workspace.con.execute(f"DETACH {quote_identifier(attached.name)}")
    with open_model(model) as opened:
        return _attach_model(workspace, opened, con, alias)


def _read_test_part(
    workspace: Workspace,
    source: Any,
    trained: Model | None,
    visitor_options: VisitorOptions,
    read_options: ReadOptions,
    con: Connection | None,
) -> tuple[TableName, HoldoutFormat]:
    """Read `source` as an update of `trained` would, and return the interactions to predict."""
    event_options, event_types = EventOptions(), {}
    if trained:
        manifest = trained.manifest
        batch = read_batch(workspace, manifest, source, read_options, con)
        id_types = batch.infer_id_types(manifest.id_types)
        staged = validate_batch(workspace, manifest, batch.stage(id_types))
        event_options = EventOptions.from_json(manifest.event_options)
        event_types = load_event_types(manifest)
    else:
        staged = stage_ratings(workspace, source, read_options, con)
    explicit = staged.feedback == "explicit"
    interactions, _ = create_interactions_view(
        workspace, "held_out", staged.events, event_options, event_types, explicit=explicit
    )
    held_out, visitor_rows = visitor_options.split_visits(workspace, interactions)
    has_sessions = visitor_options.split == "last"
    return held_out, HoldoutFormat(explicit, staged.id_types, visitor_rows, has_sessions)


def _read_lists(
    workspace: Workspace,
    source: Any,
    id_types: dict[str, str],
    read_options: ReadOptions,
    con: Connection | None,
) -> Relation:
    """Return the lists in `source`, with IDs of `id_types` and distinct ranks from 1."""
    name, option = "external_lists", format_option("lists")
    read_options = ReadOptions(encoding=read_options.encoding)  # the others describe the ratings
    stage_pairs(workspace, source, name, read_options, con, id_types=id_types)
    rows = workspace.con.table(name)
    types = dict(zip(map(str.lower, rows.columns), map(str, rows.types), strict=True))
    rank = next((quote_identifier(each) for each in ("rank", "column3") if each in types), None)
    if rank is None:
        raise CfsqlError(
            f"{option} has no column rank. Available columns: {', '.join(rows.columns)}.\n"
            "Add one that numbers each user's items from 1."
        )
    source_types = {entity_type: types[f"{entity_type}_id"] for entity_type in ENTITY_TYPES}
    tables = {"lists": add_trained_ids(name, source_types, id_types, raw_rank=rank)}
    path = "evaluation/baselines/external_lists.sql#invalid_rank"
    if invalid := workspace.fetch_rows(path, tables=tables):
        raise CfsqlError(
            f"{option} has the rank {invalid[0]['rank'][:40]!r}. Number each user's items from 1."
        )
    path = "evaluation/baselines/external_lists.sql#normalized"
    return workspace.build_relation(path, tables=tables)
