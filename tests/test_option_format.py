"""Messages spell an option as their caller does."""

import ast
import re

import duckdb
import pytest

import cfsql
from cfsql import CfsqlError
from cfsql.cli.flags import format_flag
from cfsql.errors import format_option, option_formatter
from tests.support import ROOT


@pytest.mark.parametrize(
    ("arguments", "keyword", "flag"),
    [
        (["time_col"], "time_col=", "--time-col"),
        (["user_col", "Profile Name"], "user_col='Profile Name'", "--user-col 'Profile Name'"),
        (["user_col", 1], "user_col=1", "--user-col 1"),
        (["wide", True], "wide=True", "--wide"),
        (["con"], "con=", "--db"),
    ],
)
def test_format_option(arguments, keyword, flag):
    with option_formatter.set(format_flag):
        assert format_option(*arguments) == flag
    assert format_option(*arguments) == keyword


def test_each_interface_formats_the_option_and_leaves_the_value_unchanged(cli):
    ending = " takes a number from 0.001, not '--factors'."
    statement = (
        "CREATE MODEL m OPTIONS (half_life = '--factors') AS SELECT 1 AS user_id, 1 AS item_id"
    )
    assert cli("sql", statement, status=1).err == f"Error: OPTIONS (half_life){ending}\n"
    printed = cli("train", "a.csv", "m.duckdb", "--half-life", 0, status=1)
    assert printed.err.startswith("Error: --half-life takes")
    with pytest.raises(CfsqlError) as raised:
        cfsql.execute(duckdb.connect(), statement)
    assert str(raised.value) == f"OPTIONS (half_life){ending}"
    with pytest.raises(CfsqlError) as raised:
        cfsql.train(None, "a.csv", path="m.duckdb", half_life="--factors")
    assert str(raised.value) == f"half_life={ending}"


def iterate_message_strings(node):
    """Yield every string literal but docstrings and the --help text of an Option."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_docstring or (isinstance(node, ast.Call) and ast.unparse(node.func) == "Option"):
        return
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from iterate_message_strings(child)


@pytest.mark.slow
def test_no_message_outside_the_cli_has_a_literal_flag():
    flag_pattern = re.compile(r"(?<![\w-])--(?!db, or as con)([a-z]|$)")
    messages = [
        f"{path.name}: {text}"
        for path in (ROOT / "cfsql").rglob("*.py")
        if not path.is_relative_to(ROOT / "cfsql" / "cli")
        for text in iterate_message_strings(ast.parse(path.read_text(encoding="utf-8")))
        if flag_pattern.search(text)
    ]
    assert messages == [], "use cfsql.errors.format_option"
