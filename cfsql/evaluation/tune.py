"""`tune`: chooses an algorithm and its options on validation rows, then trains on all rows.

The search tries each algorithm at its defaults, and then runs a coordinate search of each.
"""

import math
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from cfsql.algorithms import restore_algorithm
from cfsql.algorithms.base import Algorithm
from cfsql.client.model import Model
from cfsql.db.connection import Connection
from cfsql.db.progress import log
from cfsql.errors import CfsqlError, format_option, format_suggestion
from cfsql.evaluation.compare import (
    DEFAULT_ALGORITHMS,
    AlgorithmChoice,
    Experiment,
    ScoringError,
    log_skipped_algorithm,
)
from cfsql.evaluation.evaluator import Evaluator
from cfsql.evaluation.ground_truth import ScoringOptions
from cfsql.evaluation.report import validate_report_path
from cfsql.evaluation.results import Evaluation
from cfsql.evaluation.splits import Split, SplitOptions, build_nightly_error, create_fold_view
from cfsql.holdout.search import CoordinateSearch, Range, SearchSpace, round_significant_digits
from cfsql.manifest import Manifest
from cfsql.models import claim_location
from cfsql.options import Field, Option, Options
from cfsql.training.config import PublishOptions
from cfsql.training.interactions import Sources
from cfsql.training.train import TrainingRun

RATING_METRICS = ("rmse", "mae")  # for these, lower is better
_GRID_STEP_COUNTS = (4, 8, 16, 32, 64)  # in a range, for each pass over the options
# An algorithm whose first score is this fraction worse than the best gets no second trial.
_RANKING_MARGIN, _RATING_MARGIN = 0.2, 0.02


@dataclass(frozen=True)
class Trial:
    algorithm: Algorithm  # with the options that its fit searched for
    score: float
    manifest: Manifest


@dataclass
class HyperparameterSearch:
    """Runs trials on the validation split `split`, and records them in `trials`."""

    experiment: Experiment
    split: Split
    evaluator: Evaluator
    metric: str
    fixed_options: Collection[str]
    max_trials: int  # each algorithm gets one trial, even if that exceeds the limit
    trials: list[Trial] = field(default_factory=list)

    def run(self, algorithms: list[Algorithm], param_spaces: dict[str, SearchSpace]) -> Trial:
        """Search the algorithms in round-robin order, and return the best trial."""
        queue: deque[Iterator[bool]] = deque()
        for algorithm in algorithms:
            space = param_spaces[algorithm.name]
            try:
                initial_options = _get_initial_options(algorithm, space)
                search = CoordinateSearch(partial(self._run_trial, algorithm), initial_options)
                queue.append(self._search_options(search, space))
            except CfsqlError as error:
                if isinstance(error, ScoringError) or (algorithm is algorithms[-1] and not queue):
                    raise
                log_skipped_algorithm(algorithm, error)
        while queue and len(self.trials) < self.max_trials:
            if next(steps := queue.popleft(), False):
                queue.append(steps)
        return self._find_best_trial()

    def _find_best_trial(self) -> Trial:
        """Return the first trial with the best score, so that the defaults win a tie."""
        return max(self.trials, key=self._get_objective)

    def _get_objective(self, trial: Trial) -> float:
        return -trial.score if self.metric in RATING_METRICS else trial.score

    def _search_options(
        self, search: CoordinateSearch[Trial], param_space: SearchSpace
    ) -> Iterator[bool]:
        """Search one option for each item yielded: `param_space` first, on ever finer grids.

        Stop if the algorithm trails the best by a margin, which shrinks to 0 as trials run out.
        """
        for_ratings, fields = self.metric in RATING_METRICS, search.state.algorithm.get_fields()
        is_ordered = self.split.split_type != "random"
        default_space = _build_default_space(search.state.manifest, for_ratings, is_ordered)
        space = dict(param_space)
        for name, values in default_space.items():
            if name not in self.fixed_options:
                space.setdefault(name, values)
        margin = _RATING_MARGIN if for_ratings else _RANKING_MARGIN
        for step_count in _GRID_STEP_COUNTS:
            for name, values in space.items():
                best = self._find_best_trial()
                tolerance = best.score * margin * (1 - len(self.trials) / self.max_trials) ** 2
                if search.score < self._get_objective(best) - tolerance:
                    return
                current = search.state.manifest.options.get(name)
                if isinstance(values, Range):
                    grid = _build_grid(fields[name], values, step_count)
                    search.search_values(name, *_split_grid(grid, current))
                else:
                    for value in values:
                        if value != current:
                            search.search_values(name, [value])
                yield True

    def _run_trial(
        self, algorithm: Algorithm, overrides: dict[str, Any], best: Trial | None
    ) -> tuple[Trial, float]:
        """Return a trial and its objective, which is -inf for a repeated or a failed one.

        Only an algorithm's first trial, for which `best` is None, raises its error.
        """
        settings = (best.algorithm if best else algorithm).get_settings() | overrides
        try:
            algorithm = restore_algorithm(algorithm.name, settings)
            is_repeated = any(trial.algorithm == algorithm for trial in self.trials)
            if best and (is_repeated or len(self.trials) >= self.max_trials):
                return best, -math.inf
            trial = self._score_algorithm(algorithm)
        except CfsqlError as error:  # such as incompatible options
            if not best:
                raise
            log_skipped_algorithm(algorithm, error)
            return best, -math.inf
        self.trials.append(trial)
        text = ", ".join(f"{name.replace('_', '-')} {value}" for name, value in overrides.items())
        note = " (best so far)" if self._find_best_trial() is trial else ""
        log.info(f"{self.metric} {trial.score:.4f}  {algorithm.name}: {text or 'defaults'}{note}")
        return trial, self._get_objective(trial)

    def _score_algorithm(self, algorithm: Algorithm) -> Trial:
        evaluator = self.evaluator
        evaluator.clear_results()
        for fold in self.split.folds:
            manifest = self.experiment.train_and_score(algorithm, self.split, evaluator, fold)
        path = "evaluation/metrics/means.sql"
        means = evaluator.workspace.fetch_row(path, tables=evaluator.results)
        if means[self.metric if self.metric in RATING_METRICS else "known_user_ndcg"] is None:
            raise CfsqlError(
                f"Holding out {self.split.description} leaves no known user with a relevant"
                f" item.\nTry another {format_option('split')}, a lower {format_option('liked')},"
                f" or another {format_option('seen')}."
            )
        searched = restore_algorithm(manifest.algorithm, manifest.options).get_searched_settings()
        resolved = restore_algorithm(algorithm.name, algorithm.get_settings() | searched)
        # The last digits vary with the order in which threads add.
        return Trial(resolved, round(means[self.metric], 9), manifest)


