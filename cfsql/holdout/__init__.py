"""Splits a table into a training part and a holdout, such that no single user decides the split.

The hyperparameter searches, the blend, the guard and evaluation all use this one policy.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from cfsql.db.templates import Sql, TableName, add_column_aliases, format_literal, render_sql
from cfsql.db.workspace import Workspace
from cfsql.holdout.outliers import MAX_OUTLIER_USERS, MIN_DOMINANT_FRACTION, count_dominant_users

SplitType = Literal["time", "last", "random"]
# A random split can hold out more, since it does not take the most recent rows from training.
_DEFAULT_TIME_FRACTION, _DEFAULT_RANDOM_FRACTION = 0.1, 0.15
# In a log with fewer users, it is plausible that only one user's rows differ in time.
_MIN_USERS_TO_IGNORE_TIMES = 20


@dataclass(frozen=True)
class Splitter:
    """Renders the splits of a table or view, whose users and items may be IDs or indexes.

    Each split is a query of the table's rows, in no order, with one more column: `fold`, the fold
    that holds the row out, or 0. `row_filter` is a condition on the rows that a split may select.
    """

    workspace: Workspace
    table: str
    user_column: str = "user_id"
    item_column: str = "item_id"
    time_column: str = "NULL::TIMESTAMP"
    step_column: str = "NULL::BIGINT"

    @cached_property
    def order(self) -> Literal["time", "step"] | None:
        """What orders the rows: the time if it varies, else the step if it varies."""
        columns = (self.time_column, self.step_column)
        conditions = ", ".join(f"min({column}) < max({column})" for column in columns)
        rows = self.workspace.con.table(self.table)
        ((time_varies, step_varies),) = rows.aggregate(conditions).fetchall()
        return "time" if time_varies else "step" if step_varies else None

    def find_cutoff(self, fraction: float, row_filter: str = "true") -> str | None:
        """Return the time or step at which the last `fraction` of the rows starts, if any."""
        return self.workspace.fetch_row(
            "holdout/split/time.sql#cutoff", tables=self._add_keys(row_filter), fraction=fraction
        )["cutoff"]

    def split_at_cutoff(self, cutoff: str | None) -> Sql:
        return render_sql("holdout/split/time.sql#split", tables=self._add_keys(), cutoff=cutoff)

    def split_randomly(self, fraction: float, fold_count: int = 1, row_filter: str = "true") -> Sql:
        return render_sql(
            "holdout/split/random.sql",
            tables=self._add_keys(row_filter, needs_order=False),
            fraction=fraction,
            fold_count=fold_count,
            seed=self.workspace.seed,
        )

    def split_last_steps(self, row_filter: str = "true", step_count: int = 1) -> Sql:
        tables = self._add_keys(row_filter)
        return render_sql("holdout/split/last.sql", tables=tables, step_count=step_count)

    def split_baskets(self, fraction: float, max_baskets: int | None, row_filter: str) -> Sql:
        """Put one item of each held-out basket in fold 1, and its other items in fold -1."""
        return render_sql(
            "holdout/split/basket.sql",
            tables=self._add_keys(row_filter),
            fraction=fraction,
            max_baskets=max_baskets,
            seed=self.workspace.seed,
        )

    def _add_keys(self, row_filter: str = "true", *, needs_order: bool = True) -> dict[str, Sql]:
        """Return the input of sql/holdout/split. `needs_order=False` saves a scan of the table."""
        rows = add_column_aliases(
            self.table,
            user_key=self.user_column,
            item_key=self.item_column,
            eligible=row_filter,
            order_key=self.step_column
            if needs_order and self.order == "step"
            else self.time_column,
            tie_break=self.step_column,
        )
        return {"split_rows": rows}


@dataclass(frozen=True)
class Holdout:
    """A split of the splitter's table. `rows` is that table with the column `fold`."""

    splitter: Splitter
    split_type: SplitType
    rows: Sql
    cutoff: str | None = None  # the time or step from which a `time` split holds rows out
    dominant_users: tuple[int, ...] = ()  # hashes of the users whom `cutoff` does not count

    def create_table(self, name: str) -> TableName:
        """Store `rows` for validation. Dominant users' held-out rows get fold -1: neither part."""
        workspace, dominant_users = self.splitter.workspace, self.dominant_users
        table = workspace.create_table_as(name, self.rows)
        if self.split_type != "time":
            dominant_users = _find_dominant_users(_measure_parts(self.splitter, table))
        if dominant_users:
            is_dominant = _render_user_filter(self.splitter, dominant_users)
            workspace.con.execute(f"UPDATE {table} SET fold = -1 WHERE fold > 0 AND {is_dominant}")
        return table


