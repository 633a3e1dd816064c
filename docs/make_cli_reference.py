"""Writes cli.md from the commands' own --help: python -m docs.make_cli_reference"""

from pathlib import Path

from typer.testing import CliRunner

from cfsql.cli.app import COMMANDS, build_app

PAGE = Path(__file__).with_name("cli.md")
INTRODUCTION = """\
# Command-line reference

```sh
cfsql train data/ratings.csv movies.duckdb --items data/films.csv
cfsql recommend movies.duckdb 42 -n 5
cfsql recommend movies.duckdb --all --output picks.parquet
```

The sections below are generated from `--help`.

Results go to stdout: a table on a terminal, CSV in a pipe. Messages and progress bars go to stderr.
An error exits with status 1, a usage error with 2, a stop by `--guard` with 3, and Ctrl-C with 130.

In CSV, a cell or a column name that a spreadsheet would run as a formula gets a `'` before it. On
stdout, control characters are replaced in CSV and tables, and escaped in JSON. JSON and Parquet
hold all text exactly.

`--output` and `--report` replace only an empty file or cfsql's own output. With `--force` they
replace any file but a database, a command's input, or a file that the model learned from.
"""


def render_reference() -> str:
    app, sections = build_app(), [INTRODUCTION]
    for name in COMMANDS:
        result = CliRunner().invoke(app, [name, "--help"], prog_name="cfsql", terminal_width=100)
        sections.append(f"## `cfsql {name}`\n\n```text\n{result.output}```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render_reference(), encoding="utf-8")
