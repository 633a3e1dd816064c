"""Defines which test pairs are relevant, and creates the tables that the metrics read."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

import duckdb

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.popular import find_baseline_half_life
from cfsql.client.connection import lock_foreign_read
from cfsql.client.external_inputs import read_boosts
from cfsql.client.ids import list_id_texts
from cfsql.client.rules import Promotion, Reranking, build_where_error, validate_cap_by
from cfsql.db.arrow import register_table
from cfsql.db.connection import Connection
from cfsql.db.progress import log
from cfsql.db.templates import ENTITY_TYPES, Sql, TableName, add_column_aliases, format_literal
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.holdout.metrics import (
    find_relevance_threshold,
    render_histories,
    render_item_popularity,
    render_relevant_pairs,
    render_test_pairs,
)
from cfsql.manifest import Manifest
from cfsql.options import Option, Options
from cfsql.sources.ids import render_as_id, render_as_text

# This many test pairs, all of which are in the training part, are unlikely to be real repeats.
_MIN_SUSPICIOUS_REPEATS = 20
# `variety` samples users down to about this many ratings, which bounds the cost of its join.
_VARIETY_SAMPLE_RATINGS = 500_000

type Tables = dict[str, TableName]  # by their names in sql/evaluation


@dataclass(frozen=True)
class RelevanceOptions(Options):
    liked: Annotated[
        float | None,
        Option("The test rating from which an item is relevant. Default: the scale's top quarter."),
    ] = None
    seen: Annotated[
        Literal["exclude", "include", "only"],
        Option("Whether lists offer, and are scored on, items that the user has had before."),
    ] = "exclude"
    where: Annotated[
        str | None,
        Option("A SQL condition on the columns of --items, which every scored list obeys."),
    ] = None


@dataclass(frozen=True)
class ScoringOptions(RelevanceOptions):
    k: Annotated[int, Option("The length of the scored lists. 0 scores ratings only.", 0)] = 10
    reranking: dict[str, Any] = field(default_factory=dict)  # applies only to models' lists
    con: Connection | None = None  # the caller's, whose tables `where` may read

    @classmethod
    def pop_with_reranking(cls, options: dict[str, Any], con: Connection | None) -> Self:
        """Like `pop_from`, but also remove `boost`, `Reranking` and `Promotion`."""
        boosts = read_boosts(options.pop("boost", None), con)
        if options.get("promote") is not None:  # it may be a relation or a frame
            options["promote"] = list_id_texts(options["promote"], "item")
        reranking = Reranking.pop_from(options).specified_values
        reranking |= Promotion.pop_from(options).specified_values
        if boosts is not None:
            reranking["boost"] = boosts
        return replace(cls.pop_from(options), reranking=reranking, con=con)

    def resolve_threshold(self, workspace: Workspace, ratings: str) -> Self:
        """Return a copy whose `liked` defaults to the threshold of the table `ratings`."""
        if self.liked is not None:
            return self
        return replace(self, liked=find_relevance_threshold(workspace, ratings))


@dataclass(frozen=True)
class HoldoutFormat:
    """How to interpret the interactions of a test part."""

    is_explicit: bool
    id_types: dict[str, str]
    # If the test users are scored as visitors, a query of the only interactions that a model gets.
    visitor_rows: str | None = None
    has_sessions: bool = False  # `visitor_rows` are ordered sessions, and not baskets
    is_one_day: bool = False


def create_ground_truth(
    workspace: Workspace,
    held_out: TableName,
    holdout_format: HoldoutFormat,
    manifest: Manifest | None,
    scoring: ScoringOptions,
    may_overlap: bool,
) -> tuple[Tables, ScoringOptions]:
    """Return the tables that describe the interactions `held_out`, and `scoring` with `liked` set.

    The training part is the ratings of the model `manifest`, or unknown if that is None.
    `may_overlap` checks for test pairs that the model was trained on.
    """
    test_pairs = _create_test_pairs(workspace, held_out, holdout_format, manifest)
    tables = {"test_pairs": test_pairs}
    ratings: str = test_pairs
    if manifest:
        tables |= _create_item_tables(
            workspace, manifest, holdout_format, scoring.reranking.get("cap_by")
        )
        tables["eligible_items"] = _select_eligible_items(workspace, tables, manifest, scoring)
        histories = render_histories(manifest.object_names, test_pairs)
        tables["histories"] = workspace.create_table_as("histories", histories)
        if may_overlap:
            seen = "include" if holdout_format.visitor_rows else scoring.seen
            _delete_trained_pairs(workspace, tables, manifest, seen)
        if holdout_format.visitor_rows:
            tables |= _convert_to_visitors(workspace, tables, holdout_format, manifest)
        if manifest.statistics.is_explicit:
            ratings = manifest.object_names.get_internal_name("ratings")
    else:
        for name in ("trained_items", "histories", "item_vectors"):
            path = "evaluation/ground_truth/training_part.sql#empty"
            tables[name] = workspace.create_table(name, path, tables=tables)
    if holdout_format.is_explicit:
        scoring = scoring.resolve_threshold(workspace, ratings)
    seen = scoring.seen if manifest else "include"
    relevant_pairs = render_relevant_pairs(test_pairs, scoring.liked, tables["histories"], seen)
    tables["relevant_pairs"] = workspace.create_table_as("relevant_pairs", relevant_pairs)
    for name, path in (
        ("test_users", "evaluation/ground_truth/test_users.sql"),
        ("scored_users", "evaluation/ground_truth/scored_users.sql#users"),
    ):
        tables[name] = workspace.create_table(
            name, path, tables=tables, has_training=bool(manifest)
        )
    return tables, scoring


def add_trained_ids(
    table: str, id_types: dict[str, str], trained_types: dict[str, str], **aliases: str
) -> Sql:
    """Return a query of `table` with trained_user and trained_item: its IDs as `trained_types`.

    An ID that cannot be converted is NULL.
    """
    for entity_type in ENTITY_TYPES:
        column, id_type = f"{entity_type}_id", id_types[entity_type]
        if id_type != trained_types[entity_type]:
            column = render_as_id(render_as_text(column, id_type), trained_types[entity_type])
        aliases[f"trained_{entity_type}"] = column
    return add_column_aliases(table, **aliases)


def _create_test_pairs(
    workspace: Workspace,
    held_out: TableName,
    holdout_format: HoldoutFormat,
    manifest: Manifest | None,
) -> TableName:
    excluded_ids, trained_types = "[]", holdout_format.id_types
    if manifest:
        item_list = manifest.object_names.get_internal_name("item_list")
        excluded_ids = f"{item_list}({format_literal(manifest.excluded_items)})"
        trained_types = manifest.id_types
    tables = {
        "excluded": f"SELECT unnest({excluded_ids}) AS item_id",
        "resolved": render_test_pairs(held_out, explicit=holdout_format.is_explicit),
        "pairs": add_trained_ids("resolved", holdout_format.id_types, trained_types),
    }
    path = "evaluation/ground_truth/test_pairs.sql"
    return workspace.create_table("test_pairs", path, tables=tables)


def _create_item_tables(
    workspace: Workspace, manifest: Manifest, holdout_format: HoldoutFormat, cap_by: str | None
) -> Tables:
    names = manifest.object_names
    context = TrainingContext(workspace, names, manifest.statistics)
    half_life = find_baseline_half_life(context, for_next_day=holdout_format.is_one_day)
    catalog = f"FROM {names.get_public_name('items')}"
    if cap_by:
        validate_cap_by(cap_by, workspace.con.sql(catalog).columns)
    inputs = {"catalog_items": catalog, "item_popularity": render_item_popularity(names, half_life)}
    path = "evaluation/ground_truth/training_part.sql#items"
    items = workspace.create_table("trained_items", path, tables=inputs, cap_by=cap_by)
    path = "evaluation/ground_truth/training_part.sql#item_vectors"
    stride = 1 + manifest.statistics.rating_count // _VARIETY_SAMPLE_RATINGS
    vectors = workspace.create_table("item_vectors", path, object_names=names, stride=stride)
    return {"trained_items": items, "item_vectors": vectors}


def _select_eligible_items(
    workspace: Workspace, tables: Tables, manifest: Manifest, scoring: ScoringOptions
) -> TableName:
    """Return the table of the rows of `trained_items` that `scoring.where` admits."""
    if scoring.where is None:
        return tables["trained_items"]
    catalog = f"FROM {manifest.object_names.get_public_name('items')}"
    workspace.con.execute("SET arrow_lossless_conversion = true")
    items = workspace.con.sql(catalog).to_arrow_table()
    workspace.con.execute("RESET arrow_lossless_conversion")
    option = format_option("where", scoring.where)
    try:
        with lock_foreign_read():  # parallel folds share `scoring.con`
            matching = (scoring.con or workspace.con).from_arrow(items).filter(scoring.where)
            ids = matching.select("CAST(item_id AS VARCHAR) AS id").to_arrow_table()
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        raise build_where_error(scoring.where, error, items.column_names) from error
    if not len(ids):
        raise CfsqlError(
            f"{option} matches none of the model's {len(items):,} items, so every list would be"
            " empty.\nSpecify a condition that some of them meet."
        )
    with register_table(workspace.con, "cfsql_matching", ids):
        path = "evaluation/ground_truth/training_part.sql#eligible_items"
        return workspace.create_table("eligible_items", path, tables=tables)


def _delete_trained_pairs(
    workspace: Workspace, tables: Tables, manifest: Manifest, seen: str
) -> None:
    """Delete the test pairs that the model was trained on, or raise if they are the majority."""
    test_pairs, explicit = tables["test_pairs"], manifest.statistics.is_explicit
    path = "evaluation/ground_truth/overlap.sql"
    overlap = workspace.create_table("overlap", path, tables=tables, explicit=explicit)
    aggregates = "count(*), count(*) FILTER (trained_on), count(*) FILTER (NOT is_later)"
    (counts,) = workspace.con.table(overlap).aggregate(aggregates).fetchall()
    overlap_count, trained_count, not_later_count = counts
    pair_count, rating_count = workspace.count_rows(test_pairs), manifest.statistics.rating_count
    # Without times, only their number distinguishes repeats from copies of the training rows.
    min_count = {"exclude": 1, "include": _MIN_SUSPICIOUS_REPEATS}.get(seen, rating_count)
    if not explicit and not_later_count == pair_count >= min(min_count, rating_count):
        trained_count = pair_count
    if trained_count > pair_count / 2:
        raise CfsqlError(
            f"The model was trained on {trained_count:,} of the {pair_count:,} test pairs.\n"
            "Test on rows that it has not seen, or let cfsql compare split one source."
        )
    if trained_count:
        workspace.con.execute(
            f"DELETE FROM {test_pairs} WHERE (test_user, item_id) IN"
            f" (SELECT (test_user, item_id) FROM {overlap} WHERE trained_on)"
        )
        log.warning(
            f"Skipped {trained_count:,} of {pair_count:,} test pairs that are training rows."
        )
    if overlap_count > trained_count and seen == "exclude":
        log.warning(
            f"{overlap_count - trained_count:,} of {pair_count:,} test pairs repeat a pair of the"
            f" training part: {format_option('seen', 'include')} scores lists on those too."
        )


def _convert_to_visitors(
    workspace: Workspace, tables: Tables, holdout_format: HoldoutFormat, manifest: Manifest
) -> Tables:
    """Recreate `test_pairs` and `histories`, since a visitor's ID is unrelated to a user's."""
    query = f"SELECT * REPLACE (test_user AS user_id) FROM {tables['test_pairs']}"
    test_pairs = workspace.create_table_as("test_pairs", query)
    visitor_rows = f"({holdout_format.visitor_rows})"
    path, explicit = "evaluation/visitors/histories.sql", manifest.statistics.is_explicit
    inputs = {
        **tables,
        "visits": add_trained_ids(visitor_rows, holdout_format.id_types, manifest.id_types),
    }
    histories = workspace.create_table("histories", path, tables=inputs, explicit=explicit)
    return {"test_pairs": test_pairs, "histories": histories}
