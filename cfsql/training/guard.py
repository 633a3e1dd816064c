"""The checks of `guard=True`: a model's data against the old model's, then its holdout nDCG."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cfsql.algorithms.base import Algorithm, TrainingContext
from cfsql.algorithms.popular import find_baseline_half_life
from cfsql.client.model import Model
from cfsql.db.progress import log
from cfsql.db.templates import SqlRenderer, TableName, add_column_aliases, render_sql
from cfsql.db.workspace import Workspace
from cfsql.errors import GuardError, format_option
from cfsql.holdout import Splitter, choose_holdout
from cfsql.holdout.metrics import (
    find_relevance_threshold,
    render_baseline_lists,
    render_histories,
    render_item_popularity,
    render_relevant_pairs,
    render_test_pairs,
)
from cfsql.holdout.outliers import (
    MAX_OUTLIER_USERS,
    compute_max_time_outliers,
    count_dominant_users,
)
from cfsql.manifest import Manifest
from cfsql.models.location import Location
from cfsql.training.fitting import train_temporary_model
from cfsql.training.interactions import InteractionMetadata
from cfsql.training.revision import Revision, load_model

_MIN_SIZE_RATIO = 0.8  # a rolling window varies by less from one day to the next
# In a shorter overlap, the ids that straddle the new window's start may be the majority.
_MIN_OVERLAP_FRACTION = 0.1
_MIN_STABLE_RECURRENCE = 0.5  # below it, ids turn over, as those of sessions and articles do
# Of the recurrence: stable ids match several times more often than this, even after a long gap.
_MIN_MATCH_RATIO = 0.2
_MIN_ADDED_ID_COUNT = 50  # fewer new items, or fewer users of them, may be a product launch
# At most 37% of users match at random. That reaches both of these limits in under 1% of batches.
_MIN_COPY_COUNT, _MIN_COPY_FRACTION = 20, 0.6

_MIN_USER_COUNT = 30  # with fewer, the standard error of their mean is itself unreliable
_MAX_USER_COUNT = 3000  # enough for a standard error of a few percent
_LIST_SIZE = 10
_BASELINES = {"recent-popular": "recent best-sellers", "popular": "all-time best-sellers"}
_RETEST_RATIO = 0.9  # of the old model's score; above it, no check against that model could fail
_MAX_LOSS = 0.15  # relative, and more than two standard errors: valid models vary by less
_MAX_LOSS_BETWEEN_PERIODS = 0.5  # a harder period alone can exceed _MAX_LOSS
_OLD_MODEL = "the old model's"


def validate_model(
    workspace: Workspace, location: Location, manifest: Manifest, interactions: InteractionMetadata
) -> float | None:
    """Raise GuardError unless `manifest` may be published. Return its nDCG@10, if measurable."""
    options = workspace.runtime_options
    with load_model(location, options) if location.read_manifest() else nullcontext() as old:
        if old and (problem := DataComparison.create(workspace, manifest, old).find_problem()):
            raise _build_error(problem)
        if holdout := _Holdout.create(workspace, interactions):
            return _validate_quality(holdout, manifest.restore_algorithm(), old)
        if old and (old.manifest.guard_score is not None or _create_old_holdout(old)):
            raise _build_error(
                f"fewer than {_MIN_USER_COUNT} known users have a relevant held-out event, so its"
                " nDCG@10 cannot be measured, whereas the old model's could"
            )
    log.warning(
        f"{format_option('guard', True)} finds too few held-out events to score the lists: it"
        f" needs {_MIN_USER_COUNT} known users with a relevant one."
    )
    return None


def _build_error(reason: str) -> GuardError:
    return GuardError(
        f"The guard stopped the new model: {reason}.\n"
        "Nothing was changed. Check the source or, if it is right, run once without"
        f" {format_option('guard', True)}."
    )


@dataclass(frozen=True)
class DataComparison:
    """Compares the size, period and ids of the new model, in `workspace`, with the `old` one's."""

    workspace: Workspace
    manifest: Manifest
    old: Revision
    tables: dict[str, TableName]  # old_users, old_items, new_users and new_items

    @classmethod
    def create(cls, workspace: Workspace, manifest: Manifest, old: Revision) -> Self:
        tables = {}
        for name in ("users", "items"):
            path = f"training/guard/entities.sql#{name}"
            new_rows = render_sql(path, manifest.object_names)
            tables[f"new_{name}"] = workspace.create_table_as(f"guard_new_{name}", new_rows)
            tables[f"old_{name}"] = _copy_rows(old, path, workspace, f"guard_old_{name}")
        return cls(workspace, manifest, old, tables)

    @property
    def _renderer(self) -> SqlRenderer:
        """Resolves `model.x` to the new model's tables."""
        return SqlRenderer(
            self.manifest.object_names,
            parameters={"old_through": self.old.manifest.statistics.data_through},
        )

    def find_problem(self) -> str | None:
        """Return the reason to reject the new model, or None if its data passes."""
        return (
            self._find_shrinkage()
            or self._find_staleness()
            or self._find_item_mismatch()
            or self._find_lost_ids("user", self._measure_retention("user", min_pair_count=1))
            or self._find_copied_users()
        )

    def _find_shrinkage(self) -> str | None:
        old_sizes = self._measure_sizes(self.tables["old_users"], self.old.manifest)
        new_sizes = self._measure_sizes(self.tables["new_users"], self.manifest)
        for name, (new_size, new_top) in new_sizes.items():
            old_size, old_top = old_sizes[name]
            # As many on both sides, so that a user near the threshold cannot make the difference.
            dominant_count = max(
                count_dominant_users(old_top, old_size), count_dominant_users(new_top, new_size)
            )
            old_rest = old_size - sum(old_top[:dominant_count])
            new_rest = new_size - sum(new_top[:dominant_count])
            if old_rest and new_rest <= _MIN_SIZE_RATIO * old_rest:
                if dominant_count and new_size > _MIN_SIZE_RATIO * old_size:
                    return (
                        f"apart from its most active users, the data has shrunk from {old_rest:,}"
                        f" {name} to {new_rest:,}"
                    )
                return f"the data has shrunk from {old_size:,} {name} to {new_size:,}"
        return None

    def _measure_sizes(self, users: str, manifest: Manifest) -> dict[str, tuple[int, list[int]]]:
        """Return each size, with the largest contributions that single users make to it."""
        statistics = manifest.statistics
        sizes = self.workspace.fetch_row(
            "training/guard/entities.sql#sizes",
            tables={"users": users},
            limit=2 * MAX_OUTLIER_USERS,
        )
        return {
            "pairs of user and item": (statistics.rating_count, sizes["top_pair_counts"]),
            "events": (sizes["event_count"], sizes["top_event_counts"]),
            "users": (statistics.public_user_count, []),
            "items": (statistics.item_count, sizes["top_item_counts"]),
        }

    def _find_staleness(self) -> str | None:
        old_end = self.old.manifest.statistics.data_through
        new_end = self.manifest.statistics.data_through
        if not old_end:
            return None
        if not new_end:
            return f"the data has no times, and the old model's ends at {old_end}"
        counts = self.workspace.fetch_row(
            "training/guard/entities.sql#later_users", tables=self.tables, data_through=new_end
        )
        max_outlier_count = compute_max_time_outliers(counts["user_count"])
        if new_end < old_end and counts["later_user_count"] > max_outlier_count:
            return f"the data ends at {new_end}, and the old model's ends at {old_end}"
        return None

    def _find_item_mismatch(self) -> str | None:
        """Check the item ids, and those of the added pairs, since an update retains all old ids."""
        # One user can have any number of items that no other user has.
        retention = self._measure_retention("item", min_pair_count=2)
        if problem := self._find_lost_ids("item", retention):
            return problem
        recurrence = retention["recurrence"] if self.old.manifest.statistics.period_days else 1
        if recurrence < _MIN_STABLE_RECURRENCE:
            return None
        query = self._renderer.render("training/guard/added_pairs.sql", tables=self.tables)
        ((user_count, unknown_count, known_fraction),) = self.workspace.con.sql(query).fetchall()
        if (
            min(user_count, unknown_count) >= _MIN_ADDED_ID_COUNT
            and known_fraction < _MIN_MATCH_RATIO * recurrence
        ):
            return (
                f"its item ids do not match the old model's: only {known_fraction:.0%} of the added"
                " events have an item that the old model knows"
            )
        return None

    def _find_copied_users(self) -> str | None:
        """Detect known events under other user IDs. Later ones look like those of new users."""
        render = self._renderer.render
        query = render("training/guard/copied_users.sql#added_users", tables=self.tables)
        added_users = self.workspace.create_table_as("guard_added_users", query)
        if self.workspace.count_rows(added_users) < _MIN_COPY_COUNT:
            return None
        sketches = render("training/guard/sketches.sql#sketches")
        tables = {"added_users": added_users, "sketches": sketches}
        query = render("training/guard/copied_users.sql#counts", tables=tables)
        for user_count, copy_count in self.workspace.con.sql(query).fetchall():
            if copy_count >= max(_MIN_COPY_COUNT, _MIN_COPY_FRACTION * user_count):
                return (
                    f"its user ids do not match the old model's: {copy_count:,} added users repeat"
                    " the events of known users"
                )
        return None

    def _measure_retention(self, entity_type: str, min_pair_count: int) -> dict[str, Any]:
        return self.workspace.fetch_row(
            "training/guard/retention.sql",
            tables={f"{age}_ids": self.tables[f"{age}_{entity_type}s"] for age in ("old", "new")},
            min_pair_count=min_pair_count,
            new_from=self.manifest.statistics.data_from,
            old_from=self.old.manifest.statistics.data_from,
            old_days=self.old.manifest.statistics.period_days,
        )

    def _find_lost_ids(self, entity_type: str, retention: dict[str, Any]) -> str | None:
        """Detect lost ids. A rolling window may drop ids, but not in the period that both cover."""
        total, retained, scope = retention["id_count"], retention["retained_count"], ""
        if not self.old.manifest.statistics.period_days:
            # Without times, only their histories distinguish renumbered users from new sessions.
            is_mismatch = 2 * retained < total and (
                entity_type == "item" or self._has_same_histories()
            )
        elif retention["overlap_count"] >= _MIN_OVERLAP_FRACTION * total:
            total, retained = retention["overlap_count"], retention["overlap_retained_count"]
            is_mismatch, scope = 2 * retained < total, " in the period that both cover"
        else:
            recurrence = retention["recurrence"]
            is_stable = recurrence >= _MIN_STABLE_RECURRENCE
            is_mismatch = is_stable and retained < _MIN_MATCH_RATIO * recurrence * total
        if not is_mismatch:
            return None
        return (
            f"its {entity_type} ids do not match the old model's: it has {retained:,} of the"
            f" {total:,} that the old model has{scope}"
        )

    def _has_same_histories(self) -> bool:
        path = "training/guard/sketches.sql#sketches"
        old_sketches = _copy_rows(self.old, path, self.workspace, "guard_old_sketches")
        tables = {"old_sketches": old_sketches, "new_sketches": self._renderer.render(path)}
        row = self.workspace.fetch_row("training/guard/sketches.sql#comparison", tables=tables)
        return row["has_same_histories"]


