"""Parses and runs SQL scripts that mix CREATE MODEL and DROP MODEL with DuckDB's statements.

sqlglot's DuckDB dialect does not parse CREATE MODEL, and its BigQuery dialect would rewrite the
SELECT. So sqlglot only tokenizes, and parses OPTIONS; all other text goes to DuckDB unchanged.
"""

import re
from dataclasses import dataclass
from typing import Any

import duckdb
import sqlglot
from duckdb import StatementType
from sqlglot import exp
from sqlglot.tokens import Token, TokenType

import cfsql
from cfsql.db.connection import Connection, Relation
from cfsql.db.progress import log
from cfsql.db.templates import format_literal
from cfsql.errors import CfsqlError, format_suggestion, option_formatter
from cfsql.models.location import MODEL_FILE_SUFFIX, validate_model_name
from cfsql.models.schema_storage import SchemaLocation
lazy from cfsql.sources.readers.discovery import bind_query
lazy from cfsql.training.config import PublishOptions, list_option_groups

_CREATE_SYNTAX = (
    "CREATE [OR REPLACE] MODEL [IF NOT EXISTS] name [OPTIONS (name = value, ...)] AS SELECT ..."
)
_QUERY_TYPES = (StatementType.SELECT, StatementType.EXPLAIN)
_SESSION_TYPES = (
    StatementType.ATTACH,
    StatementType.DETACH,
    StatementType.EXPORT,
    StatementType.LOAD,
    StatementType.SET,
    StatementType.TRANSACTION,
)


@dataclass(frozen=True)
class CreateModel:
    name: str
    options: dict[str, Any]
    query: str
    or_replace: bool
    if_not_exists: bool


@dataclass(frozen=True)
class DropModel:
    name: str
    if_exists: bool


Statement = CreateModel | DropModel | str


def execute(con: Connection, script: str) -> Relation | None:
    """Run a SQL script that may contain CREATE MODEL and DROP MODEL, up to its first error.

    Args:
        con: The connection that runs the statements. Models are schemas of its current database.
        script: Statements separated by semicolons.

    Returns:
        The rows of the last statement, or None if it returns none.

    Raises:
        CfsqlError: The script cannot be tokenized, or a model statement is invalid or fails.
        duckdb.Error: Another statement fails.
    """
    rows = None
    for statement in parse_script(script):
        if rows is not None:
            rows.materialize()  # a query is lazy, but one that fails must stop the script
        rows = run_statement(con, statement, {})
    return rows


def run_statement(
    con: Connection, statement: Statement, default_options: dict[str, Any]
) -> Relation | None:
    """Run `statement` and return its rows, if any. `default_options` apply to CREATE MODEL."""
    con.complete()
    if isinstance(statement, str):
        is_query = con.extract_statements(statement)[-1].type in _QUERY_TYPES
        rows = con.sql(statement)
        is_status = rows is None or rows.columns in (["Count"], ["Success"])
        return None if is_status and not is_query else rows
    location = SchemaLocation(con, validate_model_name(statement.name))
    exists = location.read_manifest() is not None
    if isinstance(statement, DropModel):
        if exists:
            location.delete()
        elif not statement.if_exists:
            raise CfsqlError(
                f"There is no model {location.name}. To ignore this, use DROP MODEL IF EXISTS."
            )
    elif not exists or statement.or_replace:
        _create_model(con, statement, default_options)
    elif not statement.if_not_exists:
        raise CfsqlError(
            f"The model {location.name} exists. To retrain it, use CREATE OR REPLACE MODEL."
        )
    return None


def _create_model(con: Connection, statement: CreateModel, default_options: dict[str, Any]) -> None:
    groups: list[Any] = [*list_option_groups(), PublishOptions]
    names = (name for group in groups for name in group.get_fields())
    valid_names = ["items", "users", *dict.fromkeys(names)]
    for name in statement.options:
        if name.rpartition(".")[2] not in valid_names:  # als.factors is for one part of a hybrid
            raise CfsqlError(f"There is no option {name!r}. {format_suggestion(name, valid_names)}")
    if statement.name.lower().endswith(MODEL_FILE_SUFFIX):
        raise CfsqlError("CREATE MODEL creates a schema, not a file. For a file, use cfsql train.")
    bind_query(con, statement.query)  # train would treat any other text as a file name
    format_outer_option = option_formatter.get()

    def format_sql_option(name: str, value: object) -> str:
        if name not in valid_names:  # of another command, such as update's force
            return format_outer_option(name, value)
        if value is None:
            return f"OPTIONS ({name})"
        literal = value if isinstance(value, int | float) else format_literal(value)
        return f"OPTIONS ({name} = {literal})"

    options = default_options | statement.options
    with option_formatter.set(format_sql_option):
        model = cfsql.train(con, statement.query, statement.name, **options)
    log.info("Created the model %s: %s.", model.name, model.manifest.format_algorithm())


def can_run_read_only(statements: list[Statement]) -> bool:
    """Return True if no statement writes to the database. Raises for a syntax error in any."""
    results = [isinstance(statement, str) and _is_read_only(statement) for statement in statements]
    return all(results)


