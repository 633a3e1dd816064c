"""Reads users' data into a workspace: files, stores, tables, queries and frames.

ratings.py opens each table of a source, maps its columns to roles and parses its values. Then
staging.py validates the tables together, removes duplicate and erased events, and creates one view.
The imports are lazy because every command imports erasure.py from this package.
"""

lazy from cfsql.sources.attributes import stage_attributes
lazy from cfsql.sources.options import ReadOptions
lazy from cfsql.sources.ratings import stage_ratings
lazy from cfsql.sources.scanning import stage_pairs
lazy from cfsql.sources.staging import StagedSource

__all__ = ["ReadOptions", "StagedSource", "stage_attributes", "stage_pairs", "stage_ratings"]
