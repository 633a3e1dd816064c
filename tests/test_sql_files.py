"""Every template under sql/ parses, and a search for its path finds the code that uses it."""

import re

import duckdb

from cfsql.db.templates import ASSET_DIRECTORY, read_template

SQL_DIRECTORY = ASSET_DIRECTORY / "sql"
PATHS = [path.relative_to(SQL_DIRECTORY).as_posix() for path in SQL_DIRECTORY.rglob("*.sql")]


def list_templates(path):
    """Return `path#name` for each section of a file, or `path` if it has none."""
    sections = re.findall(r"^-- name: (\w+)$", read_template(path), re.MULTILINE)
    return [f"{path}#{section}" for section in sections] or [path]


def expand_template(path):
    """Return a template's text with its includes, and with a name in place of each parameter."""
    text = re.sub(r"--.*", "", read_template(path))
    text = re.sub(r"\{\{ (\S+) \}\}", lambda match: expand_template(match[1]), text)
    text = re.sub(r"(FROM|JOIN|AS|MATERIALIZED) \(\$\w+\)", r"\1 (FROM subquery)", text)
    return re.sub(r"(?<!')\$(\w+)", r"parameter_\1", text)


def find_parse_error(text):
    is_statement = re.match(r"\s*(SELECT|FROM|WITH|CREATE|INSERT|UPDATE|UNPIVOT|PIVOT)\b", text)
    try:
        statements = duckdb.extract_statements(text if is_statement else f"SELECT {text}")
    except duckdb.ParserException as error:
        return str(error)
    return None if len(statements) == 1 else f"{len(statements)} statements"


def read_source_code():
    paths = [*(ASSET_DIRECTORY / "cfsql").rglob("*.py"), *SQL_DIRECTORY.rglob("*.sql")]
    return "\n".join(path.read_text("utf-8") for path in paths)


def test_every_template_is_one_statement_or_select_list():
    templates = [template for path in PATHS for template in list_templates(path)]
    errors = {template: find_parse_error(expand_template(template)) for template in templates}
    assert templates
    assert {template: error for template, error in errors.items() if error} == {}


def test_every_file_is_referenced_by_its_full_path():
    referenced_paths = re.findall(r'(?:"|\{\{ )(\w+/[\w/]+\.sql)', read_source_code())
    assert set(PATHS) == set(referenced_paths)


def test_every_path_in_a_comment_exists():
    references = re.findall(r"\bsql/([\w/]*\w(?:\.sql(?:#\w+)?)?)", read_source_code())
    templates = {template for path in PATHS for template in list_templates(path)}
    missing = {path for path in references if not (SQL_DIRECTORY / path).exists()} - templates
    assert missing == set()
