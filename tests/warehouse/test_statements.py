"""CREATE MODEL and DROP MODEL among ordinary statements."""

import io
import json

import duckdb
import pytest

import cfsql
from cfsql.cli.app import run
from cfsql.statements import can_run_read_only, parse_script

CREATE = "CREATE {} picks OPTIONS (algorithm = 'popular') AS FROM reviews"
SCRIPT = """
    -- Tonight's run; it's short.
    CREATE TEMP VIEW good AS FROM reviews WHERE ';' <> $$'$$;
    create or replace model picks options (algorithm = popular, exclude_item = [2, 3]) as
    WITH kept AS (FROM good) SELECT * EXCLUDE (rating) FROM kept /* ; */;
    SELECT item_id FROM picks.recommend(1, n := 2);
"""


def get_build_tag(con):
    return cfsql.open_model("picks", con).info()["build"]


@pytest.mark.slow
def test_script_mixes_model_statements_and_queries(con):
    assert cfsql.execute(con, SCRIPT).fetchall() == [(4,), (5,)]


@pytest.mark.slow
@pytest.mark.parametrize("input_type", ["text", "file", "stdin"])
def test_sql_command_reads_text_a_file_or_stdin(shop, tmp_path, monkeypatch, capsys, input_type):
    (tmp_path / "nightly.sql").write_text(SCRIPT, encoding="utf-8-sig")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SCRIPT.encode())))
    arguments = {"text": [SCRIPT], "file": [str(tmp_path / "nightly.sql")], "stdin": []}[input_type]
    assert run(["sql", *arguments, "--db", str(shop)]) == 0
    assert capsys.readouterr().out == "item_id\n4\n5\n"


@pytest.mark.slow
def test_existence_clauses_control_create_and_drop(con):
    cfsql.execute(con, f"DROP MODEL IF EXISTS picks; {CREATE.format('MODEL IF NOT EXISTS')}")
    first_tag = get_build_tag(con)
    with pytest.raises(cfsql.CfsqlError, match="CREATE OR REPLACE"):
        cfsql.execute(con, CREATE.format("MODEL"))
    cfsql.execute(con, CREATE.format("MODEL IF NOT EXISTS"))
    assert get_build_tag(con) == first_tag
    cfsql.execute(con, CREATE.format("OR REPLACE MODEL"))
    assert get_build_tag(con) != first_tag
    with pytest.raises(cfsql.CfsqlError, match="no model picks"):
        cfsql.execute(con, "DROP MODEL picks; DROP MODEL picks")


@pytest.mark.slow
def test_options_accept_table_names_and_hybrid_prefixes(con):
    con.execute("CREATE SCHEMA mart; CREATE TABLE mart.products AS SELECT 77 AS item_id")
    cfsql.execute(
        con,
        """
        CREATE MODEL picks OPTIONS (
            Algorithm = 'hybrid', blend = 'als,bpmf', items = mart.products,
            als.factors = 2, factors = 3
        ) AS FROM reviews
    """,
    )
    model = cfsql.open_model("picks", con)
    options = json.loads(model.info()["options"])
    assert (options["als.factors"], options["bpmf.factors"]) == (2, 3)
    model.require_known(item=77)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("CREATE MODEL m OPTIONS (factrs = 8) AS FROM reviews", "Did you mean factors"),
        ("CREATE MODEL m OPTIONS (itmes = 'products') AS FROM reviews", "Did you mean items"),
        ("CREATE MODEL m OPTIONS (half-life = 8) AS FROM reviews", "Did you mean half_life"),
        ("CREATE MODEL m OPTIONS (path = 'm.duckdb') AS FROM reviews", "no option 'path'"),
        ("CREATE MODEL m OPTIONS (seed = 1, seed = 2) AS FROM reviews", "each option once"),
        ("CREATE MODEL m OPTIONS (seed = 1 + 1) AS FROM reviews", "with a constant"),
        ("CREATE MODEL m OPTIONS (seed = 1 AS FROM reviews", "Cannot parse"),
        ("CREATE MODEL m FROM reviews", "The syntax is"),
        ("CREATE MODEL mart.m AS FROM reviews", "no dot"),
        ("CREATE MODEL 'm.duckdb' AS FROM reviews", "cfsql train"),
        ("CREATE MODEL m AS DELETE FROM reviews RETURNING *", "one SELECT"),
        ("CREATE MODEL m AS FROM reviewz", "reviewz"),
        ("DROP MODEL main", "cannot be called"),
        ("DROP MODEL a, b", "one name"),
        ("SELECT 'open", "never closed"),
    ],
)
def test_invalid_statement_raises_and_changes_nothing(
    con, read_connection_state, statement, message
):
    con.execute("BEGIN; INSERT INTO reviews VALUES (99, 1, 5)")
    before = read_connection_state(con)
    with pytest.raises(cfsql.CfsqlError, match=message):
        cfsql.execute(con, statement)
    assert read_connection_state(con) == before


def test_failing_query_stops_the_script(con):
    with pytest.raises(duckdb.Error, match="stale"):
        cfsql.execute(con, "SELECT error('stale') FROM reviews; DROP TABLE reviews")
    assert len(con.table("reviews"))


def test_syntax_error_is_raised_before_any_statement_runs(shop, capsys):
    assert run(["sql", "DROP TABLE reviews; SELEC 1", "--db", str(shop)]) == 1
    assert run(["sql", "SELECT count(*) AS n FROM reviews", "--db", str(shop)]) == 0
    assert capsys.readouterr().out == "n\n36\n"


def test_sql_command_prints_queries_and_writes_the_last_to_output(tmp_path, capsys):
    script = "CREATE TABLE t AS SELECT 1 AS a; FROM t; INSERT INTO t VALUES (2); SELECT 3 AS Count"
    assert run(["sql", script]) == 0
    assert capsys.readouterr().out == "a\n1\nCount\n3\n"
    script = "CREATE TABLE t AS SELECT 1 AS a; SELECT 0; FROM t; DROP TABLE t"
    assert run(["sql", script, "--output", str(tmp_path / "last.csv")]) == 0
    assert (tmp_path / "last.csv").read_text() == "a\n1\n"


def test_script_without_writes_opens_the_database_read_only(shop, tmp_path, capsys):
    script = f"""
        SET threads = 1; ATTACH ':memory:' AS other (READ_WRITE); BEGIN;
        CREATE OR REPLACE TEMP TABLE t AS FROM reviews; COPY t TO '{tmp_path}/a.csv';
        COPY (FROM t) TO '{tmp_path}/b.csv'; PIVOT t ON rating; COMMIT;
        SELECT readonly FROM duckdb_databases() WHERE database_name = 'shop'
    """
    assert run(["sql", script, "--db", str(shop)]) == 0
    assert capsys.readouterr().out.endswith("readonly\ntrue\n")


@pytest.mark.parametrize(
    "statement",
    [
        "COPY t FROM 'a.csv'",
        "CREATE TABLE temp AS FROM t",
        "CREATE TABLE p AS PIVOT t ON a",
        "DROP MODEL m",
    ],
)
def test_script_with_a_write_cannot_run_read_only(statement):
    assert not can_run_read_only(parse_script(f"SELECT 1; {statement}"))
