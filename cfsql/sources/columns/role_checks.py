"""Whether the values of a column suggest a role, or rule it out."""

import re
from collections import defaultdict
from collections.abc import Sequence

from cfsql.db.templates import format_literal, quote_identifier
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns import names
from cfsql.sources.columns.mapping import RoleContext
from cfsql.sources.columns.profile import (
    MANY_IDS,
    MANY_ROWS,
    MAX_EVENT_TYPES,
    MIN_EVIDENCE_ROWS,
    NEARLY_ALL,
    ColumnProfile,
)
from cfsql.sources.table import SourceTable, format_excerpt

# Without dislikes beside them, these are as likely to label a widget or a direction as a vote.
_LABEL_WORDS = ("recommended", "positive", "up")
_UNIQUE_REASON = "differs on every row"
_TIMES_REASON = "holds times"
_CONSTANT_REASON = "is the same on every row of each {}"

_NESTED = "nested"  # instead of a separator, for arrays and objects
_SEPARATORS = (",", ";", "|", " ")
# The profile truncates long cells, so the closing bracket may be absent. A GUID has no , or :.
_ARRAY_OR_OBJECT = re.compile(r"\[([^\]]*\]?$|[\[{\"'])|\{.*[,:]", re.DOTALL)
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([, ]\d{3})+")
_MIN_LIST_FRACTION = 0.2  # of the distinct cells, since many baskets have one item
_MAX_COMPOSITE_PARTS = 3  # an ID such as store|product|size always has the same few parts
_MIN_LIST_COUNT = 3

type _Columns = Sequence[ColumnProfile]


def is_time_candidate(column: ColumnProfile) -> bool:
    is_count = names.is_id_name(column.name) or names.is_duration_name(column.name)
    has_times = column.has_dates or (column.has_timestamps and not is_count)
    return has_times and not names.is_non_event_time_name(column.name)


def is_vote_candidate(column: ColumnProfile) -> bool:
    if names.is_like_name(column.name) and (column.flag_fraction == 1 or column.has_votes):
        return True
    has_only_likes = column.vote_fraction == 1 and column.top_value.lower() not in _LABEL_WORDS
    is_unambiguous = column.dislike_fraction > 0 or has_only_likes
    return column.has_votes and is_unambiguous and not names.is_placement_name(column.name)


def is_event_candidate(column: ColumnProfile) -> bool:
    return column.has_event_types and not (
        names.is_role_name(column.name, "rating") or names.is_placement_name(column.name)
    )


def is_value_candidate(context: RoleContext, column: ColumnProfile) -> bool:
    """Return True if `column` has numbers that may be ratings or counts."""
    has_numbers = column.has_numbers and not (column.has_timestamps or column.is_line_number)
    is_partition_key = column.name in context.partition_keys
    return has_numbers and names.may_be_value_name(column.name) and not is_partition_key


def is_item_attribute(context: RoleContext, column: ColumnProfile) -> bool:
    """Return True if `column` is constant text or is determined by the item, as a category is."""
    is_constant_text = column.has_labels and column.distinct_count == 1
    return column.has_enough_values and (
        is_constant_text or context.measure_agreement(column, "item").is_constant
    )


def find_role_mismatch(
    context: RoleContext, role: str, column: ColumnProfile, candidates: _Columns = ()
) -> str | None:
    """Return why `column` cannot have `role`, as a phrase that follows its name, or else None.

    Some checks are stricter if another of the `candidates` could have the role.
    """
    others = [other for other in candidates if other != column and other.value_count]
    if not column.value_count:
        return "is blank" if others else None
    return _CHECK_BY_ROLE[role](context, column, others)


def _filter_recurring_ids(columns: _Columns, role: str) -> list[ColumnProfile]:
    """Return the columns whose IDs recur, except those whose name matches `role` only in part."""
    return [
        column
        for column in columns
        if names.rank_name_match(column.name, role) != len(names.NAMES_BY_ROLE[role])
        and column.repeat_count >= max(MIN_EVIDENCE_ROWS / 2, column.value_count / 10)
        and column.distinct_count > 2
    ]


def _check_user(context: RoleContext, column: ColumnProfile, others: _Columns) -> str | None:
    if column.has_dates:
        return _TIMES_REASON
    # Names recur even if each user has one row, because two users may have the same name.
    others = [other for other in others if not names.has_any_word(other.name, ["name"])]
    if column.is_unique and _filter_recurring_ids(others, "user"):
        return _UNIQUE_REASON
    if context.table.has_header or context.mapping.is_later_batch or column.value_count < MANY_ROWS:
        return None
    # If the third column also looks like IDs, the first may be a line number or an order ID.
    if not any(
        third.distinct_count > MANY_IDS and not (third.non_integer_fraction or third.may_be_times)
        for third in context.unused_columns[:1]
    ):
        return None
    if column.is_line_number:
        return "numbers the lines"
    agreement = context.profile.measure_agreement(context.mapping.roles["item"], column.index, None)
    return "determines the next column, as an order ID does" if agreement.is_constant else None


