"""Computes the result of `recommend_for` for many users from Python, in bounded memory.

Each user is served by the first of these that fills their list: the stored shortlist, one from the
batch scorer, and exact scoring in SQL. With `promote`, SQL merges two such lists.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow
import pyarrow.compute as pc

from cfsql.client.ids import format_id_list
from cfsql.client.rules import MAX_PAIRS_PER_QUERY, Rules
from cfsql.db.arrow import build_arrow_array, build_arrow_table, register_table
from cfsql.db.connection import Connection, Relation, RuntimeOptions, query_relation, read_limits
from cfsql.db.progress import track_progress
from cfsql.db.templates import prepend_ctes, render_sql
from cfsql.db.workspace import open_workspace
from cfsql.manifest import Manifest
from cfsql.models.catalog import install_copy
from cfsql.serving.queries import ServingQueries, get_recommend_from_name
from cfsql.serving.scorer import BatchScorer

_BYTES_PER_SCORE = 200  # in DuckDB's hash tables
_SCORES_PER_QUERY = 2_000_000  # so that the hash tables nearly fit the CPU cache
_USERS_PER_QUERY = 1 << 15
_EXTRA_DEPTH = 100  # candidates beyond n, for the rules that only SQL applies
_FILTER_COLUMNS = ("among", "excluding")
_IDS_AS_TEXT = (
    "* REPLACE (CAST(user_id AS VARCHAR) AS user_id, CAST(item_id AS VARCHAR) AS item_id)"
)
_ITEMS_AS_TEXT = "CAST(COLUMNS('item_id') AS VARCHAR), rank, similarity"


def recommend_many(con: Connection, manifest: Manifest, users: Relation, rules: Rules) -> Relation:
    """Return the lists of `users`, which is a table as `recommend_for` takes it."""
    object_names = manifest.object_names
    columns = set(map(str.lower, users.columns))
    filter_columns = [name for name in _FILTER_COLUMNS if name in columns]
    if manifest.format_version == 1:
        return _recommend_from_migrated_copy(con, manifest, users, rules)
    tables = {"cfsql_user_table": render_sql("serving/requests/user_table.sql", object_names)}
    requests = query_relation(
        users,
        "cfsql_input_users",
        render_sql("client/batch_requests.sql#users", object_names, tables=tables),
    )
    pending = requests.select(
        ", ".join(["user_id", "user_idx", "recent", "pinned", *filter_columns])
    ).to_arrow_table()
    batch = _Batch(con, manifest, rules, columns, pending)
    # Re-ranking reads a promoted item's rank among all items, so it needs all their scores.
    is_separable = rules.has_promotion and not rules.has_reranking
    lists = con.from_arrow(batch.serve_with_promotion() if is_separable else batch.serve())
    return query_relation(
        lists, "cfsql_lists", render_sql("client/batch_lists.sql#user_lists", object_names)
    )


def query_item_batches(
    con: Connection,
    manifest: Manifest,
    items: Relation,
    rule_columns: list[str],
    query: str,
    batch_size: int,
) -> Relation:
    """Run a call of similar_items_for('cfsql_input') on `batch_size` items at a time."""
    object_names = manifest.object_names
    tables = {
        "cfsql_item_columns": f"SELECT {', '.join(['item_id', *rule_columns])} FROM cfsql_input"
    }
    requests_query = render_sql("client/batch_requests.sql#items", object_names, tables=tables)
    item_requests = query_relation(items, "cfsql_input", requests_query)
    requests, results = (
        item_requests.select(", ".join(["item_id", *rule_columns])).to_arrow_table(),
        [],
    )
    for start in track_progress(range(0, max(len(requests), 1), batch_size), "Comparing items"):
        rows = query_relation(
            con.from_arrow(requests.slice(start, batch_size)), "cfsql_input", query
        )
        results.append(rows.select(_ITEMS_AS_TEXT).to_arrow_table())
    lists = con.from_arrow(pyarrow.concat_tables(results))
    return query_relation(
        lists, "cfsql_lists", render_sql("client/batch_lists.sql#similar_item_lists", object_names)
    )


def _recommend_from_migrated_copy(
    con: Connection, manifest: Manifest, users: Relation, rules: Rules
) -> Relation:
    """Serve a model of format 1, which has no macro that takes the scorer's candidates."""
    ((threads, memory),) = con.sql(
        "SELECT current_setting('threads'), current_setting('memory_limit')"
    ).fetchall()
    users = users.select("* REPLACE (CAST(user_id AS VARCHAR) AS user_id)")
    with open_workspace(RuntimeOptions(threads, memory)) as workspace:
        copy, copy_con = install_copy(manifest, con, workspace), workspace.con
        lists = recommend_many(copy_con, copy, copy_con.from_arrow(users.to_arrow_table()), rules)
        rows = con.from_arrow(lists.select(_IDS_AS_TEXT).to_arrow_table())
    casts = (
        f"CAST({entity_type}_id AS {name}) AS {entity_type}_id"
        for entity_type, name in manifest.id_types.items()
    )
    return rows.select(f"* REPLACE ({', '.join(casts)})")


