"""Each command's output and errors, against the Python API."""

import csv
import io
import json
import re
import subprocess

import duckdb
import pytest

import cfsql
from cfsql.cli.app import COMMANDS
from tests.support import CFSQL, ROOT, fetch_column, make_catalog, make_clustered_ratings


def parse_csv_output(output):
    return list(csv.DictReader(io.StringIO(output.out)))


def parse_ids(output, name="item_id"):
    return [int(row[name]) for row in parse_csv_output(output)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "movies.duckdb"
    with cfsql.train(
        None, make_clustered_ratings(), path=path, items=make_catalog(range(1, 41))
    ) as model:
        yield model


@pytest.mark.slow
def test_demo_recommends_science_fiction_and_responds_to_clicks(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")  # so that no title is wrapped
    output = cli("demo").out
    with cfsql.open_model("cfsql-demo/movies.duckdb") as model:
        recommendations = model.recommend(1).join(model.view("items"), "item_id").to_dicts()
        genres = dict(model.view("items").select("title, genres").fetchall())
        info = model.info()
    assert all(row["title"] in output and "Sci" in row["genres"] for row in recommendations)
    assert "simulated" in output
    assert len(duckdb.connect().sql(output.partition("no Python:")[2])) == 10

    click_table = output.partition("then Toy Story")[2].partition("Try next")[0]
    rows = [re.split(r"\s{2,}", line.strip()) for line in click_table.strip().splitlines()[1:]]
    _, before, first, second = zip(*rows, strict=True)
    assert len(before) == 5 and len({before, first, second}) == 3
    assert all("Science Fiction" in genres[title] for title in first[:3])
    assert any("Animation" in genres[title] for title in second[:3])

    # The model detects the sample's trend and sequences.
    ndcg = json.loads(info["validation_ndcg"])
    assert 0 < float(info["popular_half_life"]) < 120 and ndcg["auto"] > 1.5 * ndcg["als"]


@pytest.mark.slow
def test_train_logs_input_and_options_to_stderr(cli):
    output = cli(
        "train",
        ROOT / "data" / "ratings.csv",
        "m.duckdb",
        "--algorithm",
        "popular",
        "--half-life",
        30,
    )
    assert output.out == ""
    assert "explicit ratings from 1 to 5" in output.err and "popular, half-life 30" in output.err


def test_recommend_prints_macro_rows_with_titles(cli, model):
    rows = parse_csv_output(cli("recommend", model.path, 1, "-n", 3))
    assert list(rows[0]) == ["user_id", "item_id", "rank", "score", "method", "title"]
    expected = [
        (str(item), score, f"Film {item}")
        for _, item, _, score, _ in model.recommend(1, 3).fetchall()
    ]
    assert [(row["item_id"], float(row["score"]), row["title"]) for row in rows] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        ("recommend 2 1 -n 2", lambda model: model.recommend_for([1, 2], 2)),
        ("recommend --all -n 1", lambda model: model.recommend_all(1)),
        (
            "recommend --given 3=5 --given 1=1 --given 6",
            lambda model: model.recommend_given([3, 1, 6], [5, 1, 5]),
        ),
        ("recommend 1 --seen only", lambda model: model.recommend(1, seen="only")),
        (
            "recommend --where year>2010",
            lambda model: model.recommend(None, among=model.view("items").filter("year > 2010")),
        ),
        (
            "recommend 99 --among 4 --among 5 --among 6 --excluding 5 --pinned 6",
            lambda model: model.con.sql("SELECT unnest([6, 4]) AS item_id"),
        ),
        ("recommend 1 --recent 2 --recent 5", lambda model: model.recommend(1, recent=[2, 5])),
        ("similar --item 3", lambda model: model.similar_items(3)),
        ("reasons 3 9", lambda model: model.reasons(3, 9)),
    ],
)
def test_commands_match_python_api(cli, model, arguments, call):
    command, *flags = arguments.split()
    assert parse_ids(cli(command, model.path, *flags)) == fetch_column(call(model)) != []


@pytest.mark.slow
def test_recent_items_affect_list_and_are_excluded(cli, model):
    for group in range(3):
        output = cli("recommend", model.path, "--recent", 3 + group, "--recent", 777, "-n", 3)
        assert {item % 3 for item in parse_ids(output)} == {group} and 3 + group not in parse_ids(
            output
        )
        assert "no such item: '777'" in output.err
    best = parse_ids(cli("recommend", model.path, 1))[0]
    assert best not in parse_ids(cli("recommend", model.path, 1, "--recent", best))


