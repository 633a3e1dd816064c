"""Renders the templates under sql/, resolves the names in them, and composes the results."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

ENTITY_TYPES = ("user", "item")

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
# A wheel has sql/ and data/ inside the package; a checkout has them beside it.
ASSET_DIRECTORY = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "sql").is_dir() else _PACKAGE_DIRECTORY.parent
)

# Strings and comments match first, so that nothing inside them is replaced.
_PLACEHOLDER = re.compile(r"('[^']*')|--.*|\$(\w+)|\b(model|algorithm)\.(\w+)|\{\{ (\S+) \}\}")
_SECTION_HEADER = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_LEADING_WITH = re.compile(r"(/\* \S+ \*/\s*)?WITH\s")


class Sql(str):
    """Text that is already SQL, such as a quoted name, and is not quoted again as a parameter."""


class TableName(Sql):
    """The name of an existing table or view. The step that creates it returns it."""


class Materialized(Sql):
    """A query that becomes a MATERIALIZED CTE. Any other becomes NOT MATERIALIZED."""


@dataclass(frozen=True)
class ObjectNames:
    """Maps the logical names in SQL files to the names in the database.

    `model.items` is shared by all algorithms; `algorithm.neighbors` belongs to the algorithm that
    renders the file. A macro resolves its tables in the caller's database, so names are qualified
    with `model_name`. They also end in `build_tag`, which is unique to one training run: a second
    copy attached under another alias then fails, instead of reading the first one's tables.

    IMPORT DATABASE creates macros in the order of their names, so each must sort after those
    that it calls. The prefix sorts internal macros before the public ones.
    """

    model_name: str
    build_tag: str = field(default_factory=lambda: os.urandom(4).hex())

    def get_internal_name(self, logical_name: str, owner: str = "") -> Sql:
        prefix = f"_{owner.replace('-', '_')}" if owner else ""
        return quote_identifier(self.model_name, f"cfsql{prefix}_{logical_name}_{self.build_tag}")

    def get_public_name(self, name: str) -> Sql:
        return quote_identifier(self.model_name, name)


class UnqualifiedNames(ObjectNames):
    """Resolves `model.x` to `x`, for objects that are not stored in a model."""

    def get_internal_name(self, logical_name: str, owner: str = "") -> Sql:
        return Sql(logical_name)


@dataclass(frozen=True)
class SqlRenderer:
    """Renders files of sql/ with a set of default `parameters`.

    `object_names` resolves `model.x`, and `algorithm.x` for the algorithm named `owner`.
    Without it, both are left as they are.
    """

    object_names: ObjectNames | None = None
    owner: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def with_parameters(self, **parameters: Any) -> Self:
        return replace(self, parameters={**self.parameters, **parameters})

    def render(self, path: str, /, *, tables: Any = None, **parameters: Any) -> Sql:
        """Return the text of sql/`path`, or of one section if `path` ends in `#name`.

        Each `$parameter` becomes a constant, because a stored macro cannot hold a bound value.
        `{{ path }}` includes another file, with the same parameters. `tables` maps table names
        in the file to the queries or tables that they stand for (see `prepend_ctes`).
        """

        def substitute(match: re.Match[str]) -> str:
            string, parameter, scope, name, included_path = match.groups()
            if included_path:
                return self.render(included_path, **parameters)
            if parameter:
                source = parameters if parameter in parameters else self.parameters
                return format_literal(source[parameter])
            if scope and self.object_names:
                owner = self.owner if scope == "algorithm" else ""
                return self.object_names.get_internal_name(name, owner)
            return match[0] if scope else string or ""

        text = _PLACEHOLDER.sub(substitute, read_template(path)).strip()
        return prepend_ctes(tables or {}, f"/* sql/{path} */\n{text}")


def render_sql(path: str, /, object_names: Any = None, **parameters: Any) -> Sql:
    """Render one file with no default parameters. See `SqlRenderer.render`."""
    return SqlRenderer(object_names).render(path, **parameters)


@cache
def read_template(path: str) -> str:
    """Return the unrendered text of sql/`path`. A section starts at its line `-- name: x`."""
    file_path, _, section = path.partition("#")
    text = (ASSET_DIRECTORY / "sql" / file_path).read_text(encoding="utf-8")
    if not section:
        return text
    _, *names_and_bodies = _SECTION_HEADER.split(text)
    return dict(zip(names_and_bodies[::2], names_and_bodies[1::2], strict=True))[section]


def quote_identifier(*parts: str) -> Sql:
    """Return the dotted name of `parts`, each one quoted."""
    return Sql(".".join('"' + part.replace('"', '""') + '"' for part in parts))


def format_literal(value: object) -> Sql:
    """Return `value` as a SQL constant. Anything but None, a number or a list becomes a string."""
    match value:
        case Sql():
            return value
        case None:
            return Sql("NULL")
        case bool():
            return Sql(str(value).upper())
        case Integral():
            return Sql(f"({value})" if int(value) < 0 else str(value))
        case Real() if math.isfinite(value):
            text = repr(float(value))  # with an exponent it is a DOUBLE, not a DECIMAL
            return Sql(f"({text})" if "e" in text else f"({text}e0)")
        case Real():
            return Sql(f"CAST('{value}' AS DOUBLE)")
        case list() | tuple():
            return Sql(f"[{', '.join(map(format_literal, value))}]")
    return Sql("'" + str(value).replace("'", "''") + "'")


def join_sql(parts: Iterable[str], separator: str = ", ") -> Sql:
    return Sql(separator.join(parts))


def build_union(*queries: str) -> Sql:
    return join_sql(queries, "\nUNION ALL BY NAME\n")


def add_column_aliases(table: str, **columns: str) -> Sql:
    """Return a query of `table` that also has each of `columns` under its keyword's name."""
    aliases = (f"{column} AS {alias}" for alias, column in columns.items())
    return Sql(f"SELECT {', '.join(aliases)}, * FROM {table}")


def prepend_ctes(tables: Mapping[str, str], query: str) -> Sql:
    """Return `query` after a CTE for each entry of `tables`, whose value is a query or a table.

    Each CTE may read the earlier ones. A table that already has its entry's name needs no CTE.
    """
    ctes = ",\n".join(_format_cte(name, rows) for name, rows in tables.items() if name != rows)
    if not ctes:
        return Sql(query)
    leading_with = _LEADING_WITH.match(query)
    if not leading_with:
        return Sql(f"WITH {ctes}\n{query}")
    if query.startswith("RECURSIVE", leading_with.end()):
        return Sql(f"WITH {ctes}\nSELECT * FROM (\n{query}\n)")
    return Sql(f"WITH {ctes},\n{leading_with[1] or ''}{query[leading_with.end() :]}")


def _format_cte(name: str, rows: str) -> str:
    if not rows.startswith(("/*", "SELECT ", "FROM ", "WITH ")):
        return f"{name} AS NOT MATERIALIZED (SELECT * FROM {rows})"
    return f"{name} AS {'' if isinstance(rows, Materialized) else 'NOT '}MATERIALIZED (\n{rows}\n)"


def select_entities(entity_type: str, table: str = "") -> Sql:
    """Return a query of the users or the items, with the columns `idx` and `id`."""
    return add_column_aliases(
        table or f"{entity_type}s", idx=f"{entity_type}_idx", id=f"{entity_type}_id"
    )