def _copy_rows(old: Revision, path: str, workspace: Workspace, name: str) -> TableName:
    """Run the query at `path` on the `old` model, and store its rows in `workspace`."""
    rows = old.workspace.build_relation(path, object_names=old.previous_names)
    workspace.con.from_arrow(rows.to_arrow_table()).create(name)
    return TableName(name)


@dataclass(frozen=True)
class _Holdout:
    """A split of the interactions. A score is an array with each `relevant` user's nDCG@10."""

    workspace: Workspace
    parts: TableName  # all interactions, with their `fold`
    training: InteractionMetadata
    relevant: TableName  # held-out pairs of user and item
    cutoff: str | None  # the time from which events are held out, if the split is by time

    @classmethod
    def create(cls, workspace: Workspace, interactions: InteractionMetadata) -> Self | None:
        """Split `interactions`. Return None if too few users have a relevant held-out event."""
        holdout = choose_holdout(
            Splitter(workspace, interactions.table, time_column="last_at", step_column="step")
        )
        parts, explicit = holdout.create_table("guard_parts"), interactions.feedback == "explicit"
        training = _create_training_view(workspace, parts)
        relevant_pairs = render_relevant_pairs(
            render_test_pairs(f"FROM {parts} WHERE fold = 1", explicit=explicit),
            find_relevance_threshold(workspace, parts) if explicit else None,
            render_sql("training/guard/holdout.sql#histories"),
        )
        relevant = workspace.create_table(
            "guard_relevant",
            "training/guard/holdout.sql#sampled_pairs",
            tables={"training_part": training, "relevant_pairs": relevant_pairs},
            max_user_count=_MAX_USER_COUNT,
        )
        self = cls(
            workspace, parts, replace(interactions, table=training), relevant, holdout.cutoff
        )
        return self if len(workspace.con.sql(self._users)) >= _MIN_USER_COUNT else None

    @property
    def _users(self) -> str:
        return f"SELECT DISTINCT user_id FROM {self.relevant}"

    def score_algorithm(self, algorithm: Algorithm) -> tuple[np.ndarray, Model]:
        """Return the scores of a model of the training part, and that temporary model."""
        model = train_temporary_model(self.workspace, self.training, algorithm)
        self.workspace.drop_tables("guard_lists")
        model.recommend_for(self.workspace.con.sql(self._users), _LIST_SIZE).create("guard_lists")
        return self._score_lists("guard_lists"), model

    def score_baselines(self, manifest: Manifest) -> dict[str, np.ndarray]:
        """Return the scores of the baselines of a temporary model's ratings, by description."""
        workspace, names, users = self.workspace, manifest.object_names, self._users
        half_life = find_baseline_half_life(TrainingContext(workspace, names, manifest.statistics))
        popularity = workspace.create_table_as(
            "guard_popularity", render_item_popularity(names, half_life)
        )
        histories = workspace.create_table_as("guard_histories", render_histories(names, users))
        scores = {}
        for name, description in _BASELINES.items():
            lists = render_baseline_lists(name, popularity, users, histories, _LIST_SIZE)
            scores[description] = self._score_lists(f"({lists})")
        return scores

    def reuse_holdout_period(self, earlier: _Holdout) -> bool:
        """Adopt the cutoff and relevant pairs of `earlier`. Return False if that is impossible."""
        is_comparable = self.training.id_types == earlier.training.id_types
        if not (self.cutoff and earlier.cutoff and is_comparable):
            return False
        con, earlier_pairs = self.workspace.con, earlier.workspace.con.table(earlier.relevant)
        con.execute(f"DELETE FROM {self.relevant}")
        as_text = earlier_pairs.select("CAST(COLUMNS(*) AS VARCHAR)").to_arrow_table()
        con.from_arrow(as_text).insert_into(self.relevant)
        training = _create_training_view(self.workspace, self.parts, earlier.cutoff)
        return bool(len(con.table(training).limit(1)))  # this log may start after that cutoff

    def _score_lists(self, lists: str) -> np.ndarray:
        tables = {
            name: add_column_aliases(rows, user_key="user_id", item_key="item_id")
            for name, rows in (("lists", lists), ("relevant", self.relevant))
        }
        scores = self.workspace.build_relation("holdout/ndcg.sql", tables=tables, k=_LIST_SIZE)
        return np.asarray(scores.order("user_key ASC").fetchnumpy()["ndcg"])