def parse_param_spaces(
    params: Iterable[str], algorithms: list[Algorithm]
) -> dict[str, SearchSpace]:
    """Parse [ALGORITHM.]OPTION=LOW..HIGH and =A,B,C into a space for each algorithm's name."""
    spaces: dict[str, SearchSpace] = {algorithm.name: {} for algorithm in algorithms}
    for text in params:
        if not (match := re.fullmatch(r"(?:([\w-]+)\.)?([\w-]+)=(.+)", text.strip())):
            raise CfsqlError(
                f"{format_option('param')} cannot be {text!r}.\n"
                "Give a range or choices: factors=32..256, or similarity=cosine,pearson."
            )
        prefix, name, values = match[1], match[2].replace("-", "_"), match[3]
        fields = {
            each.name: each.get_fields() for each in algorithms if prefix in (None, each.name)
        }
        if not fields:
            raise CfsqlError(
                f"{format_option('param', text)}: {prefix} is not searched. Add"
                f" {format_option('algorithm', prefix)}."
            )
        valid_names = dict.fromkeys(option for each in fields.values() for option in each)
        if name not in valid_names:
            raise CfsqlError(
                f"{format_option('param', text)}: there is no option {name}."
                f" {format_suggestion(name, valid_names)}"
            )
        for algorithm_name, algorithm_fields in fields.items():
            if name in algorithm_fields:
                spaces[algorithm_name][name] = _parse_values(algorithm_fields[name], values)
    return spaces


def _parse_values(option_field: Field, text: str) -> Range | tuple[Any, ...]:
    if ".." in text and option_field.value_type in (int, float):
        return Range(*sorted(map(option_field.parse, text.split("..", 1))))
    separator = ";" if "=" in text else ","  # a value of `blend` contains commas
    return tuple(option_field.parse(value.strip()) for value in text.split(separator))


def _build_default_space(manifest: Manifest, for_ratings: bool, is_ordered: bool) -> SearchSpace:
    """Return the space around the options of `manifest`, with a half-life for an ordered split."""
    algorithm = restore_algorithm(manifest.algorithm, manifest.options)
    space = algorithm.get_search_space(manifest.statistics, for_ratings=for_ratings)
    days = manifest.statistics.period_days
    if is_ordered and days and not for_ratings:
        return {algorithm.decay_option: Range(days / 48, days / 3), **space}
    return space


def _get_initial_options(algorithm: Algorithm, space: SearchSpace) -> dict[str, Any]:
    """Return the midpoint of each range of `space`, or the first of its choices."""
    fields = algorithm.get_fields()
    return {
        name: _build_grid(fields[name], values, 2)[1] if isinstance(values, Range) else values[0]
        for name, values in space.items()
    }


def _build_grid(option_field: Field, values: Range, step_count: int) -> list[Any]:
    """Return `step_count` + 1 evenly spaced values of the range that are valid for the option."""
    option = option_field.option
    values = Range(max(values.low, option.minimum), min(values.high, option.maximum))
    points = (values.interpolate(step / step_count) for step in range(step_count + 1))
    if option_field.value_type is int:
        return [round(point) for point in points]
    return [round_significant_digits(point) for point in points]