@pytest.mark.slow
def test_recent_items_are_ordered_oldest_first(cli, tmp_path):
    steps = [f"{user},{user % 2 * 10 + step},{step}" for user in range(20) for step in (1, 2, 3)]
    (tmp_path / "r.csv").write_text("\n".join(["user_id,item_id,step", *steps]))
    cli("train", "r.csv", "m.duckdb", "--algorithm", "sequence", "--order-col", "step")
    for older, newer in ((1, 11), (11, 1)):
        output = cli("recommend", "m.duckdb", "--recent", older, "--recent", newer, "-n", 1)
        assert parse_ids(output) == [newer + 1]


def test_similar_users_and_info_match_python_api(cli, model):
    assert parse_ids(cli("similar", model.path, "--user", 3), "user_id") == fetch_column(
        model.similar_users(3), "user_id"
    )
    assert {
        row["key"]: row["value"] or None for row in parse_csv_output(cli("info", model.path))
    } == model.info()


def test_predict_accepts_one_pair_or_file_and_preserves_order(cli, model, tmp_path):
    (row,) = json.loads(cli("predict", model.path, 1, 2, "--format", "json").out)
    assert row == {
        "user_id": 1,
        "item_id": 2,
        "predicted": model.predict(1, 2),
        "method": "auto",
        "title": "Film 2",
    }
    (tmp_path / "pairs.csv").write_text("Customer ID,Product ID,note\n9,1,a\nnobody,2,b\n1,2,c\n")
    rows = parse_csv_output(cli("predict", model.path, "--pairs", "pairs.csv"))
    assert [(row["note"], row["method"]) for row in rows] == [
        ("a", "auto"),
        ("b", "baseline"),
        ("c", "auto"),
    ]


@pytest.mark.parametrize("name", ["it's.parquet", "lists.csv", "lists.json"])
def test_output_files_contain_same_rows(cli, model, name):
    assert cli("recommend", model.path, "--all", "--output", name).out == ""
    assert fetch_column(duckdb.connect().sql(f'FROM "{name}"')) == fetch_column(
        model.recommend_all()
    )


@pytest.mark.slow
def test_output_never_overwrites_an_input_or_a_model(cli, tmp_path):
    for name in ("ratings.csv", "pairs.csv"):
        (tmp_path / name).write_text("user_id,item_id,rating\n1,2,3\n")
    cli("train", "ratings.csv", "m.duckdb", "--algorithm", "popular")
    cli("train", "ratings.csv", "other.json", "--algorithm", "popular")
    cli("load", "ratings.csv", "--store", "store")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for target in (
        "ratings.csv",
        "./pairs.csv",
        "m.duckdb",
        "other.json",
        "store/x.parquet",
        "no/x.csv",
    ):
        cli("predict", "m.duckdb", "--pairs", "pair*.csv", "--output", target, status=1)
    cli("sql", "FROM 'pairs.csv' LIMIT 0", "--output", "pairs.csv", status=1)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.slow