def _create_training_view(workspace: Workspace, parts: str, cutoff: str | None = None) -> TableName:
    path = "training/guard/holdout.sql#training_part"
    return workspace.create_view("guard_training", path, tables={"parts": parts}, cutoff=cutoff)


def _create_old_holdout(old: Revision) -> _Holdout | None:
    return _Holdout.create(old.workspace, old.stage_previous_data())


def _validate_quality(holdout: _Holdout, algorithm: Algorithm, old: Revision | None) -> float:
    """Compare `algorithm` with the best baseline and the `old` model. Return its mean nDCG@10."""
    scores, model = holdout.score_algorithm(algorithm)
    baselines = holdout.score_baselines(model.manifest)
    best = max(baselines, key=lambda name: (baselines[name].mean(), name))
    _validate_paired_scores(scores, baselines[best], f"the {best}'")
    score, old_score = float(scores.mean()), old.manifest.guard_score if old else None
    if old and (old_score is None or score < _RETEST_RATIO * old_score):
        _validate_against_old(holdout, algorithm, scores, old)
    log.info("The guard passes it, with an nDCG@10 of %.4f on held-out events.", score)
    return score


def _validate_against_old(
    holdout: _Holdout, algorithm: Algorithm, scores: np.ndarray, old: Revision
) -> None:
    """Score the `old` model. If `scores` are lower, evaluate again on its holdout period."""
    if not (old_holdout := _create_old_holdout(old)):
        return
    old_scores, _ = old_holdout.score_algorithm(old.algorithm)
    if scores.mean() >= _RETEST_RATIO * old_scores.mean():
        return
    max_loss = _MAX_LOSS
    if holdout.reuse_holdout_period(old_holdout):
        same_period_scores, _ = holdout.score_algorithm(algorithm)
        _validate_paired_scores(same_period_scores, old_scores, _OLD_MODEL)
        max_loss = _MAX_LOSS_BETWEEN_PERIODS
    standard_error = (scores.var() / len(scores) + old_scores.var() / len(old_scores)) ** 0.5
    _validate_loss(scores.mean(), old_scores.mean(), standard_error, max_loss, _OLD_MODEL)


def _validate_paired_scores(scores: np.ndarray, reference: np.ndarray, label: str) -> None:
    standard_error = (scores - reference).std(ddof=1) / len(scores) ** 0.5
    _validate_loss(scores.mean(), reference.mean(), standard_error, _MAX_LOSS, label)


def _validate_loss(
    score: float, reference: float, standard_error: float, max_loss: float, label: str
) -> None:
    if reference - score > max(2 * standard_error, max_loss * reference):
        raise _build_error(
            f"its nDCG@10 on held-out events is {score:.4f}, and {label} is {reference:.4f}"
        )
