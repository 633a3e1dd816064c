"""Collaborative filtering for DuckDB: train once, then query recommendations with SQL."""

lazy from cfsql.client.access import attach, open_model
lazy from cfsql.client.model import Model
lazy from cfsql.errors import CfsqlError, GuardError
lazy from cfsql.evaluation.compare import compare
lazy from cfsql.evaluation.download import download
lazy from cfsql.evaluation.evaluate import evaluate
lazy from cfsql.evaluation.tune import tune
lazy from cfsql.statements import execute
lazy from cfsql.store import load
lazy from cfsql.training.forget import forget
lazy from cfsql.training.publish import rollback
lazy from cfsql.training.train import demo, train
lazy from cfsql.training.update import update

__all__ = [
    "CfsqlError",
    "GuardError",
    "Model",
    "attach",
    "compare",
    "demo",
    "download",
    "evaluate",
    "execute",
    "forget",
    "load",
    "open_model",
    "rollback",
    "train",
    "tune",
    "update",
]
