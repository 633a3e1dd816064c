"""Runs the sh, sql and python blocks of the README and the guides, in order, in a temporary directory.

A comment on the line above a block changes how it is run:
    <!-- not run -->                          skips it: an install, a download
    <!-- run: cfsql sql --db shop.duckdb -->  pipes it to that command
Otherwise each sql block goes to a new stock `duckdb`, and a page's python blocks share their names.
A text block straight after a block is what it prints. Only words and numbers (to two places) are
compared, so a table stands for CSV, and ... stands for anything.
"""

import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from docs.make_cli_reference import PAGE, render_reference
from tests.support import CFSQL, ROOT

PAGES = [ROOT / "README.md"]
PAGES += [ROOT / f"docs/{page}.md" for page in ("auto", "content", "factors", "neighborhoods")]
PAGES += [
    ROOT / f"docs/{page}.md" for page in ("cli", "columns", "models", "python", "sources", "sql")
]
PAGES += [
    page for page in sorted(ROOT.glob("docs/guides/*.md")) if page.stem != "dbt"
]  # see test_dbt.py
BLOCK = re.compile(
    r"^(?:<!-- (?:(?P<skipped>not run)|run: (?P<command>[^\n]+)) -->\s+)?"
    r"```(?P<language>sh|sql|python)\n(?P<code>.*?)^```\n"
    r"(?:\s*```text\n(?P<printed>.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)


# Five pages start with this command, which takes most of their time, so it runs only once.
SHARED_COMMAND = "cfsql train data/ratings.csv movies.duckdb --items data/films.csv"


@pytest.fixture(scope="module")
def shared_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("docs")
    shutil.copytree(ROOT / "data", directory / "data")
    subprocess.run([*CFSQL, *SHARED_COMMAND.split()[1:]], cwd=directory, check=True)
    return directory / "movies.duckdb"


def normalize_output(text):
    text = re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.2f}", text)
    return "".join(f" {word}" for word in re.findall(r"\w+(?:\.\d+)?", text))


def is_matching_output(printed, expected):
    pattern = "( .*)?".join(re.escape(normalize_output(part)) for part in expected.split("..."))
    return bool(re.fullmatch(pattern, normalize_output(printed)))


def run_block(block, namespace):
    if block["language"] == "python":
        with redirect_stdout(io.StringIO()) as printed:
            exec(block["code"], namespace)
        return printed.getvalue()
    command = block["command"] or ("duckdb" if block["language"] == "sql" else None)
    command = command and re.sub(r"^duckdb", "duckdb -bail -csv", command)
    process = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", command or block["code"]],
        input=block["code"] if command else "",
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, f"{block['code']}\n{process.stdout}\n{process.stderr}"
    return process.stdout


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_page_runs_and_prints_what_it_shows(page, shared_model, tmp_path, monkeypatch):
    for directory in ("data", "docs/guides"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    text = page.read_text("utf-8").replace(f"{SHARED_COMMAND}\n", f"cp '{shared_model}' .\n", 1)
    blocks = [block for block in BLOCK.finditer(text) if not block["skipped"]]
    assert blocks
    namespace = {}
    for block in blocks:
        printed = run_block(block, namespace)
        if block["printed"]:
            assert is_matching_output(printed, block["printed"]), (
                f"{block['code']}\nprinted:\n{printed}"
            )


def test_other_output_does_not_match():
    printed = "rank,score\n1,0.25\n2,0.5\n"
    assert is_matching_output(printed, "rank  score\n────\n1  0.25\n...")
    assert not any(
        is_matching_output(printed, wrong)
        for wrong in ("rank score 1 0.25", "rank score 1 0.2 ...")
    )


@pytest.mark.slow
def test_the_cli_reference_is_current():
    assert PAGE.read_text("utf-8") == render_reference(), "run: python -m docs.make_cli_reference"


def test_every_link_has_an_existing_file_and_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in slugs, f"{page}: {path}#{anchor}"
