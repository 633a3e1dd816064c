"""The commands that take re-ranking rules or several IDs."""

import csv
import io
import re
from pathlib import Path

import pytest

import cfsql
from tests.support import make_catalog, make_timestamped_ratings


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("lists") / "m.duckdb"
    with cfsql.train(
        None,
        make_timestamped_ratings(),
        path=path,
        algorithm="als",
        items=make_catalog(range(1, 41)),
    ) as model:
        yield model


@pytest.mark.slow
def test_each_command_prints_rows_of_its_method(cli, model):
    Path("margins.csv").write_text("SKU;Boost\n30;40,5\n4;0\n")
    Path("pairs.csv").write_text("user_id,item_id\n1,4\n2,5\n")
    Path("personal.csv").write_text("user_id,item_id,boost\n1,30,8\n1,30,5\n,31,20\n")
    flags = "--boost margins.csv --cap-by genre --cap 2 --diversity 0.3"
    rules = {"boost": {30: 40.5, 4: 0}, "cap_by": "genre", "cap": 2, "diversity": 0.3}
    expected = {
        f"recommend 1 {flags}": model.recommend(1, **rules),
        f"recommend --all {flags}": model.recommend_all(**rules),
        f"recommend --given 3 {flags}": model.recommend_given([3], **rules),
        f"similar --item 3 {flags}": model.similar_items(3, **rules),
        "similar --item 3 --item 4 -n 2": model.similar_items_for([3, 4], 2),
        "recommend 1 --promote 30 --promote 31 --promote-fraction 0.5": model.recommend(
            1, promote=[30, 31], promote_fraction=0.5
        ),
        "recommend 1 2 --boost personal.csv": model.recommend_for(
            [1, 2], boost={(1, 30): 40, 31: 20}
        ),
        "rank 1 777 5 6 --recent 3": model.rank_items(1, [777, 5, 6], recent=[3]),
        "reasons 999 9 --recent 3": model.reasons(999, 9, recent=[3]),
        "explain 1 5 --recent 3": model.explain_score(1, 5, recent=[3]),
        "similar --all -n 1": model.similar_items_for(range(1, 41), 1),
        f"trending --days 90 --excluding 7 {flags}": model.trending(
            days=90, excluding=[7], **rules
        ),
        "audience 3 -n 5 --seen include": model.audience(3, 5, seen="include"),
        "reasons --pairs pairs.csv": model.reasons_for(model.con.read_csv("pairs.csv")),
    }
    for line, rows in expected.items():
        command, *arguments = line.split()
        printed_rows = list(csv.reader(io.StringIO(cli(command, model.path, *arguments).out)))
        assert printed_rows[0][: len(rows.columns)] == rows.columns, line
        assert (
            [row[:2] for row in printed_rows[1:]]
            == [[*map(str, r[:2])] for r in rows.fetchall()]
            != []
        )


@pytest.mark.slow
def test_previous_output_is_replaced_and_boost_file_is_not(cli, model):
    Path("margins.csv").write_text("item_id,boost\n3,2\n")
    for command in (["trending"], ["audience", "3"], ["similar", "--all"], ["trending"]):
        cli(command[0], model.path, *command[1:], "--output", "out.csv")
    flags = ["--boost", "margins.csv", "--output", "margins.csv", "--force"]
    assert "is an input" in cli("trending", model.path, *flags, status=1).err


def test_train_help_is_grouped(cli):
    sections = re.split(r"\n(?=[A-Z].*:\n)", cli("train", "--help").out)

    assert len(sections) > 8
    assert max(len(re.findall(r"^  -", text, re.MULTILINE)) for text in sections) <= 15