@dataclass
class _Batch:
    con: Connection
    manifest: Manifest
    rules: Rules
    columns: set[str]  # of the caller's table
    pending: pyarrow.Table  # the rows of sql/client/batch_requests.sql#users that have no list yet
    lists: list[pyarrow.Table] = field(default_factory=list, init=False)

    @cached_property
    def queries(self) -> ServingQueries:
        return ServingQueries(self.con, self.manifest)

    @property
    def has_scorer(self) -> bool:
        score = self.queries.scores.score
        return not (score and score.is_normalized_per_request)

    @property
    def has_no_rules(self) -> bool:
        """Whether neither the call nor a user has a rule."""
        return self.rules.is_empty and self.columns.isdisjoint((*_FILTER_COLUMNS, "pinned"))

    def serve(self) -> pyarrow.Table:
        """Return the lists of the pending users, with text IDs."""
        rules = self.rules
        if not rules.has_promotion:
            if self.manifest.shortlist_size >= rules.n and rules.seen == "exclude":
                self.serve_from_shortlists()
            if len(self.pending) and rules.seen != "only" and self.has_scorer:
                needs_more = rules.has_reranking or not self.columns.isdisjoint(_FILTER_COLUMNS)
                self.serve_from_scorer(rules.n + (_EXTRA_DEPTH if needs_more else 0))
        if len(self.pending) or not self.lists:  # even an empty result needs its columns
            self.serve_from_sql_scores()
        return pyarrow.concat_tables(self.lists)

    def serve_with_promotion(self) -> pyarrow.Table:
        """Merge two lists for each user: one without `promote`, and one of only its items."""
        sql = self.queries.sql.with_parameters(promote_fraction=self.rules.promote_fraction)
        item_lists = dict(self.rules.item_lists)
        promote = item_lists.pop("promote")
        rules = replace(self.rules, item_lists=item_lists, promote_fraction=None)
        listable_items = sql.get_model_name("listable_items")
        promotion = sql.render(
            "client/batch_requests.sql#promotion",
            n=rules.n,
            promoted=replace(rules, item_lists={"among": promote}).format_call(listable_items),
            eligible=rules.format_call(listable_items),
        )
        ((size, quota, item_ids),) = self.con.sql(promotion).fetchall()
        lists = replace(self, rules=rules).serve()
        if not (quota and item_ids):
            return lists
        item_lists = item_lists | {"among": format_id_list(item_ids, "item")}
        rules = replace(rules, n=min(quota, len(item_ids)), item_lists=item_lists)
        promoted_lists = replace(self, rules=rules).serve()
        entries = pyarrow.concat_tables(
            rows.append_column("rank_offset", build_arrow_array(np.full(len(rows), offset)))
            for rows, offset in ((lists, 0), (promoted_lists, size))
        )
        heaps = sql.render("serving/lists/heaps.sql#with_promotion", promote=True)
        query = sql.render("client/batch_lists.sql#with_promotion", size=size, heaps=heaps)
        for users in self._iterate_chunks(
            self._compute_max_user_count(size + quota), "Promoting items"
        ):
            rows = self.con.from_arrow(
                entries.filter(pc.is_in(entries["user_id"], users["user_id"]))
            )
            merged = query_relation(rows, "cfsql_input", query)
            self.lists.append(merged.select(_IDS_AS_TEXT).to_arrow_table())
        return pyarrow.concat_tables(self.lists)

    def serve_from_shortlists(self) -> None:
        size = self._compute_max_user_count(self.manifest.shortlist_size)
        stored = render_sql("client/batch_lists.sql#stored_shortlists", self.manifest.object_names)
        self.pending = pyarrow.concat_tables(
            self._serve_from_candidates(users, stored)
            for users in self._iterate_chunks(size, "Reading shortlists")
        )

    def serve_from_scorer(self, depth: int) -> None:
        """Serve from the top `depth` items. Re-ranking may need more, so for it `depth` grows."""
        eligible = self.con.sql(
            self.rules.format_call(self.manifest.object_names.get_internal_name("listable_items"))
        )
        indexes = eligible.select("item_idx").fetchnumpy()["item_idx"]
        scorer = BatchScorer(self.con, self.manifest, indexes)
        self._serve_at_depth(scorer, depth)
        while (
            self.rules.has_reranking and len(self.pending) and (depth := 4 * depth) < len(indexes)
        ):
            self._serve_at_depth(scorer, depth)

    def _serve_at_depth(self, scorer: BatchScorer, depth: int) -> None:
        summary, unserved = self.manifest.statistics, []
        size = self._compute_max_user_count(depth + summary.rating_count // summary.user_count)
        for users in self._iterate_chunks(size, "Scoring users"):
            requests = self._query_users(
                users, self.queries.sql.render("client/batch_requests.sql#scorer_input")
            )
            best = scorer.select_top_items(requests, depth, hide_seen=self.rules.seen == "exclude")
            with register_table(self.con, "cfsql_supplied", best):
                unserved.append(self._serve_from_candidates(users, "cfsql_supplied"))
        self.pending = pyarrow.concat_tables(unserved)

    def serve_from_sql_scores(self) -> None:
        items = self.manifest.statistics.item_count
        # Each query reads every item, so it needs enough users to amortize that.
        size = max(_SCORES_PER_QUERY // items, min(items // 8, 1000))
        call = self.rules.format_call(
            self.manifest.object_names.get_public_name("recommend_for"), "'cfsql_input'"
        )
        for users in self._iterate_chunks(
            min(size, self._compute_max_user_count(items)), "Scoring users"
        ):
            self.lists.append(self._fetch_lists(users, call))

    def _serve_from_candidates(self, users: pyarrow.Table, candidates: str) -> pyarrow.Table:
        """Append the lists that the query or table `candidates` fills. Return the other users."""
        if self.has_no_rules:
            call = self.queries.sql.render("client/batch_lists.sql#prefixes", size=self.rules.n)
        else:
            macro = get_recommend_from_name(self.manifest.object_names)
            call = self.rules.format_call(macro, "'cfsql_input'", "'cfsql_supplied'")
        rows = self._fetch_lists(users, prepend_ctes({"cfsql_supplied": candidates}, call))
        served = rows["user_id"].filter(pc.equal(rows["rank"], self.rules.n))
        self.lists.append(rows.filter(pc.is_in(rows["user_id"], served)))
        return users.filter(pc.invert(pc.is_in(users["user_id"], served)))

    def _fetch_lists(self, users: pyarrow.Table, call: str) -> pyarrow.Table:
        return self._query_users(users, call).select(_IDS_AS_TEXT).to_arrow_table()

    def _query_users(self, users: pyarrow.Table, query: str) -> Relation:
        """Run `query` on `users`, which are in ID order and so are numbered as in recommend_for."""
        numbers = build_arrow_table(request=np.arange(1, len(users) + 1))["request"]
        rows = self.con.from_arrow(users.append_column("request", numbers))
        return query_relation(rows, "cfsql_input", query)

    def _compute_max_user_count(self, rows_per_user: int) -> int:
        """Return the number of users that one query can serve within the memory limit."""
        pair_count = self.rules.diversity_pair_count
        _, memory_bytes = read_limits(self.con)
        user_count = min(
            memory_bytes // (_BYTES_PER_SCORE * (rows_per_user + pair_count)),
            MAX_PAIRS_PER_QUERY // max(pair_count, 1),
            _USERS_PER_QUERY,
        )
        return max(user_count, 1)

    def _iterate_chunks(self, size: int, label: str) -> Iterator[pyarrow.Table]:
        """Yield the pending users, `size` at a time. There is at least one chunk, even if empty."""
        for start in track_progress(range(0, max(len(self.pending), 1), size), label):
            yield self.pending.slice(start, size)
