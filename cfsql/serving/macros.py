"""The scalar macros of sql/serving/macros, which training and serving share."""

import re

from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.templates import ObjectNames, Sql, SqlRenderer, render_sql

_INTEGER_TYPE = re.compile(r"U?\w*INT(EGER)?|BIGNUM|DECIMAL\(\d+, ?0\)")


def build_id_parameters(names: ObjectNames, entity_type: str, id_type: str = "") -> dict[str, Sql]:
    """Return the parameters of the SQL files that apply to both users and items."""
    return {
        "to_id": names.get_internal_name(f"{entity_type}_id"),
        "to_key": names.get_internal_name(f"{entity_type}_key"),
        "from_key": names.get_internal_name(f"{entity_type}_out"),
        "id_type": Sql(id_type),
        "argument": Sql(entity_type),  # a call's parameter is named `user` or `item`
    }


def render_id_macros(names: ObjectNames, id_types: dict[str, str]) -> list[str]:
    """Return the statements that define model.user_id(x), model.item_key(x) and the like."""
    statements: list[str] = [render_sql("db/id_text.sql", names)]
    for entity_type, id_type in id_types.items():
        if id_type == "VARCHAR":
            sections = ["text_id", "text_key", "text_from_key"]
        else:
            cast = "integer_id" if _INTEGER_TYPE.fullmatch(id_type) else "other_id"
            sections = [cast, "identity_key", "identity_from_key"]
        if entity_type == "item":
            sections.append("item_list")
        sql = SqlRenderer(names, parameters=build_id_parameters(names, entity_type, id_type))
        statements += [sql.render(f"serving/macros/ids.sql#{section}") for section in sections]
    return statements


def render_rating_macros(names: ObjectNames, statistics: DatasetStatistics) -> list[str]:
    """Return the statements that define model.weight(rating), model.age(time) and the decays."""
    sql = SqlRenderer(names, parameters=statistics.to_sql_parameters())
    time_macros = ("age", "decay", "trend_decay")
    return [
        sql.render(f"serving/macros/weight.sql#{statistics.feedback}"),
        *(sql.render(f"serving/macros/time_decay.sql#{name}") for name in time_macros),
    ]
