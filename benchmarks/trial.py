"""cfsql's fit alone, on ratings that are read and indexed already, as a peer's matrix is."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.harness import REPEATS, THREADS, get_split_directory, measure_median
from cfsql.algorithms.base import TrainingContext
from cfsql.client.model import Model
from cfsql.db.templates import ObjectNames
from cfsql.db.workspace import open_workspace
from cfsql.manifest import Manifest
from cfsql.serving.interface import install_interface
from cfsql.training.config import TrainingConfig
from cfsql.training.dataset import build_dataset
from cfsql.training.fitting import finalize_model, fit_algorithm
from cfsql.training.interactions import InteractionMetadata, Sources, stage_sources


@dataclass(frozen=True)
class Trial:
    context: TrainingContext
    interactions: InteractionMetadata

    def fit(self, **options: Any) -> Manifest:
        """Fit in a transaction, so that the next fit can undo this one."""
        con = self.context.workspace.con
        con.execute("ROLLBACK; BEGIN")
        algorithm = TrainingConfig.parse(options).algorithm
        # No shortlists: a peer's fit makes no lists, and its lists are timed as they are scored.
        return finalize_model(fit_algorithm(self.context, self.interactions, algorithm), 0)

    def measure_fit(self, repeats: int = REPEATS, **options: Any) -> float:
        return measure_median(lambda: self.fit(**options), repeats)[0]

    def open_model(self, manifest: Manifest) -> Model:
        install_interface(self.context.workspace.con, manifest)
        return Model(self.context.workspace.con, manifest.name)


@contextmanager
def open_trial(name: str, **read_options: Any) -> Iterator[Trial]:
    config = TrainingConfig.parse({"threads": THREADS, **read_options})
    with open_workspace(config.runtime_options) as workspace:
        _, interactions = stage_sources(
            workspace, Sources(get_split_directory(name) / "train.parquet"), config
        )
        workspace.con.execute("CREATE SCHEMA trial")
        context, _ = build_dataset(workspace, ObjectNames("trial"), interactions, None)
        workspace.con.execute("BEGIN")
        yield Trial(context, replace(interactions, events=None))
