"""Chooses the columns of an items or users file: the ID, and an item's attributes and title."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from cfsql.db.progress import log
from cfsql.db.templates import Sql
from cfsql.errors import CfsqlError
from cfsql.sources.columns.mapping import find_column, format_columns, rank_columns_by_name
from cfsql.sources.columns.names import (
    has_any_word,
    is_frame_index_name,
    is_id_name,
    is_item_title_name,
    is_role_name,
    normalize_name,
    rank_name_match,
    split_words,
)
from cfsql.sources.columns.profile import (
    MIN_EVIDENCE_ROWS,
    ColumnProfile,
    TableProfile,
    draw_sample,
)
from cfsql.sources.ids import is_nested, render_as_id, render_as_text, render_blank_as_null
from cfsql.sources.options import ReadOptions
from cfsql.sources.table import SourceTable, get_view_column

# Any column of small integers matches dense IDs by coincidence, so it must match this many more.
_MIN_DENSE_GAIN = 10
_EVENT_WORDS = {"order", "invoice", "transaction", "session", "customer", "user", "review"}
_EVENT_WORDS |= {"email", "address", "phone"}
_TITLE_WORDS = {"name", "title", "headline", "nm"}
# With one of these words, a name such as author_name or file_name is not that of the item.
_OTHER_NAME_WORDS = {"author", "director", "owner", "host", "seller", "user", "customer", "contact"}
_OTHER_NAME_WORDS |= {"brand", "vendor", "supplier", "publisher", "category", "file", "image"}
_WEAK_TITLE_TIER = 3  # from this tier on, the values must confirm the name


@dataclass(frozen=True)
class KnownIds:
    """The IDs that an items or users file is expected to describe."""

    entity_type: str
    type_name: str
    query: Sql | None = None  # has the column `id`; None if there are no events to compare with
    is_update: bool = False  # then every ID of the file may be new
    attribute_names: Collection[str] = ()  # of the model's other columns, in lower case


@dataclass(frozen=True)
class _Match:
    """A row of sql/sources/attributes/id_matches.sql."""

    column_index: int
    distinct_count: int
    match_count: int
    known_count: int
    is_dense: bool

    @property
    def is_majority(self) -> bool:
        return 2 * self.match_count > self.known_count


def render_id(table: SourceTable, index: int, type_name: str) -> Sql:
    """Return an expression for a column as IDs of `type_name`, with NULL for an invalid ID."""
    text = render_as_text(get_view_column(index), table.column_types[index])
    return render_as_id(render_blank_as_null(text), type_name)


def choose_id_column(table: SourceTable, known: KnownIds) -> int:
    """Return the column with the best name, unless another clearly matches more known IDs."""
    headers, types, entity_type = table.column_names, table.column_types, known.entity_type
    default, *others = sorted(range(len(headers)), key=lambda i: _rank_id(headers[i], i, known))
    if known.query is None:
        return default
    name, default_name = headers[default], table.describe_column(default)
    (baseline,) = _count_matches(table, known, [default])
    # A bare `id`, or a first column with an unknown name, may be only a row number.
    margin = 2 if is_role_name(name, entity_type) else 1
    if margin * baseline.match_count >= baseline.known_count:
        return default
    others = [i for i in others if not (is_nested(types[i]) or _is_stored(headers[i], i, known))]
    better_matches = [
        match
        for match in _count_matches(table, known, others)
        if match.match_count > margin * baseline.match_count
        and _is_significant(headers, entity_type, match, baseline)
    ]
    is_explicit = name.lower() == f"{entity_type}_id"
    hint = f"Rename the column of ids to {entity_type}_id."
    if best := max(better_matches, key=lambda match: match.match_count, default=None):
        best_name = table.describe_column(best.column_index)
        comparison = (
            f"Of {best.known_count:,} known {entity_type} ids, {best_name} has"
            f" {best.match_count:,} and {default_name} has {baseline.match_count:,}."
        )
        if best.is_majority or not _is_entity_id_name(name, entity_type):
            log.warning(f"{table.label}: the {entity_type} id is {best_name}. {comparison}")
            return best.column_index
        if not is_explicit:
            problem = f"{table.label} has two columns that could be the {entity_type} id."
            raise CfsqlError(f"{problem} {comparison}\n{hint}")
    if baseline.distinct_count and not baseline.match_count and not known.is_update:
        problem = f"no value of {default_name} is among the events' {entity_type} ids."
        if not is_explicit:
            raise CfsqlError(f"{table.label}: {problem}\n{hint}")
        log.warning(f"{table.label}: {problem}")
    return default


def _is_entity_id_name(name: str, entity_type: str) -> bool:
    return normalize_name(name) == "id" or is_role_name(name, entity_type)


def _get_stored_name(name: str, index: int) -> str:
    return name.lower() or f"column{index + 1}"


def _is_stored(name: str, index: int, known: KnownIds) -> bool:
    """Return True if the model has this column as an attribute, and so not as its ID."""
    name = _get_stored_name(name, index)
    return (f"{name}_2" if name == f"{known.entity_type}_id" else name) in known.attribute_names


def _rank_id(name: str, index: int, known: KnownIds) -> tuple[int, ...]:
    """Return a sort key: movie_id is first, then id, then movie or sku, then the other names."""
    normalized = normalize_name(name)
    is_title = "title" in known.attribute_names and is_role_name(name, "title")
    exclusions = is_title, _is_stored(name, index, known)
    if not _is_entity_id_name(name, known.entity_type):
        return *exclusions, True, not name
    rank = rank_name_match(name, known.entity_type) or 0
    return *exclusions, False, not normalized.endswith("id"), normalized == "id", rank


def _count_matches(table: SourceTable, known: KnownIds, indexes: list[int]) -> list[_Match]:
    if not indexes:
        return []
    ids = ", ".join(render_id(table, index, known.type_name) for index in indexes)
    rows = table.workspace.fetch_rows(
        "sources/attributes/id_matches.sql",
        tables={"known_ids": known.query, "candidates": f"SELECT [{ids}] AS ids FROM {table.view}"},
        column_indexes=indexes,
    )
    matches = {row["column_index"]: _Match(**row) for row in rows}
    return [matches[index] for index in indexes]


def _is_significant(headers: list[str], entity_type: str, match: _Match, baseline: _Match) -> bool:
    """Return False for a stock level or a category number that equals some IDs by coincidence."""
    if not match.is_dense:
        return match.is_majority or 2 * match.match_count >= match.distinct_count
    name, default_name = headers[match.column_index], headers[baseline.column_index]
    has_id_word = is_id_name(name) and not is_frame_index_name(name)
    is_default_plausible = baseline.distinct_count and _is_entity_id_name(default_name, entity_type)
    return (
        match.is_majority
        and match.distinct_count >= baseline.distinct_count
        and match.match_count - baseline.match_count >= min(_MIN_DENSE_GAIN, match.known_count)
        and default_name.lower() != f"{entity_type}_id"
        and (has_id_word or _is_entity_id_name(name, entity_type) or not is_default_plausible)
    )


def choose_item_columns(
    table: SourceTable, id_index: int, options: ReadOptions, stored_names: Collection[str] = ()
) -> tuple[list[int], int | None]:
    """Return the indexes of the columns that describe the item, and that of its title or None.

    Ratings or order lines can serve as the items file. Their columns about users are dropped,
    because they describe no item and `cfsql forget` would not erase them.
    `stored_names` are the model's attributes, in lower case. None of them becomes the title.
    """
    profile = TableProfile(table, ReadOptions(), is_random=True, sampler=draw_sample)
    user_index = find_column(table, options.user_col or "")
    if user_index in (None, id_index):
        user_index = next(iter(rank_columns_by_name(table, "user", {"item": id_index})), None)
    ids, others = profile.columns[id_index], [c for c in profile.columns if c.index != id_index]
    has_ratings = {"rating", "stars", "quantity"} & set(map(normalize_name, table.column_names))
    if user_index is not None and (ids.repeat_count or has_ratings):
        retained = [c for c in others if _is_item_description(profile, c, id_index, user_index)]
    else:
        retained = [c for c in others if not _is_independent_of_item(profile, c, id_index)]
    indexes = [column.index for column in retained]
    if dropped := [column.index for column in others if column.index not in indexes]:
        log.warning(
            f"{table.label}: kept {format_columns(table, indexes) or 'only the ids'}. Left out what"
            f" does not describe the item: {format_columns(table, dropped)}."
        )
    attribute_names = set(stored_names) - {"title"}
    candidates = [c for c in retained if _get_stored_name(c.name, c.index) not in attribute_names]
    return indexes, _choose_title(table.has_header, ids, candidates)


def _is_item_description(
    profile: TableProfile, column: ColumnProfile, id_index: int, user_index: int
) -> bool:
    """Return True if the item determines `column` across users, and more than the user does."""
    if column.index == user_index:
        return False
    name, by_item = column.name, profile.measure_agreement(column.index, id_index, user_index)
    if not by_item.repeat_count or (is_item_title_name(name) and column.distinct_count == 1):
        # The values are no evidence, so the name decides. Beside product_name, title is a review's.
        generic_names = ("title", "description")
        titles = [other.name for other in profile.columns if is_item_title_name(other.name)]
        specific_names = [title for title in titles if normalize_name(title) not in generic_names]
        return name in specific_names if specific_names else normalize_name(name) in generic_names
    by_user = profile.measure_agreement(column.index, user_index, id_index)
    if by_item.kappa < 0.5 or (by_user.repeat_count and by_user.kappa > by_item.kappa):
        return False
    is_personal = is_role_name(name, "user", "rating", "time") or has_any_word(name, _EVENT_WORDS)
    return by_item.is_significant or not is_personal


def _is_independent_of_item(profile: TableProfile, column: ColumnProfile, id_index: int) -> bool:
    """Return True if `column` has many values, unlike genres, and the item does not affect them."""
    by_item = profile.measure_agreement(column.index, id_index, None)
    return by_item.is_significant and by_item.kappa < 0.1 and by_item.expected < 0.05


def _choose_title(has_header: bool, ids: ColumnProfile, columns: list[ColumnProfile]) -> int | None:
    """Return the column whose name matches a title, and whose values best distinguish the items."""
    entity = "".join(split_words(ids.name)[:-1]) or normalize_name(ids.name).removesuffix("id")
    ranks = {}
    for column in columns:
        item_count = min(ids.distinct_count, column.value_count)
        has_many_items = ids.distinct_count >= MIN_EVIDENCE_ROWS
        is_category = has_many_items and 2 * column.distinct_count < item_count
        is_text = not (column.number_fraction == 1 or column.flag_fraction == 1 or column.has_dates)
        if not has_header:
            if column.index == 1 and is_text and not is_category:
                return column.index
        elif normalize_name(column.name) == "title":  # as an attribute, it would need a new name
            return column.index
        elif (tier := _rank_title_name(column.name, entity)) is not None:
            is_contradicted = is_category or (tier == _WEAK_TITLE_TIER and not is_text)
            if tier < _WEAK_TITLE_TIER or not is_contradicted:
                name_rank = rank_name_match(column.name, "title") or 0
                ranks[column.index] = is_category, column.is_prose, tier, name_rank
    return min(ranks, key=ranks.__getitem__, default=None)


def _rank_title_name(name: str, entity: str) -> int | None:
    """Return the tier of `name` as a title, lower being better. For place_id, `entity` is place."""
    normalized = normalize_name(name)
    if normalized == "name":
        return 0
    if entity and normalized in (entity + word for word in _TITLE_WORDS):
        return 1
    if is_item_title_name(name) or (entity and normalized == entity):
        return 2
    words = {part for word in split_words(name) for part in re.split("(name|title)$", word)}
    if words & _TITLE_WORDS and not words & _OTHER_NAME_WORDS:
        return _WEAK_TITLE_TIER
    return _WEAK_TITLE_TIER + 1 if is_role_name(name, "title") else None
