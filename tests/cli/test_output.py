"""The files that --output and --report may replace, and the escaping of their content."""

import csv
import glob
import io
import json
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import duckdb
import pyarrow.csv
import pytest

import cfsql
from cfsql.cli.evaluation_commands import validate_targets
from cfsql.cli.output import OutputOptions
from tests.support import make_catalog, make_clustered_ratings

FORMATS = ["csv", "json", "parquet"]


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """A directory with a model trained through a view, so its manifest lacks ratings.csv."""
    template_directory = tmp_path_factory.mktemp("output")
    pyarrow.csv.write_csv(make_clustered_ratings(), template_directory / "ratings.csv")
    (template_directory / "pairs.csv").write_text("user_id,item_id,note\n1,2,a\n")
    (template_directory / "test.csv").write_text("user_id,item_id,rating\n99,2,5\n98,3,1\n")
    with (
        duckdb.connect(template_directory / "shop.duckdb") as con,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(template_directory)
        con.execute("CREATE VIEW reviews AS FROM 'rat*.csv'")
        options = {"algorithm": "item-knn", "items": make_catalog(range(1, 41))}
        cfsql.train(con, "reviews", path="m.duckdb", **options).close()
    return template_directory


@pytest.fixture(autouse=True)
def copy_template_files(template_directory, tmp_path):
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)


def run_rejected_command(cli, *command):
    """Return the error of `command`, and assert that the file in its last argument is unchanged."""
    before = Path(command[-1]).read_bytes()
    error = cli(*command, status=1).err
    assert Path(command[-1]).read_bytes() == before
    return error


def assert_output_is_replaced(cli, command, target):
    """Compare inodes, since a replacement is a new file even if its content is the same."""
    old_inode, old_columns = target.stat().st_ino, read_output(target).column_names
    cli(*command, "--output", target)
    assert target.stat().st_ino != old_inode
    assert read_output(target).column_names == old_columns


def read_output(path):
    with duckdb.connect() as con:
        return con.sql(f"FROM '{glob.escape(str(path))}'").to_arrow_table()


# Recognizing a header does not depend on the format, so each command has one format.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        ("recommend m.duckdb --all", "parquet"),
        ("recommend m.duckdb --given 3", "json"),
        ("predict m.duckdb --pairs pairs.csv", "csv"),
        ("similar m.duckdb --user 3", "json"),
        pytest.param("evaluate m.duckdb test.csv", "parquet", marks=pytest.mark.slow),
        pytest.param("compare ratings.csv --algorithm popular", "csv", marks=pytest.mark.slow),
    ],
)
def test_command_replaces_a_copy_of_its_output(cli, command, suffix):
    cli(*command.split(), "--output", f"out.{suffix}")
    copy = Path(shutil.copy(f"out.{suffix}", f"[copy].{suffix}"))  # which loses the mtime mark

    assert_output_is_replaced(cli, command.split(), copy)
    assert read_output(copy) == read_output(f"out.{suffix}")


@pytest.mark.parametrize("suffix", FORMATS)
def test_query_replaces_previous_output_unless_edited(cli, suffix):
    target = Path(f"out.{suffix}")
    target.touch()
    for row_count in (0, 2, 0, 3):
        cli(
            "sql",
            f"SELECT range AS user_id, 1 AS item_id FROM range({row_count})",
            "--output",
            target,
        )
    assert len(duckdb.connect().sql(f"FROM '{target}'")) == 3
    assert "--force" in run_rejected_command(cli, "sql", "SELECT 1 AS other", "--output", target)
    target.write_bytes(target.read_bytes())
    assert "--force" in run_rejected_command(
        cli, "sql", "SELECT 1 AS user_id, 1 AS item_id", "--output", target
    )


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("recommend m.duckdb 1 -n 0", "none.json"),
        ("info m.duckdb", "info.csv"),
        ("reasons m.duckdb 3 9", "reasons.csv"),
    ],
)
def test_output_without_a_known_header_is_replaced(cli, command, name):
    cli(*command.split(), "--output", name)

    assert_output_is_replaced(cli, command.split(), Path(name))


@pytest.mark.parametrize(
    "command",
    [
        ["recommend", "m.duckdb", 1],
        ["info", "m.duckdb"],
        ["sql", "SELECT user_id, item_id, rating FROM m.ratings LIMIT 1", "--model", "m.duckdb"],
    ],
)
def test_other_file_requires_force(cli, command):
    assert "--force" in run_rejected_command(cli, *command, "--output", "ratings.csv")
    cli(*command, "--force", "--output", "ratings.csv")
    assert len(Path("ratings.csv").read_text().splitlines()) < 30


@pytest.mark.parametrize(
    ("options", "message"),
    [("--format json --output out.csv", "conflicts"), ("--force", "no effect")],
)
def test_output_option_without_effect_is_rejected(cli, options, message):
    assert message in cli("sql", "SELECT 1", *options.split(), status=1).err
    assert not Path("out.csv").exists()