def _split_grid(grid: list[Any], current: float | None) -> tuple[list[Any], list[Any]]:
    """Return the points above and below the one nearest to `current`, each going outward.

    A value outside the grid, or None (no half-life), counts as above all points.
    """
    points = sorted(set(grid))
    if current is None or not points[0] <= current <= points[-1]:
        return [], points[::-1]
    nearest = min(range(len(points)), key=lambda index: abs(points[index] - current))
    return points[nearest + 1 :], points[:nearest][::-1]


_HOLDOUT_FRACTION = 0.1  # of the rows for the test, and of the rest for validation
_RATING_ALGORITHMS = ("auto", "als", "bpmf", "item-knn")


@dataclass(frozen=True)
class SearchOptions(Options):
    title: ClassVar[str] = "Searching"

    metric: Annotated[
        Literal["ndcg", "precision", "recall", "map", "hit_rate", "rmse", "mae"],
        Option("What to make best. With rmse or mae, bpmf is tried in place of ease."),
    ] = "ndcg"
    trials: Annotated[int, Option("Settings to try; at least each one's defaults.", 1)] = 24
    param: Annotated[
        tuple[str, ...],
        Option("What to search: factors=32..256, or item-knn.neighbors=20,50. Repeatable."),
    ] = ()


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`."""

    model: Model  # the best trial's algorithm, trained on all rows
    test: Evaluation  # that algorithm, on rows that the search did not read
    trials: list[dict[str, Any]]  # algorithm, options and the metric on validation rows, in order


def tune(
    con: Connection | None,
    source: Any,
    name: str | None = None,
    *,
    path: str | Path | None = None,
    items: Any = None,
    users: Any = None,
    report: str | Path | None = None,
    **options: Any,
) -> Tuning:
    """Search for the best algorithm and options, then train with them on all of `source`.

    Args:
        con, source, name, path, items, users: As for `train`.
        report: An HTML file to write the test evaluation to.
        **options: The flags of `cfsql tune`, with underscores. A training option is fixed at its
            value, and `param` names those to search.

    Returns:
        The published model, its algorithm's evaluation on the test part, and all trials.

    Raises:
        GuardError: `guard=True` rejected the new model. The previous one is unchanged.
        CfsqlError: An option or a source is invalid, or `metric` cannot be measured on the data.
    """
    search_options = SearchOptions.pop_from(options)
    scoring = replace(ScoringOptions.pop_from(options), con=con)
    split_options, metric = SplitOptions.pop_from(options), search_options.metric
    if split_options.split == "nightly":
        raise build_nightly_error("tune")
    choice, publish_options = AlgorithmChoice.pop_from(options), PublishOptions.pop_from(options)
    is_rating_metric = metric in RATING_METRICS
    configs = choice.build_configs(
        options, _RATING_ALGORITHMS if is_rating_metric else DEFAULT_ALGORITHMS
    )
    if is_rating_metric:
        scoring = replace(scoring, k=0)
    elif not scoring.k:
        raise CfsqlError(
            f"{format_option('k', 0)} makes no lists, which {format_option('metric', metric)}"
            f" needs. Raise {format_option('k')}."
        )
    algorithms = [config.algorithm for config in configs]
    spaces = parse_param_spaces(search_options.param, algorithms)
    validate_report_path(report)
    sources, location = Sources(source, items, users, con), claim_location(con, name, path)
    run = TrainingRun(sources, configs[0], publish_options, location)
    with run.open_workspace() as workspace:
        experiment = Experiment.stage(workspace, sources, run.config, location.read_erasures())
        test, validation = _create_splits(experiment, split_options)
        evaluator = replace(
            experiment.create_evaluator(scoring, validation), needs_ratings=is_rating_metric
        )
        log.info("Validating on %s.", validation.description)
        algorithms = choice.skip_slow_defaults(algorithms, experiment)
        search = HyperparameterSearch(
            experiment, validation, evaluator, metric, options, search_options.trials
        )
        best = search.run(algorithms, spaces).algorithm
        evaluation = experiment.evaluate([best], test, scoring, report)
        result = run.fit(workspace, experiment.staged, experiment.interactions, best)
        run.publish(experiment.staged, result)
    trials = [
        {"algorithm": each.algorithm.name, "options": each.manifest.options, metric: each.score}
        for each in search.trials
    ]
    return Tuning(run.open_model(), evaluation, trials)


def _create_splits(experiment: Experiment, options: SplitOptions) -> tuple[Split, Split]:
    """Return the test split, and a validation split of its training part, with any `folds`."""
    workspace, interactions = experiment.workspace, experiment.interactions.table
    outer = SplitOptions(split="random") if options.folds else options
    test = outer.create_split(workspace, interactions, "test_split", _HOLDOUT_FRACTION)
    tuning_part = create_fold_view(workspace, "tuning_part", test.table, 1, held_out=False)
    inner = replace(options, split=test.split_type, test_from=None)
    return test, inner.create_split(workspace, tuning_part, "validation_split", _HOLDOUT_FRACTION)