def test_titles_are_escaped_and_ids_are_preserved(cli, tmp_path):
    titles = {"=1+1": "=HYPERLINK(1)", "-5": "\x1b[2J[bold]Loud[/bold]", "a'; DROP --": '@x, "y"'}
    with (tmp_path / "items.csv").open("w") as items, (tmp_path / "r.csv").open("w") as ratings:
        csv.writer(items).writerows([("item_id", "title"), *titles.items()])
        csv.writer(ratings).writerows(
            [("user_id", "item_id", "rating"), *((1, item, 5) for item in titles)]
        )
    cli("train", "r.csv", "m.duckdb", "--items", "items.csv", "--algorithm", "popular")
    assert {
        row["item_id"]: row["title"] for row in parse_csv_output(cli("recommend", "m.duckdb", 2))
    } == {
        "'=1+1": "'=HYPERLINK(1)",
        "-5": "\ufffd[2J[bold]Loud[/bold]",
        "a'; DROP --": '\'@x, "y"',
    }
    table_text = cli("recommend", "m.duckdb", 2, "--format", "table").out
    assert "\x1b" not in table_text and "[bold]Loud[/bold]" in table_text
    json_rows = json.loads(cli("recommend", "m.duckdb", 2, "--format", "json").out)
    assert {row["item_id"]: row["title"] for row in json_rows} == titles


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recommend missing.duckdb 1", "no model file missing.duckdb"),
        ("recommend MODEL 1 --all", "only one of the three"),
        ("recommend MODEL 1 2 --recent 3", "applies to one user"),
        ("recommend MODEL --all --recent 3", "applies to one user"),
        ("recommend MODEL --given 1 --recent 3", "applies to one user"),
        ("recommend MODEL 1 --where colour=1", "Available columns: item_id, title"),
        ("recommend MODEL 1 --memory-limit lots", "a size such as 4GB"),
        ("recommend MODEL 1 --format xml", "table, csv, json"),
        ("similar MODEL --item 777", "knows no item '777'"),
        ("predict MODEL 1", "a USER and an ITEM"),
        ("train missing.csv m.duckdb", "missing.csv"),
        ("train missing.csv m.duckdb --algorithm asl", "Did you mean als"),
        ("train missing.csv no/folder/m.duckdb", "Cannot write in the directory"),
        ("train orders picks --db missing.duckdb", "no database missing.duckdb"),
        ("sql SELEKT", "syntax error"),
    ],
)
def test_error_has_at_most_two_lines_and_writes_nothing(cli, model, tmp_path, arguments, message):
    output = cli(
        *(model.path if argument == "MODEL" else argument for argument in arguments.split()),
        status=1,
    )
    assert output.out == "" and output.err.startswith("Error: ") and message in output.err
    assert len(output.err.splitlines()) <= 2 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_rejects_unknown_flags(cli, command):
    assert COMMANDS[command][:30] in cli(command, "--help").out
    assert "--nonsense" in cli(command, "--nonsense", status=2).err


@pytest.mark.slow
def test_closed_pipe_prints_no_error():
    command = [*CFSQL, "sql", "FROM range(1000000)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"range\n"
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.slow
def test_one_list_loads_no_heavy_library(model):
    command = [CFSQL[0], "-X", "importtime", CFSQL[1], "recommend", model.path, "1"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "duckdb" in imported_modules and not imported_modules & {
        "numpy",
        "pyarrow",
        "sqlglot",
        "rich",
        "pyspark",
        "pandas",
    }


@pytest.mark.slow
def test_output_never_overwrites_files_of_training_directory_or_glob(cli, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "1.csv").write_text("user_id,item_id,rating\n1,2,3\n")
    for source in ("logs", "logs/*.csv"):
        cli("train", source, "m.duckdb", "--algorithm", "popular")
        assert "is kept" in cli("recommend", "m.duckdb", 1, "--output", "logs/1.csv", status=1).err


def test_warning_lists_unknown_items(cli, model):
    output = cli("recommend", model.path, "--given", "3=five", "--excluding", "1,2", "--among", 4)
    assert output.err.strip().endswith("'1,2', '3=five'")


@pytest.mark.slow
def test_forget_reports_count_and_erases_ids_from_item_attributes(cli, tmp_path):
    lines = ["o-secret,a,Mug,1,c-secret", "o-secret,b,Pot,2,c-secret", "o2,b,Pot,1,other"]
    header = "InvoiceNo,StockCode,Description,Quantity,CustomerID"
    (tmp_path / "orders.csv").write_text("\n".join([header, *lines]))
    cli("load", "orders.csv", "--store", "store")
    cli("train", "orders.csv", "m.duckdb", "--items", "orders.csv")
    for target in ("store", "m.duckdb"):
        assert "Erased 1 of the 2" in cli("forget", target, "--user", "c-secret", "typo").err
    assert b"-secret" not in (tmp_path / "m.duckdb").read_bytes()
    assert "Delete the model" in cli("forget", "m.duckdb", "--user", "other", status=1).err


@pytest.mark.slow
def test_show_sql_prints_each_query_with_its_file(cli, tmp_path):
    (tmp_path / "r.csv").write_text("user_id,item_id,rating\n1,2,3\n")
    output = cli("train", "r.csv", "m.duckdb", "--algorithm", "popular", "--show-sql").err
    assert "/* sql/training/ratings/scale.sql */\nSELECT" in output
    output = cli("recommend", "m.duckdb", 1, "-n", 200, "--show-sql").err
    assert """FROM "m"."recommend"('1', n := 200);""" in output