def _check_item(context: RoleContext, column: ColumnProfile, others: _Columns) -> str | None:
    users = context.get_column("user")
    has_many_recurring_users = users.distinct_count >= MANY_IDS and users.repeat_count > 0
    # An ISBN may look like a Unix time, but a log is not sorted by ISBN.
    is_sorted = column.is_unique and not column.decrease_count
    if column.has_dates or (column.has_timestamps and is_sorted and has_many_recurring_users):
        return _TIMES_REASON
    others = _filter_recurring_ids(others, "item")
    has_line_name = names.is_order_line_name(column.name)
    if column.has_enough_values and column.counter_fraction >= NEARLY_ALL and column.repeat_count:
        has_finer_column = any(other.distinct_count > column.distinct_count for other in others)
        return "numbers the lines of each order" if has_finer_column or has_line_name else None
    # One user's items all differ, and so may a few rows from a large catalog.
    if not column.is_unique or users.distinct_count < 3:
        return None
    may_be_line_id = column.is_line_number or names.has_any_word(column.name, ["item"])
    if has_line_name or (others and may_be_line_id):
        return _UNIQUE_REASON
    min_value_count = MANY_ROWS if column.is_line_number else 10 * MANY_ROWS
    is_conclusive = column.value_count >= min_value_count and has_many_recurring_users
    return _UNIQUE_REASON if is_conclusive and not context.mapping.is_later_batch else None


def _check_rating(context: RoleContext, column: ColumnProfile, others: _Columns) -> str | None:
    if column.distinct_count == 1 and column.has_numbers and not column.high:
        is_conclusive = column.has_enough_values and not context.mapping.is_later_batch
        return "is 0 on every row" if is_conclusive else None
    if column.has_labels and (others or column.has_enough_values):
        return "holds text"
    # A quantity may be constant for an item that is sold only by the dozen.
    if names.is_quantity_name(column.name) or not column.has_enough_values:
        return None
    is_count = names.is_count_name(column.name)
    if column.has_timestamps and not is_count:
        return _TIMES_REASON
    # A user may give one rating to all the items of an order.
    may_depend_on_user = is_count or names.normalize_name(column.name) in ("", "rating", "stars")
    for entity_type in ("item",) if may_depend_on_user else ("item", "user"):
        if context.measure_agreement(column, entity_type).is_constant:
            return _CONSTANT_REASON.format(entity_type)
    return None


def _check_time(context: RoleContext, column: ColumnProfile, others: _Columns) -> str | None:
    is_timestamp = names.is_timestamp_name(column.name)
    others = [other for other in others if other.may_be_times]
    if not column.may_be_times:
        has_steps = column.is_ascending or (is_timestamp and column.distinct_count > 10)
        has_other_numbers = column.has_numbers and not has_steps and column.has_enough_values
        return "holds no dates" if has_other_numbers or others else None
    if not others and is_timestamp:
        return None
    entity_type = context.find_determining_entity(column)
    fuller_columns = (other for other in others if other.value_count >= column.value_count)
    if entity_type == "user" and all(map(context.find_determining_entity, fuller_columns)):
        return None  # each user may have a single session
    return entity_type and _CONSTANT_REASON.format(entity_type)


def _check_event(context: RoleContext, column: ColumnProfile, others: _Columns) -> str | None:
    if column.has_numbers and not names.has_any_word(column.name, ["type"]):
        return "holds numbers"
    # Under a name such as action, like and dislike are event types, and up and down are votes.
    has_only_votes = column.vote_fraction == 1 and "like" not in column.top_value.lower()
    if not column.has_numbers and (column.flag_fraction == 1 or has_only_votes):
        return "holds votes"
    if column.distinct_count > MAX_EVENT_TYPES or column.is_unique or column.has_dates:
        return "holds no event types"
    if not column.has_event_types and context.measure_agreement(column, "item").is_constant:
        return _CONSTANT_REASON.format("item")
    return None


_CHECK_BY_ROLE = {
    "user": _check_user,
    "item": _check_item,
    "rating": _check_rating,
    "time": _check_time,
    "event": _check_event,
}