def test_weighted_ratings_are_not_detected_as_output(cli):
    Path("weighted.csv").write_text("user_id,item_id,rating,weight\n1,2,3,0.5\n")
    for command in (["recommend", "m.duckdb", 3], ["reasons", "m.duckdb", 3, 9]):
        assert "--force" in run_rejected_command(cli, *command, "--output", "weighted.csv")


@pytest.mark.parametrize(
    "command",
    [
        ["sql", "FROM reviews LIMIT 1"],
        ["sql", "CREATE TEMP TABLE t AS FROM reviews; FROM t LIMIT 1"],
        ["predict", "m.duckdb", "--pairs", "reviews"],
        ["compare", "reviews", "--algorithm", "popular"],
    ],
)
def test_force_never_replaces_file_read_by_view(cli, command):
    options = ["--db", "shop.duckdb", "--force", "--output", "ratings.csv"]
    assert "is an input" in run_rejected_command(cli, *command, *options)


@pytest.mark.slow
def test_open_database_is_rejected_and_stays_locked(cli):
    with duckdb.connect(Path("shop.duckdb").rename("shop.json")):
        assert (
            "a database"
            in cli("sql", "FROM range(1)", "--force", "--output", "shop.json", status=1).err
        )
        connect_command = [sys.executable, "-c", "import duckdb; duckdb.connect('shop.json')"]
        assert b"IO Error" in subprocess.run(connect_command, capture_output=True).stderr


@pytest.mark.slow
def test_report_replaces_only_previous_report(cli):
    Path("index.html").write_text("<title>Our shop</title>")
    command = ["evaluate", "m.duckdb", "test.csv", "--report", "index.html"]
    assert "--force" in run_rejected_command(cli, *command)
    cli(*command, "--force")
    assert "Our shop" not in Path("index.html").read_text("utf-8")
    validate_targets(OutputOptions(), Path("index.html"))  # raises unless the report is recognized


def test_only_formula_ids_are_escaped(cli):
    literal_ids = ["-5", "+4412", "@ann", "-Xy_3", "+1 (555) 0100", "a=b()"]
    formulas = ["=cmd()", " =1", "@SUM(1)", "-2+cmd|' /C calc'!A0"]
    ids = ", ".join(f"$${id_}$$" for id_ in literal_ids + formulas)
    cli("sql", f"SELECT unnest([{ids}]) AS user_id", "--output", "ids.csv")
    written = [row["user_id"] for row in csv.DictReader(Path("ids.csv").read_text().splitlines())]
    assert written == literal_ids + [f"'{id_}" for id_ in formulas]


# ESC [ 2 J clears the screen; U+009B is the one-character form of ESC [.
CONTROL_TEXT = "a\x1b[2J\x9b2J\x07\x7f\rb"
CONTROL_QUERY = f"""
    SELECT text AS user_id, text AS title, [text] AS list, {{'field': text}} AS struct,
        MAP {{text: 1}} AS map, to_json(text) AS json, 1 AS "{CONTROL_TEXT}"
    FROM (SELECT '{CONTROL_TEXT}' AS text)
"""


@pytest.mark.parametrize("output_format", ["csv", "json", "table"])
def test_stdout_has_no_control_characters(cli, output_format):
    stdout = cli("sql", CONTROL_QUERY, "--format", output_format).out

    controls = {character for character in stdout if unicodedata.category(character) == "Cc"}
    assert controls <= {"\t", "\n"} and "user_id" in stdout


def test_control_characters_are_preserved_by_json_and_files(cli):
    (printed_row,) = json.loads(cli("sql", CONTROL_QUERY, "--format", "json").out)
    assert printed_row["user_id"] == printed_row["json"] == CONTROL_TEXT
    assert printed_row[CONTROL_TEXT] == 1
    assert "--output" in cli("sql", CONTROL_QUERY).err

    cli("sql", CONTROL_QUERY, "--output", "rows.csv")
    with Path("rows.csv").open(encoding="utf-8", newline="") as file:
        assert next(csv.DictReader(file))["user_id"] == CONTROL_TEXT


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'=cmd()'", "'=cmd()"),
        ("'=cmd()'::BLOB", "'=cmd()"),
        ("'=cmd()'::VARIANT", "'=cmd()"),
        ("union_value(text := '=cmd()')", "'=cmd()"),
        ("'=cmd()'::ENUM('=cmd()')", "'=cmd()"),
        ("-5", "-5"),
        ("-INTERVAL 1 DAY", "-1 day"),
    ],
)
def test_csv_escapes_formulas_in_the_header_and_in_any_type(cli, expression, expected):
    query = f'SELECT {expression} AS "=SUM(1)", 1 AS "@a", 2 AS "a=b"'
    stdout = cli("sql", query).out
    cli("sql", query, "--output", "rows.csv")

    header = ["'=SUM(1)", "'@a", "a=b"]
    assert list(csv.reader(io.StringIO(stdout))) == [header, [expected, "1", "2"]]
    assert Path("rows.csv").read_text("utf-8") == stdout