def choose_holdout(
    splitter: Splitter,
    split_type: SplitType | None = None,
    *,
    fraction: float | None = None,
    cutoff: str | None = None,
    fold_count: int = 1,
    step_count: int = 1,
    user_filter: str = "true",
) -> Holdout:
    """Split by `split_type` or, by default, by time, else by step, else at random.

    `time` holds out every row from `cutoff` on, by default the latest `fraction`. `last` holds out
    each user's last `step_count` steps, and `random` makes `fold_count` folds of `fraction` of the
    pairs. These two take rows only of the users who match the condition `user_filter`.
    """
    if split_type == "time" or (split_type is None and splitter.order == "time"):
        if cutoff:
            return Holdout(splitter, "time", splitter.split_at_cutoff(cutoff), cutoff)
        holdout, has_order = _split_by_time(splitter, fraction or _DEFAULT_TIME_FRACTION)
        if split_type or has_order:
            return holdout
        splitter = replace(splitter, time_column=Splitter.time_column)
    # Steps are not comparable between users, so their default is not one cutoff for all users.
    if split_type == "last" or (split_type is None and splitter.order):
        rows = splitter.split_last_steps(f"events > 0 AND {user_filter}", step_count)
        return Holdout(splitter, "last", rows)
    rows = splitter.split_randomly(fraction or _DEFAULT_RANDOM_FRACTION, fold_count, user_filter)
    return Holdout(splitter, "random", rows)


@dataclass(frozen=True)
class _PartActivity:
    """A row of sql/holdout/split/activity.sql."""

    is_holdout: bool
    user_count: int
    row_count: int
    top_users: list[dict[str, int]]


def _split_by_time(splitter: Splitter, fraction: float) -> tuple[Holdout, bool]:
    """Hold out the latest `fraction` of the rows, not counting those of dominant users.

    The flag is False if only a few users' rows differ in time from all the others.
    """

    def split_without(users: tuple[int, ...]) -> Holdout:
        cutoff = splitter.find_cutoff(fraction, f"NOT {_render_user_filter(splitter, users)}")
        return Holdout(splitter, "time", splitter.split_at_cutoff(cutoff), cutoff, users)

    unfiltered = split_without(())
    parts = _measure_parts(splitter, f"({unfiltered.rows})")
    user_count = max((part.user_count for part in parts), default=1)
    # A user who fills a part leaves no one to be compared with, so split again without them.
    min_fraction = max(MIN_DOMINANT_FRACTION, 2 / user_count)
    candidates = {
        user["user_hash"]
        for part in parts
        for user in part.top_users
        if user["row_count"] > min_fraction * part.row_count
    }
    if not candidates:
        return unfiltered, True
    trial = split_without(tuple(candidates))
    if trial.cutoff is None:
        return unfiltered, user_count < _MIN_USERS_TO_IGNORE_TIMES
    dominant_users = _find_dominant_users(_measure_parts(splitter, f"({trial.rows})"))
    dominant_users = tuple(user for user in dominant_users if user in candidates)
    return split_without(dominant_users) if dominant_users else unfiltered, True


def _measure_parts(splitter: Splitter, rows: str) -> list[_PartActivity]:
    tables = {"parts": add_column_aliases(rows, user_key=splitter.user_column)}
    parts = splitter.workspace.fetch_rows(
        "holdout/split/activity.sql", tables=tables, limit=2 * MAX_OUTLIER_USERS
    )
    return [_PartActivity(**part) for part in parts]


def _find_dominant_users(parts: list[_PartActivity]) -> tuple[int, ...]:
    """Return the hashes of the users who dominate any of `parts`."""
    user_hashes: set[int] = set()
    for part in parts:
        row_counts = [user["row_count"] for user in part.top_users]
        dominant_count = count_dominant_users(row_counts, part.row_count)
        user_hashes.update(user["user_hash"] for user in part.top_users[:dominant_count])
    return tuple(sorted(user_hashes))


def _render_user_filter(splitter: Splitter, user_hashes: tuple[int, ...]) -> str:
    hashes = f"CAST({format_literal(user_hashes)} AS UBIGINT[])"
    return f"list_contains({hashes}, hash({splitter.user_column}))"
