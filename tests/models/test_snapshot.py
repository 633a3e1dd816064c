"""The default model's `recommend`, as it is generated. CFSQL_UPDATE_SNAPSHOTS=1 rewrites the file."""

import lzma
import os
import re
from pathlib import Path

import sqlglot

import cfsql
from cfsql.db.templates import Sql
from cfsql.serving.queries import ServingQueries

SNAPSHOT_PATH = Path(__file__).with_name("recommend.snapshot.sql")
# Its weights are fixed, whereas those that training learns vary with the processor.
FIXTURE_PATH = Path(__file__).parent / "format-2" / "auto.duckdb.xz"


def test_recommend_matches_its_snapshot(tmp_path):
    (tmp_path / "picks.duckdb").write_bytes(lzma.decompress(FIXTURE_PATH.read_bytes()))
    with cfsql.open_model(tmp_path / "picks.duckdb") as released:
        released.save(tmp_path / "movies.duckdb")
    with cfsql.open_model(tmp_path / "movies.duckdb") as model:
        queries = ServingQueries(model.con, model.manifest)
        macros = {"recommend": queries.render_calls(Sql("FROM events"))["recommend"]}
        macros |= {
            key: sql
            for key, sql in queries.render_internal_macros().items()
            if re.search("eligible_items|read_shortlist|score_items", key)
        }
    text = "\n".join(
        f"-- The macro {name}\n{sqlglot.transpile(sql, 'duckdb', 'duckdb', normalize_functions=False, pretty=True)[0]};\n"
        for name, sql in macros.items()
    )
    actual = re.sub(r'"movies"\."cfsql_(\w+)_[0-9a-f]{8}"', r"model.\1", text, flags=re.IGNORECASE)
    if os.environ.get("CFSQL_UPDATE_SNAPSHOTS"):
        SNAPSHOT_PATH.write_text(actual)
    assert actual == SNAPSHOT_PATH.read_text()