def validate_single_ids(
    table: SourceTable, column: ColumnProfile, *, is_explicit: bool = False
) -> None:
    """Reject an item column whose cells are lists. If `is_explicit`, accept composite IDs."""
    if not (separator := find_list_separator(column)):
        return
    may_be_composite = separator != _NESTED and _may_be_composite(column, separator)
    if may_be_composite and is_explicit:
        return
    name, example = table.describe_column(column.index), max(column.examples, key=len)
    cell = quote_identifier(name) if table.has_header else f"#{column.index + 1}"
    if separator != _NESTED:
        ids = f"trim(unnest(string_split({cell}, {format_literal(separator)})))"
    elif not re.search(r"\{.*:", example):
        ids = f"unnest(CAST(translate(CAST({cell} AS VARCHAR), '{{}}', '[]') AS VARCHAR[]))"
    elif example.startswith("["):
        ids = f"unnest(CAST({cell} AS JSON[]))->>'KEY'"
    else:
        ids = f"CAST({cell} AS JSON)->>'KEY'"
    hint = f"\nIf each cell is one id, name the column with {format_option('item_col')}."
    raise CfsqlError(
        f"{table.label}: {name} holds lists or objects, not single ids: {format_excerpt(example)}\n"
        "Unnest it in a query, so that each row has one user and one item:"
        f" SELECT *, {ids} AS item_id FROM ...{hint if may_be_composite else ''}"
    )


def find_list_separator(column: ColumnProfile) -> str | None:
    """Return what separates several IDs in the cells of `column`, or None if a cell is one ID."""
    cells = list(column.examples)
    if 2 * sum(bool(_ARRAY_OR_OBJECT.match(cell)) for cell in cells) > len(cells):
        return _NESTED
    if column.has_dates:
        return None
    return next((separator for separator in _SEPARATORS if _has_lists(cells, separator)), None)


def _may_be_composite(column: ColumnProfile, separator: str) -> bool:
    """Return True if the cells have equally many parts, and differ from lists of a fixed length.

    Such lists seldom recur, and draw the parts at every position from the same set of IDs.
    """
    rows = [cell.split(separator) for cell in column.examples]
    if len(set(map(len, rows))) > 1:
        return False
    values_by_position = [set(map(str.strip, parts)) for parts in zip(*rows, strict=True)]
    value_counts = list(map(len, values_by_position))
    common_widths = set.intersection(*(set(map(len, values)) for values in values_by_position))
    cells_recur = separator != " " and sum(column.examples.values()) >= 2 * len(rows)
    return cells_recur or not common_widths or 2 * min(value_counts) <= max(value_counts)


def _has_lists(cells: list[str], separator: str) -> bool:
    """Return True if the parts of the cells look like IDs, or recur at different positions."""
    rows = [[part.strip() for part in cell.split(separator) if part.strip()] for cell in cells]
    lists = [parts for parts in rows if len(parts) > 1]
    if len(lists) < max(_MIN_LIST_COUNT, _MIN_LIST_FRACTION * len(cells)):
        return False
    lengths = set(map(len, rows))
    if len(lengths) == 1 and max(lengths) <= _MAX_COMPOSITE_PARTS:
        return False
    has_uneven_parts = all(len(set(map(len, parts))) > 1 for parts in lists)
    if has_uneven_parts and len(set(map(len, cells))) == 1 and len(lengths) == 1:
        return False  # one code in groups, such as the ISBN 0 330 28498 3
    are_codes = sum(_is_code_list(parts, separator) for parts in lists) >= NEARLY_ALL * len(lists)
    are_numbers = all(_GROUPED_NUMBER.fullmatch(separator.join(parts)) for parts in lists)
    # Cells of at most two codes may be products with an optional variant, such as 123|456.
    if are_codes and not are_numbers and max(lengths) > 2:
        return True
    # The words of titles recur at different positions too, so spaces separate only codes.
    return (are_codes or separator != " ") and _has_variable_positions(lists)


def _is_code_list(parts: list[str], separator: str) -> bool:
    """Return True if the parts have digits. Between spaces, all must also have one format."""
    if not all(re.fullmatch(r"\S*\d\S*", part) for part in parts):
        return False
    prefixes = {re.sub(r"\d.*", "", part) for part in parts[:-1]}  # the last may be truncated
    is_hexadecimal = all(re.fullmatch(r"[\da-f-]{8,}", part) for part in parts[:-1])
    has_one_format = len(prefixes) == 1 or is_hexadecimal or len(set(map(len, parts))) == 1
    return separator != " " or has_one_format


def _has_variable_positions(lists: list[list[str]]) -> bool:
    """Return True if most parts also occur at another position, unlike The in `Matrix, The`."""
    positions = defaultdict[str, set[int]](set)
    for parts in lists:
        for position, part in enumerate(parts):
            positions[part].add(position)
    variable_count = sum(len(positions[part]) > 1 for parts in lists for part in parts)
    return 2 * variable_count > sum(map(len, lists))