def _is_read_only(statement: str) -> bool:
    statement_type = duckdb.extract_statements(statement)[-1].type
    tokens = [token.token_type for token in sqlglot.tokenize(statement, read="duckdb")]
    if statement_type == StatementType.CREATE:
        return tokens[3 if tokens[1] == TokenType.OR else 1] == TokenType.TEMPORARY
    if statement_type == StatementType.COPY:
        return tokens[1] == TokenType.L_PAREN or TokenType.FROM not in tokens
    if statement_type == StatementType.MULTI:  # DuckDB's type for any statement with a PIVOT
        return not {TokenType.CREATE, TokenType.INSERT, TokenType.ALTER} & set(tokens)
    return statement_type in _QUERY_TYPES or statement_type in _SESSION_TYPES


def parse_script(script: str) -> list[Statement]:
    """Split `script` into statements, and parse those about models. The others remain text."""
    try:
        tokens = sqlglot.tokenize(script, read="duckdb")
    except sqlglot.TokenError as error:
        raise CfsqlError("The SQL has a quote or a comment that is never closed.") from error
    statements: list[Statement] = []
    pending: list[Token] = []
    start = 0
    for token in [*tokens, Token(TokenType.SEMICOLON, ";", start=len(script))]:
        if token.token_type != TokenType.SEMICOLON:
            pending.append(token)
            continue
        if pending:
            model_statement = _parse_model_statement(_TokenStream(script, pending))
            statements.append(model_statement or script[start : token.start].strip())
        pending, start = [], token.start + 1
    return statements


@dataclass
class _TokenStream:
    """The unread tokens of one statement of `script`."""

    script: str
    tokens: list[Token]

    def accept(self, *keywords: str) -> bool:
        """Consume `keywords` and return True, if they are the next tokens."""
        next_tokens = self.tokens[: len(keywords)]
        if tuple(self.script[t.start : t.end + 1].upper() for t in next_tokens) != keywords:
            return False
        del self.tokens[: len(keywords)]
        return True

    def read_name(self) -> str:
        return self.tokens.pop(0).text if self.tokens else ""

    def read_parenthesized(self) -> str:
        """Consume and return the text up to the matching parenthesis, or "" if there is none."""
        depth = 0
        for index, token in enumerate(self.tokens):
            depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(token.token_type, 0)
            if depth == 0:
                text = self.script[self.tokens[0].start : token.end + 1]
                del self.tokens[: index + 1]
                return text
        return ""


def _parse_model_statement(stream: _TokenStream) -> CreateModel | DropModel | None:
    if stream.accept("DROP", "MODEL"):
        if_exists, name = stream.accept("IF", "EXISTS"), stream.read_name()
        if not name or stream.tokens:
            raise CfsqlError("DROP MODEL takes one name: DROP MODEL [IF EXISTS] name")
        return DropModel(name, if_exists)
    or_replace = stream.accept("CREATE", "OR", "REPLACE", "MODEL")
    if not (or_replace or stream.accept("CREATE", "MODEL")):
        return None
    if_not_exists, name = stream.accept("IF", "NOT", "EXISTS"), stream.read_name()
    if stream.accept("."):
        raise CfsqlError(
            f"Invalid model name {name}.{stream.read_name()}: a model is a schema of the current"
            " database.\nUse a name with no dot."
        )
    options = _parse_options(stream.read_parenthesized()) if stream.accept("OPTIONS") else {}
    if not stream.accept("AS") or not stream.tokens or (or_replace and if_not_exists):
        raise CfsqlError(f"Cannot parse CREATE MODEL {name}. The syntax is:\n{_CREATE_SYNTAX}")
    query = stream.script[stream.tokens[0].start : stream.tokens[-1].end + 1]
    return CreateModel(name, options, query, or_replace, if_not_exists)


def _parse_options(text: str) -> dict[str, Any]:
    """Parse `(a = 1, b = 'x')`. A value is a constant, or a list or struct of constants."""
    options: dict[str, Any] = {}
    try:
        for entry in sqlglot.parse_one(f"cfsql_options{text}", read="duckdb").expressions:
            if not isinstance(entry, exp.EQ | exp.PropertyEQ):
                raise ValueError(entry)
            name = re.sub(r"""["' ]""", "", entry.this.sql("duckdb")).lower()
            if name in options:
                raise ValueError(entry)
            options[name] = _evaluate_constant(entry.expression)
    except (sqlglot.ParseError, ValueError) as error:
        raise CfsqlError(
            f"Cannot parse OPTIONS {' '.join(text.split())}\n"
            "Name each option once, with a constant: (algorithm = 'item-knn', neighbors = 40)."
        ) from error
    return options


def _evaluate_constant(node: exp.Expr) -> Any:
    if isinstance(node, exp.Array | exp.Tuple):
        return [_evaluate_constant(element) for element in node.expressions]
    if isinstance(node, exp.Struct):
        return {entry.this.name: _evaluate_constant(entry.expression) for entry in node.expressions}
    if isinstance(node, exp.Paren):
        return _evaluate_constant(node.this)
    if isinstance(node, exp.Column):  # an unquoted word, or a table's qualified name
        return node.sql("duckdb") if node.table else node.name
    return node.to_py()
