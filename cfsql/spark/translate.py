"""Translates DuckDB's SQL into Spark's.

sqlglot silently passes unknown syntax through, and drops what Spark cannot express. So this is an
allowlist: syntax that means the same in both engines, and syntax that is rewritten here.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import sqlglot
from sqlglot import exp

from cfsql.errors import CfsqlError, format_option

_PORTABLE_NODES = """
    Select From Where Group Having Join With Union Subquery Table TableAlias Alias Column
    Identifier Star Literal Null Boolean Paren Tuple Array DataType DataTypeParam Window Ordered
    And Or Not EQ NEQ LT LTE GT GTE Is In Case If Coalesce Nullif Greatest Least
    Add Sub Mul Div Mod Neg Abs Pow Sqrt Exp Ln Log Floor Ceil Round Length Lower Trim
    Count Sum Avg Min Max StddevPop ArgMax ArrayAgg Filter RowNumber
    BitwiseAnd BitwiseRightShift ArraySize Explode GenerateSeries
    """
# Any other type, such as UUID or HUGEINT, would change values.
_PORTABLE_TYPES = (
    "BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL TEXT TIMESTAMPNTZ TIMESTAMPTZ ARRAY"
)
_TIME_FORMATS = {"%Y%m%d": "yyyyMMdd", "%Y%m%d%H%M%S": "yyyyMMddHHmmss"}
_MACRO = re.compile(r'.*?CREATE OR REPLACE MACRO .*?"(\w+)"\(([\w, ]*)\) AS\s(.*)', re.DOTALL)


class UntranslatableSqlError(CfsqlError):
    def __init__(self, node: exp.Expr) -> None:
        super().__init__(
            f"This SQL has no known equivalent on Spark: {node.sql('duckdb')[:200]}\n"
            f"Train without {format_option('spark')}."
        )


def parse_sql(query: str) -> exp.Expr:
    return sqlglot.parse_one(query, read="duckdb")


@dataclass(frozen=True)
class Macro:
    """A scalar macro of DuckDB's, which is inlined for Spark."""

    name: str
    parameters: list[str]
    body: str

    @classmethod
    def parse(cls, statement: str) -> Self:
        match = _MACRO.fullmatch(statement)
        assert match, statement
        return cls(match[1], match[2].split(", "), match[3])

    def bind_arguments(self, arguments: list[exp.Expr]) -> exp.Expr:
        values = dict(zip(self.parameters, arguments, strict=True))
        tree = exp.paren(parse_sql(self.body))
        for column in list(tree.find_all(exp.Column)):
            column.replace(exp.paren(values[column.name]))
        return tree


def translate_query(query: str, expand_macro: Callable[[exp.Dot], exp.Expr] | None = None) -> str:
    """Return a SELECT for Spark. Its tables are unordered, so ORDER BY stays only with LIMIT."""
    tree = parse_sql(query)
    for select in (tree, *(cte.this for cte in tree.find_all(exp.CTE))):
        if not select.args.get("limit"):
            select.set("order", None)
    while expand_macro and (call := tree.find(exp.Dot)):
        call.replace(expand_macro(call))
    for node in reversed(list(tree.walk())):  # children before their parents
        node.replace(_rewrite_node(node))
    return tree.sql("spark", identify=True, unsupported_level=sqlglot.ErrorLevel.RAISE)


def _rewrite_node(node: exp.Expr) -> exp.Expr:
    match node:
        case exp.Table() if node.db in ("model", "algorithm"):
            node.set("db", None)
        case exp.CTE():
            node.set("materialized", None)  # only a hint to DuckDB's planner
        case exp.Cast() if node.to.is_type(*exp.DataType.INTEGER_TYPES):
            # DuckDB rounds to even, where Spark truncates.
            cast = "try_cast" if isinstance(node, exp.TryCast) else "cast"
            dtype = node.to.sql("spark")
            rounded = f"{cast}(rint(cast(x AS DOUBLE)) AS {dtype})"
            fractional = "typeof(x) IN ('double', 'float') OR typeof(x) LIKE 'decimal%'"
            return _build_raw_sql(f"if({fractional}, {rounded}, {cast}(x AS {dtype}))", x=node.this)
        case exp.ArrayContains():  # on Spark, a NULL in the list makes a miss NULL
            return _build_raw_sql(
                "coalesce(array_contains(x, y), false)", x=node.this, y=node.expression
            )
        case exp.TimeToUnix():  # unix_timestamp would drop fractions of a second
            return _build_raw_sql("(unix_micros(cast(x AS TIMESTAMP)) / 1e6)", x=node.this)
        case exp.UnixToTime() if node.args.get("scale") == exp.UnixToTime.MICROS:
            return _build_raw_sql("cast(timestamp_micros(x) AS TIMESTAMP_NTZ)", x=node.this)
        case exp.Hash():
            # A different function of the same width. No caller depends on the values.
            return exp.Anonymous(this="xxhash64", expressions=node.expressions)
        case exp.Anonymous() | exp.StrToTime() if "try_strptime" in node.sql("duckdb").lower()[:12]:
            text, pattern = node.iter_expressions()
            if pattern.name not in _TIME_FORMATS:
                raise UntranslatableSqlError(node)
            parsed = f"try_to_timestamp(x, '{_TIME_FORMATS[pattern.name]}')"
            return _build_raw_sql(f"cast({parsed} AS TIMESTAMP_NTZ)", x=text)
        case exp.DataType() if node.this.name not in _PORTABLE_TYPES.split():
            raise UntranslatableSqlError(node)
        case exp.Order() if isinstance(node.parent, exp.Window):
            pass  # anywhere else, as in list(x ORDER BY y), the order would be lost
        case exp.Order() | exp.Limit() if _is_top_n(node.parent):
            pass
        case exp.Typeof(
            parent=exp.Lower(parent=exp.EQ(expression=exp.Literal(name="float" | "double")))
        ):
            pass  # the engines' names for most other types differ
        case exp.Star() if any(node.args.values()):
            raise UntranslatableSqlError(node.parent or node)
        case exp.Union() if node.args.get("by_name"):
            raise UntranslatableSqlError(node)
        case _ if type(node).__name__ not in _PORTABLE_NODES.split() and not isinstance(
            node, exp.Cast
        ):
            raise UntranslatableSqlError(node)
    return node


def _is_top_n(node: exp.Expr | None) -> bool:
    """Return True for ORDER BY with LIMIT. Unordered, each engine would select different rows."""
    return isinstance(node, exp.Select) and all(map(node.args.get, ("order", "limit")))


def _build_raw_sql(template: str, **arguments: exp.Expr) -> exp.Expr:
    """Return Spark SQL that sqlglot will not rewrite: `template`, with x and y substituted."""
    texts = {name: node.sql("spark", identify=True) for name, node in arguments.items()}
    return exp.Var(this=re.sub(r"\b[xy]\b", lambda name: texts[name[0]], template))
