"""`compare`: trains temporary models on the folds of one source, and scores them."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from cfsql.algorithms import ALGORITHMS, get_algorithm_class
from cfsql.algorithms.base import Algorithm
from cfsql.client.ids import format_id_list
from cfsql.client.model import Model
from cfsql.db.connection import Connection
from cfsql.db.progress import log, track_progress
from cfsql.db.templates import TableName, add_column_aliases, render_sql
from cfsql.db.workspace import Workspace, open_workspace
from cfsql.errors import CfsqlError, format_option, option_formatter
from cfsql.evaluation.evaluator import Evaluator
from cfsql.evaluation.ground_truth import HoldoutFormat, ScoringOptions
from cfsql.evaluation.replay import replay_night, weight_events
from cfsql.evaluation.report import validate_report_path, write_report
from cfsql.evaluation.results import Evaluation, summarize_evaluation
from cfsql.evaluation.splits import Split, SplitOptions, create_fold_view
from cfsql.evaluation.transfer import export_tables, import_tables, list_attribute_tables
from cfsql.manifest import Manifest
from cfsql.options import Option, Options
from cfsql.sources import StagedSource
from cfsql.sources.erasure import ErasureRecord
from cfsql.sources.ids import render_as_id
from cfsql.training.config import TrainingConfig
from cfsql.training.fitting import train_temporary_model
from cfsql.training.interactions import InteractionMetadata, Sources, stage_sources

DEFAULT_ALGORITHMS = ("auto", "als", "ease", "item-knn")
# DuckDB parallelizes a query by row group, so up to about this size one fold uses one core.
_MAX_ROWS_FOR_PARALLEL_FOLDS = 500_000
_MIN_BYTES_PER_FOLD = 1 << 30


class ScoringError(CfsqlError):
    """A scoring option is invalid for the data, so skipping an algorithm would not help."""


def compare(
    con: Connection | None,
    source: Any,
    *,
    items: Any = None,
    users: Any = None,
    report: str | Path | None = None,
    **options: Any,
) -> Evaluation:
    """Split a source, train each algorithm on one part, and score them all on the other.

    Args:
        con: Resolves sources that are table names or queries. It is not modified.
        source: The interactions, in any form that `train` accepts.
        items, users: Sources of attributes, as for `train`.
        report: An HTML file to write the results to.
        **options: The flags of `cfsql compare`, with underscores: `algorithm=["als", "ease"],
            folds=5`. A training option applies to each algorithm that has it. `split="nightly"`
            trains once, and then alternates between scoring a day and updating with it.

    Returns:
        The metrics and lifts of each algorithm and baseline.

    Raises:
        CfsqlError: An option or a source is invalid, a part of the split is empty, or an
            algorithm that `algorithm` names cannot be trained on the data.
    """
    scoring = ScoringOptions.pop_with_reranking(options, con)
    split_options, choice = SplitOptions.pop_from(options), AlgorithmChoice.pop_from(options)
    configs = choice.build_configs(options)
    validate_report_path(report)
    with open_workspace(configs[0].runtime_options) as workspace:
        experiment = Experiment.stage(workspace, Sources(source, items, users, con), configs[0])
        if split_options.split == "nightly":
            split = split_options.create_nightly_split(workspace, experiment.staged.events)
        else:
            interactions = experiment.interactions.table
            split = split_options.create_split(workspace, interactions, "test_split")
        algorithms = choice.skip_slow_defaults([config.algorithm for config in configs], experiment)
        return experiment.evaluate(
            algorithms, split, scoring, report, skip_failures=not choice.algorithm
        )


@dataclass(frozen=True)
class AlgorithmChoice(Options):
    """The algorithms that `compare` and `tune` try."""

    algorithm: Annotated[
        tuple[str, ...],
        Option(
            f"One of: {', '.join(ALGORITHMS)}. Repeatable."
            f" Default: {', '.join(DEFAULT_ALGORITHMS)}."
        ),
    ] = ()

    def build_configs(
        self, options: dict[str, Any], defaults: Iterable[str] = DEFAULT_ALGORITHMS
    ) -> list[TrainingConfig]:
        """Return each algorithm's config, without the `options` that only other algorithms have."""
        unused_options = {name: dict(options) for name in self.algorithm or defaults}
        for name, unused in unused_options.items():
            get_algorithm_class(name).configure(unused)
        common = set(options).intersection(*unused_options.values())
        return [
            TrainingConfig.parse(
                {key: value for key, value in options.items() if key in common or key not in unused}
                | {"algorithm": name}
            )
            for name, unused in unused_options.items()
        ]

    def skip_slow_defaults(
        self, algorithms: list[Algorithm], experiment: Experiment
    ) -> list[Algorithm]:
        """Return `algorithms` without those that are slow on this many items, unless named."""
        if self.algorithm:
            return algorithms
        interactions = experiment.workspace.con.table(experiment.interactions.table)
        item_count = len(interactions.select("item_id").distinct())
        slow = [
            each.name for each in algorithms if item_count > (each.slow_beyond_items or item_count)
        ]
        for name in slow:
            log.info(
                f"Skipped {name}, which is slow on {item_count:,} items."
                f" {format_option('algorithm', name)} includes it."
            )
        return [each for each in algorithms if each.name not in slow]


