"""The options that split interactions into a training part and a test part."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal

from cfsql.db.templates import TableName, add_column_aliases
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.holdout import Holdout, Splitter, SplitType, choose_holdout
from cfsql.holdout.outliers import find_period
from cfsql.options import Option, Options

EvaluationSplitType = Literal["time", "random", "last", "basket", "nightly"]
_MAX_BASKETS = 2000  # each one costs a query
_DEFAULT_NIGHT_COUNT = 7  # each day of the week once
# The last day counts as complete if it ends so late that it would lack at most this fraction.
_MAX_MISSING_DAY_FRACTION = 0.05
_UTC_MIDNIGHT = "2000-01-01 00:00:00"
_SPLIT_TYPES_BY_OPTION = {
    "test_from": ("time", "nightly"),
    "folds": ("random", "nightly"),
    "test_share": ("time", "random", "basket"),
}


@dataclass(frozen=True)
class Split:
    """A table of interactions whose column `fold` is the fold that holds the row out.

    A nightly split has unweighted events instead, and a fold for each scored day.
    """

    table: TableName
    split_type: EvaluationSplitType
    folds: range
    description: str
    day_starts: tuple[str, ...] = ()  # of a nightly split's folds

    @property
    def is_nightly(self) -> bool:
        return self.split_type == "nightly"

    def select_visitor_rows(self) -> str | None:
        """Return a query of the held-out baskets without their hidden items, if there are any."""
        return f"FROM {self.table} WHERE fold = -1" if self.split_type == "basket" else None


def create_fold_view(
    workspace: Workspace, name: str, parts: TableName, fold: int, *, held_out: bool
) -> TableName:
    """Create a view of the rows of `parts` that `fold` holds out, or else that it trains on."""
    path, tables = "evaluation/fold.sql#interactions", {"parts": parts}
    return workspace.create_view(name, path, tables=tables, fold=fold, held_out=held_out)


@dataclass(frozen=True)
class SplitOptions(Options):
    """How `compare` and `tune` split their source."""

    title: ClassVar[str] = "Splitting"

    split: Annotated[
        EvaluationSplitType | None,
        Option(
            "What to hold out. Default: time with timestamps, last with only steps, else random."
            " nightly, in compare, scores each day and then updates the models with it."
        ),
    ] = None
    test_from: Annotated[
        str | None, Option("Hold out everything from this date or time on, such as 2025-11-01.")
    ] = None
    test_share: Annotated[
        float | None, Option("The fraction to hold out. Default: 0.2, and 0.1 in tune.", 0.001, 0.9)
    ] = None
    folds: Annotated[
        int | None,
        Option("Cross-validate on this many random folds, or replay this many nights.", 1, 100),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        names = [name for name in _SPLIT_TYPES_BY_OPTION if getattr(self, name) is not None]
        if len(names) > 1 and self.split != "nightly":
            flags = " and ".join(map(format_option, names))
            raise CfsqlError(f"{flags} each define what to hold out. Specify only one.")
        for name in names:
            if self.split not in (None, *(split_types := _SPLIT_TYPES_BY_OPTION[name])):
                compatible = " or ".join(format_option("split", each) for each in split_types)
                raise CfsqlError(f"{format_option(name)} requires {compatible}, not {self.split}.")
        if self.folds == 1 and self.split != "nightly":
            raise CfsqlError(
                f"{format_option('folds', 1)} leaves no rows to train on. Specify 2 or more."
            )
        self._parse_cutoff()

    def create_split(
        self,
        workspace: Workspace,
        interactions: TableName,
        name: str,
        default_fraction: float = 0.2,
    ) -> Split:
        """Create the table `name` from `interactions`. Raises if any part would be empty."""
        assert self.split != "nightly"
        splitter = Splitter(workspace, interactions, time_column="last_at", step_column="step")
        fold_count = self.folds or 1
        fraction = 1 / self.folds if self.folds else self.test_share or default_fraction
        split_type: EvaluationSplitType
        if self.split == "basket":
            split_type = "basket"
            rows = splitter.split_baskets(fraction, _MAX_BASKETS, "events > 0")
            method = "as one item from each of some users' last baskets"
        else:
            holdout = choose_holdout(
                splitter,
                self._get_split_type(splitter, self.split),
                fraction=fraction,
                cutoff=self._parse_cutoff(),
                fold_count=fold_count,
            )
            split_type, rows = holdout.split_type, holdout.rows
            method = _describe_holdout(holdout, fold_count)
        table = workspace.create_table_as(name, rows)
        sizes = dict(workspace.con.table(table).aggregate("fold, count(*)").fetchall())
        folds, row_count = range(1, fold_count + 1), sum(sizes.values())
        if split_type == "basket" and not sizes.get(1):
            raise _build_no_baskets_error()
        if split_type == "last" and not sizes.get(1):
            raise CfsqlError(
                f"{format_option('split', 'last')} finds no user with rows of two times or steps:"
                " each user's rows have the same time, and form one basket.\n"
                f"Specify the column that orders them with {format_option('order_col')}, or use"
                f" {format_option('split', 'basket')}."
            )
        if not all(0 < sizes.get(fold, 0) < row_count - sizes.get(-1, 0) for fold in folds):
            raise CfsqlError(
                f"Holding out {method} leaves a part of the {row_count:,} rows empty.\n"
                f"Use more rows, or another {format_option('split')},"
                f" {format_option('test_from')} or {format_option('folds')}."
            )
        description = f"{sum(sizes[fold] for fold in folds):,} of {row_count:,} rows {method}"
        return Split(table, split_type, folds, description)

    def create_nightly_split(self, workspace: Workspace, events: TableName) -> Split:
        """Create a table of `events` with a fold for each day to score."""
        if Splitter(workspace, events, time_column="timestamp").order != "time":
            raise _build_no_order_error("nightly", ["time_col"])
        tables, cutoff = {"events": events}, self._parse_cutoff()
        pairs = add_column_aliases(events, first_at="timestamp", last_at="timestamp")
        data_from, data_through = find_period(workspace, pairs)
        days = workspace.fetch_rows(
            "evaluation/nightly.sql#days",
            tables=tables,
            origin=cutoff or _UTC_MIDNIGHT,
            data_from=data_from,
            data_through=data_through,
            max_missing_fraction=_MAX_MISSING_DAY_FRACTION,
        )
        starts = self._select_days([str(day["day_start"]) for day in days if day["is_complete"]])
        table = workspace.create_table(
            "test_split",
            "evaluation/nightly.sql#split",
            tables=tables,
            origin=starts[0],
            days=starts,
        )
        sizes = dict(workspace.con.table(table).aggregate("fold, count(*)").fetchall())
        folds = range(1, len(starts) + 1)
        description = (
            f"{sum(sizes[fold] for fold in folds):,} of {sum(sizes.values()):,} rows night by"
            f" night, on {_describe_days(starts)}: each day is scored before an update adds it"
        )
        if later_count := sizes.get(-1):
            reason = "" if cutoff and self.folds else ", of an incomplete day or outlying times,"
            description += f". The {later_count:,} later row(s){reason} are not used"
        return Split(table, "nightly", folds, description, tuple(starts))

    def _select_days(self, complete_days: list[str]) -> list[str]:
        """Return the starts of the days to score. At least the first day remains for training."""
        cutoff, nightly = self._parse_cutoff(), format_option("split", "nightly")
        if len(complete_days) < 2:
            raise CfsqlError(
                f"{nightly} needs two complete days with events, and the source has"
                f" {len(complete_days)}.\nUse a longer log, or {format_option('split', 'time')}."
            )
        days = complete_days[1:]
        available = f"{nightly} can score {_describe_days(days)}"
        if cutoff:
            days = [day for day in days if day >= cutoff]
            if not days or cutoff <= complete_days[0]:
                raise CfsqlError(
                    f"{format_option('test_from', self.test_from)} leaves no day to"
                    f" {'train on' if days else 'score'}: {available}.\nSpecify one of those."
                )
        if self.folds and self.folds > len(days):
            raise CfsqlError(
                f"{format_option('folds', self.folds)} is more nights than the source has:"
                f" {nightly} can score {_describe_days(days)}.\nSpecify at most {len(days)}."
            )
        return days[: self.folds] if cutoff else days[-(self.folds or _DEFAULT_NIGHT_COUNT) :]

    def _get_split_type(self, splitter: Splitter, split: SplitType | None) -> SplitType | None:
        """Return the type that the options request, or None for the default of `choose_holdout`."""
        if self.folds or split == "random":
            return "random"
        order = splitter.order
        if (split and not order) or (self.test_from and order != "time"):
            column_options = ["time_col"] if self.test_from else ["time_col", "order_col"]
            raise _build_no_order_error(split or "time", column_options)
        if self.test_from or (self.test_share and order):
            return split or "time"
        return split

    def _parse_cutoff(self) -> str | None:
        """Return `test_from` as a UTC timestamp without a zone."""
        if self.test_from is None:
            return None
        try:
            time = datetime.fromisoformat(self.test_from)
        except ValueError as error:
            raise CfsqlError(
                f"{format_option('test_from')} takes a date or time such as 2025-11-01, not"
                f" {self.test_from!r}."
            ) from error
        return str(time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time)


@dataclass(frozen=True)
class VisitorOptions(Options):
    """How `evaluate` splits its test part, to score the users as anonymous visitors."""

    split: Annotated[
        Literal["last", "basket"] | None,
        Option("Hide each test user's last click, or one item of their basket, and give the rest."),
    ] = None

    def __post_init__(self) -> None:
        if str(self.split) == "nightly":
            raise build_nightly_error("evaluate")
        super().__post_init__()

    def split_visits(
        self, workspace: Workspace, interactions: TableName
    ) -> tuple[TableName, str | None]:
        """Return the `interactions` to predict, and a query of those that a model gets as input."""
        if self.split is None:
            return interactions, None
        splitter = Splitter(workspace, interactions, time_column="last_at", step_column="step")
        if self.split == "basket":
            rows, input_fold = splitter.split_baskets(1, None, "events > 0"), -1
        else:
            rows, input_fold = splitter.split_last_steps("events > 0"), 0
        table = workspace.create_table_as("visitor_split", rows)
        hidden = create_fold_view(workspace, "hidden_interactions", table, 1, held_out=True)
        if workspace.count_rows(hidden):
            return hidden, f"FROM {table} WHERE fold = {input_fold}"
        if self.split == "basket":
            raise _build_no_baskets_error()
        raise CfsqlError(
            f"{format_option('split', 'last')} finds no test user with two times or steps.\n"
            f"Specify their column with {format_option('time_col')} or"
            f" {format_option('order_col')}, or omit {format_option('split')}."
        )


def _describe_holdout(holdout: Holdout, fold_count: int) -> str:
    if holdout.split_type == "last":
        return "as each user's latest"
    if holdout.split_type == "random":
        return f"at random, in {fold_count} folds" if fold_count > 1 else "at random"
    description = f"by {holdout.splitter.order}, from {holdout.cutoff}".removesuffix(" 00:00:00")
    if count := len(holdout.dominant_users):
        users = "the most active user" if count == 1 else f"the {count} most active users"
        return f"{description} (a cutoff that does not count {users})"
    return description


def _describe_days(starts: list[str]) -> str:
    first, last = (starts[index].removesuffix(" 00:00:00") for index in (0, -1))
    if len(starts) == 1:
        return f"the day of {first} (UTC)"
    return f"{len(starts):,} days from {first} to {last} (UTC)"


def build_nightly_error(command: str) -> CfsqlError:
    return CfsqlError(
        f"{command} does not support {format_option('split', 'nightly')}.\n"
        f"Replay the log with compare, or choose another {format_option('split')}."
    )


def _build_no_order_error(split_type: str, column_options: list[str]) -> CfsqlError:
    return CfsqlError(
        f"{format_option('split', split_type)} needs timestamps that differ, and the source has"
        f" none.\nSpecify their column with {' or '.join(map(format_option, column_options))}, or"
        f" use {format_option('split', 'random')}."
    )


def _build_no_baskets_error() -> CfsqlError:
    return CfsqlError(
        f"{format_option('split', 'basket')} finds no user whose last basket has two items.\n"
        "A basket is a user's rows of one time or step: specify the baskets' column with"
        f" {format_option('user_col')}."
    )