@dataclass(frozen=True)
class Experiment:
    """A source that has been read once, on whose splits any number of models can be scored."""

    workspace: Workspace
    staged: StagedSource
    interactions: InteractionMetadata

    @classmethod
    def stage(
        cls,
        workspace: Workspace,
        sources: Sources,
        config: TrainingConfig,
        erasures: ErasureRecord | None = None,
    ) -> Self:
        staged, interactions = stage_sources(workspace, sources, config, erasures)
        log.info(f"Read {staged.row_count:,} rows of {staged.label} as {staged.feedback} feedback.")
        return cls(workspace, staged, interactions)

    def create_evaluator(self, scoring: ScoringOptions, split: Split) -> Evaluator:
        feedback = self.interactions.feedback
        explicit = feedback == "explicit"
        if not scoring.k and not explicit:
            raise CfsqlError(
                f"{self.staged.label} has {feedback} feedback, which has no RMSE or MAE.\n"
                f"Score its lists, or pass {format_option('feedback', 'explicit')} if the values"
                " are ratings."
            )
        # One threshold for all folds. A replay retains that of its first night.
        if len(split.folds) > 1 and explicit and not split.is_nightly:
            scoring = scoring.resolve_threshold(self.workspace, split.table)
        id_types, visitor_rows = self.interactions.id_types, split.select_visitor_rows()
        return Evaluator(
            self.workspace,
            scoring,
            HoldoutFormat(explicit, id_types, visitor_rows, is_one_day=split.is_nightly),
            promotion_check_fold=split.folds[-1] if split.is_nightly else 1,
        )

    def train_and_score(
        self, algorithm: Algorithm, split: Split, evaluator: Evaluator, fold: int
    ) -> Manifest:
        """Train on the training part of `fold`, score on its test part, and return the manifest."""
        variant = algorithm if evaluator.scoring.k else algorithm.restrict_to_ratings()
        promoted = evaluator.scoring.reranking.get("promote", ())
        model = self._fit_model(variant, split, fold, promoted)
        if evaluator.fold != fold:
            view = create_fold_view(self.workspace, "held_out", split.table, fold, held_out=True)
            if split.is_nightly:
                view = weight_events(self.workspace, "day_interactions", view, self.interactions)
            try:
                evaluator.start_fold(fold, view, model)
            except CfsqlError as error:
                raise ScoringError(str(error)) from error
        evaluator.score_model(model)
        # The options that `restrict_to_ratings` changed must not reach tune's final fit.
        settings, options = algorithm.get_settings(), dict(model.manifest.options)
        for name, value in variant.get_settings().items():
            if value != settings.get(name):
                options.pop(name, None)
        return replace(model.manifest, options=options)

    def evaluate(
        self,
        algorithms: list[Algorithm],
        split: Split,
        scoring: ScoringOptions,
        report: str | Path | None,
        *,
        skip_failures: bool = False,
    ) -> Evaluation:
        """Score `algorithms` and the baselines on every fold of `split`.

        `skip_failures` omits an algorithm that fails on fold 1, unless none would remain.
        """
        workspace, folds = self.workspace, split.folds
        evaluator = self.create_evaluator(scoring, split)
        max_workers = min(workspace.threads, workspace.memory_bytes // _MIN_BYTES_PER_FOLD)
        worker_count = 1 if split.is_nightly else min(max_workers, len(folds) - 1)
        is_small = self.staged.row_count <= _MAX_ROWS_FOR_PARALLEL_FOLDS
        if worker_count > 1 and is_small and all(each.trains_in_sql for each in algorithms):
            # The report reads the last fold's ground truth, so that fold runs in this workspace.
            self._score_folds(algorithms, split, evaluator, folds[-1:])
            self._score_in_parallel(algorithms, split, evaluator, worker_count)
        else:
            self._score_folds(algorithms, split, evaluator, folds, skip_failures=skip_failures)
        evaluation = summarize_evaluation(evaluator, f"Held out {split.description}.")
        log.info(evaluation.method)
        if report:
            items = self.interactions.attribute_tables.get("item")
            catalog = workspace.con.table(items) if items else None
            write_report(Path(report), evaluator, evaluation, catalog)
        return evaluation

    def _fit_model(
        self, algorithm: Algorithm, split: Split, fold: int, promoted: Sequence[str]
    ) -> Model:
        """Return the model that `fold` scores. A nightly split requires its folds in order."""
        workspace = self.workspace
        if not split.is_nightly:
            rows = create_fold_view(workspace, "fold_rows", split.table, fold, held_out=False)
            training_part = self._create_training_part(rows, promoted)
            return train_temporary_model(workspace, training_part, algorithm)
        path, tables = "evaluation/nightly.sql#history", {"parts": split.table}
        history = workspace.create_view("fold_rows", path, tables=tables, fold=fold)
        metadata = self._create_training_part(history, promoted, split.day_starts[fold - 1])
        events = create_fold_view(workspace, "night_events", split.table, fold - 1, held_out=True)
        return replay_night(workspace, algorithm, events, metadata, is_first=fold == 1)

    def _create_training_part(
        self, table: TableName, promoted: Sequence[str], day_start: str | None = None
    ) -> InteractionMetadata:
        """Create views of the attributes of the IDs in the training rows `table`, and `promoted`.

        With the `day_start` of a scored day, publication times decide which other items exist.
        """
        item_times = self.interactions.item_times
        attribute_tables = {}
        for entity_type, attributes in self.interactions.attribute_tables.items():
            id_texts = format_id_list(promoted if entity_type == "item" else (), entity_type)
            typed_id = render_as_id("id_text", self.interactions.id_types[entity_type])
            other_ids = f"SELECT {typed_id} AS id FROM unnest({id_texts}) AS ids (id_text)"
            if entity_type == "item" and item_times and day_start:
                other_ids = render_sql(
                    "evaluation/nightly.sql#available_items",
                    tables={"promoted": other_ids, "item_times": item_times},
                    day_start=day_start,
                )
            tables = {
                "other_ids": other_ids,
                "attributes": add_column_aliases(attributes, cfsql_id=f"{entity_type}_id"),
                "training_part": add_column_aliases(table, id=f"{entity_type}_id"),
            }
            attribute_tables[entity_type] = self.workspace.create_view(
                f"fold_{attributes}", "evaluation/fold.sql#attributes", tables=tables
            )
        if item_times:
            tables = {"item_times": item_times, "listed_items": attribute_tables["item"]}
            path = "evaluation/fold.sql#item_times"
            item_times = self.workspace.create_view("fold_item_times", path, tables=tables)
        return replace(
            self.interactions, table=table, attribute_tables=attribute_tables, item_times=item_times
        )

    def _score_folds(
        self,
        algorithms: list[Algorithm],
        split: Split,
        evaluator: Evaluator,
        folds: Sequence[int],
        *,
        skip_failures: bool = False,
    ) -> None:
        remaining = list(algorithms)
        for fold, algorithm in track_progress(list(product(folds, algorithms)), "Scoring"):
            try:
                if algorithm in remaining:
                    self.train_and_score(algorithm, split, evaluator, fold)
            except CfsqlError as error:
                remaining.remove(algorithm)
                if (
                    not skip_failures
                    or fold > 1
                    or not remaining
                    or isinstance(error, ScoringError)
                ):
                    raise
                log_skipped_algorithm(algorithm, error)
            if algorithm == algorithms[-1]:
                evaluator.score_baselines()

    def _score_in_parallel(
        self, algorithms: list[Algorithm], split: Split, evaluator: Evaluator, worker_count: int
    ) -> None:
        """Score each fold but the last in a separate workspace, and append to `evaluator`."""
        parent, folds = self.workspace, split.folds[:-1]
        input_tables = [split.table, *list_attribute_tables(self.interactions)]
        input_path = export_tables(parent, input_tables, parent.directory / "folds.duckdb")
        memory_limit = f"{parent.memory_bytes // worker_count}B"
        options = replace(parent.runtime_options, threads=1, memory_limit=memory_limit)

        def score_fold(fold: int) -> Path:
            with open_workspace(options) as workspace:
                import_tables(workspace, input_tables, input_path)
                worker = replace(evaluator, workspace=workspace, labels=[], results={})
                replace(self, workspace=workspace)._score_folds(algorithms, split, worker, [fold])
                output_path = parent.directory / f"fold{fold}.duckdb"
                return export_tables(workspace, worker.results.values(), output_path)

        set_formatter = partial(option_formatter.set, option_formatter.get())
        with ThreadPoolExecutor(worker_count, initializer=set_formatter) as pool:
            paths = pool.map(score_fold, folds)
            for _, path in zip(track_progress(folds, "Scoring"), paths, strict=True):
                import_tables(parent, evaluator.results.values(), path, "INSERT INTO {}")


def log_skipped_algorithm(algorithm: Algorithm, error: CfsqlError) -> None:
    log.warning("Skipped %s: %s", algorithm.name, str(error).splitlines()[0])
