"""Infers the roles that no option sets.

With a header, a role goes to the column with the best name whose values pass role_checks.py.
Without one, the order is user, item, then a value and a time in either order.
"""

from collections.abc import Iterable

from cfsql.db.templates import ENTITY_TYPES
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns import names, role_checks
from cfsql.sources.columns.mapping import ROLES, RoleContext, format_columns, rank_columns_by_name
from cfsql.sources.columns.profile import MANY_IDS, NEARLY_ALL, ColumnProfile
from cfsql.sources.columns.role_checks import find_role_mismatch, validate_single_ids
from cfsql.sources.value_formats import MIN_CALENDAR_SECONDS

MAX_POSITIONAL_COLUMNS = 4  # a wider table with no header needs options
_VALUES_ONLY_RANK = 10_000  # of a column whose name does not match, but whose values do
_MIN_MATRIX_ITEMS = 10  # above this many unused columns, an error suggests the option `wide`
_MAX_RATING_LEVELS = 10  # integers with more distinct values are IDs or steps


def infer_roles(context: RoleContext, roles: Iterable[str]) -> None:
    """Add the open `roles` to `context.mapping`, or raise CfsqlError if they are ambiguous."""
    open_roles = context.mapping.list_open_roles(roles)
    if "item" in context.mapping.roles:
        validate_single_ids(context.table, context.get_column("item"), is_explicit=True)
    if not context.table.has_header:
        _assign_by_position(context, open_roles)
        return
    for role in open_roles:
        _assign_by_name(context, role)
    if "rating" in open_roles:
        _validate_unused_values(context)


def _assign_by_name(context: RoleContext, role: str) -> None:
    mapping, table = context.mapping, context.table
    ranks = _rank_candidates(context, role)
    if not ranks:
        if role in ENTITY_TYPES:
            raise _build_no_candidate_error(context, role)
        return
    candidates = [context.profile.columns[index] for index in ranks]
    mismatches = {c.index: find_role_mismatch(context, role, c, candidates) for c in candidates}
    valid = [column for column in candidates if not mismatches[column.index]]
    if role == "item":  # if the best name has lists, a worse name is not the item either
        for index in {column.index for column in (candidates[0], *valid[:1])}:
            validate_single_ids(table, context.profile.columns[index])
    best = _select_best(role, valid, ranks)
    if len(best) > 1 and (role != "time" or ranks[best[0]] < _VALUES_ONLY_RANK):
        raise CfsqlError(
            f"{table.label} has several columns that could be the {role}:"
            f" {', '.join(map(table.describe_column, best))}.\n"
            f"Name one: {mapping.format_role_options(role, best)}."
        )
    first = candidates[0].index
    reason = f"{table.describe_column(first)} {mismatches[first] or 'has fewer event types'}"
    override = mapping.format_role_option(role, first)
    if len(best) == 1:
        mapping.roles[role] = best[0]
        name, note = context.get_column(role).name, f"the {role} is {mapping.format_column(role)}"
        has_matching_name = names.is_role_name(name, role) or names.is_like_name(name)
        if best[0] != first:
            context.notes.append(f"{note}, because {reason}.")
        elif role not in ENTITY_TYPES and not has_matching_name:
            option = format_option(f"{role}_col", "none")
            context.notes.append(f"{note}, by its values. If not, give {option}.")
        fullest = max(valid, key=lambda column: column.value_count)
        if fullest.value_count > context.get_column(role).value_count:
            mapping.fuller_columns[role] = fullest.index
    elif role in ENTITY_TYPES or (role == "rating" and _may_be_ratings(context, candidates)):
        raise CfsqlError(
            f"{table.label} has no {role} column, because {reason}.\n"
            f"{_format_hint(context, role)}, or override this check with {override}."
        )
    elif not best and role != "event":
        context.notes.append(f"{reason}, so it is not the {role}. To use it, give {override}.")


def _rank_candidates(context: RoleContext, role: str) -> dict[int, int]:
    """Return the rank, by index and best first, of each unused column that may have `role`."""
    ranks = rank_columns_by_name(context.table, role, context.mapping.roles)
    for column in context.unused_columns:
        index, name, rank = column.index, column.name, None
        if role == "item" and names.is_item_title_name(name):
            rank = len(names.NAMES_BY_ROLE[role]) + 1 + (names.rank_name_match(name, "title") or 0)
        elif role == "event" and role_checks.is_event_candidate(column):
            rank = None if role_checks.is_item_attribute(context, column) else _VALUES_ONLY_RANK
        elif role == "rating" and role_checks.is_vote_candidate(column):
            # The rows with a blank cell would be dropped as unrated.
            is_full = column.value_count == context.profile.row_count
            if is_full or column.dislike_fraction or names.is_like_name(name):
                rank = names.VOTE_RANK
        elif role == "time" and index not in ranks and _has_event_times(context, column):
            rank = _VALUES_ONLY_RANK
        if rank is not None:
            ranks[index] = min(rank, ranks.get(index, rank))
    return dict(sorted(ranks.items(), key=lambda pair: pair[1]))


def _select_best(role: str, columns: list[ColumnProfile], ranks: dict[int, int]) -> list[int]:
    """Return the indexes that tie for first. An event column with more meanings ranks higher."""

    def get_sort_key(column: ColumnProfile) -> tuple[int, ...]:
        rank = ranks[column.index]
        if role != "event":
            return (rank,)
        is_constant, is_unnamed = column.distinct_count < 2, rank == _VALUES_ONLY_RANK
        meaning_count = len(set(column.event_meanings.values()))
        return is_constant, is_unnamed, -meaning_count, rank, -column.value_count

    best_key = min(map(get_sort_key, columns), default=None)
    return [column.index for column in columns if get_sort_key(column) == best_key]


def _may_be_ratings(context: RoleContext, columns: list[ColumnProfile]) -> bool:
    """Return True if it is unsafe to read the source without any of the rejected `columns`."""
    return any(
        names.normalize_name(column.name) in ("rating", "stars")
        or not role_checks.is_item_attribute(context, column)
        for column in columns
    )


def _has_event_times(context: RoleContext, column: ColumnProfile) -> bool:
    """Return True if `column` has times that neither the user nor the item determines.

    Under a name such as last_watch_dt, it is enough that the values do not contradict this.
    """
    is_sparse = column.value_count < NEARLY_ALL * context.profile.row_count
    if is_sparse or not role_checks.is_time_candidate(column):
        return False
    agreements = (context.measure_agreement(column, entity_type) for entity_type in ENTITY_TYPES)
    has_date_name = names.is_date_name(column.name)
    return all((a.is_significant or has_date_name) and not a.is_constant for a in agreements)


def _validate_unused_values(context: RoleContext) -> None:
    """Reject a table whose ratings or dislikes, under an unknown name, would be ignored."""
    mapping, table, has_rating = context.mapping, context.table, "rating" in context.mapping.roles
    if has_rating and not names.is_count_name(mapping.format_column("rating")):
        return
    no_rating_option = format_option("rating_col", "none")
    for column in context.unused_columns:
        if column.flag_fraction == 1 and names.is_dislike_name(column.name):
            raise CfsqlError(
                f"{table.label} marks dislikes in {table.describe_column(column.index)}, and they"
                " would count as likes.\nFilter them out with a query, or count them with"
                f" {mapping.format_role_option('rating') if has_rating else no_rating_option}."
            )
    if has_rating:
        return
    numeric = [c for c in context.unused_columns if role_checks.is_value_candidate(context, c)]
    indexes = [column.index for column in numeric if not context.find_determining_entity(column)]
    if len(indexes) == 1:
        raise CfsqlError(
            f"{table.label} has a column of numbers, {table.describe_column(indexes[0])}, that may"
            f" be ratings or counts.\nUse it with {mapping.format_role_option('rating', *indexes)},"
            f" or count each row once with {no_rating_option}."
        )


def _build_no_candidate_error(context: RoleContext, entity_type: str) -> CfsqlError:
    table, unused = context.table, context.unused_columns
    if entity_type == "item":
        # The items are in lists if the column's name says so, or if no other column can have them.
        lists = list(filter(role_checks.find_list_separator, unused))
        named_lists = [column for column in lists if names.is_item_list_name(column.name)]
        if item_lists := named_lists or ([] if _rank_id_candidates(context, "item") else lists):
            validate_single_ids(table, item_lists[0])
    hint = _format_hint(context, entity_type)
    if len(unused) > _MIN_MATRIX_ITEMS:
        hint += f", or give {format_option('wide', True)} if each item has a column"
    return CfsqlError(
        f"{table.label} has no {entity_type} column. Its columns: {format_columns(table)}.\n{hint}."
    )


def _format_hint(context: RoleContext, role: str) -> str:
    if role == "rating":
        return f"Count each row once with {format_option('rating_col', 'none')}"
    options = context.mapping.format_role_options(role, _rank_id_candidates(context, role)[:3])
    return f"Name one with {options or format_option(f'{role}_col')}"


def _rank_id_candidates(context: RoleContext, role: str) -> list[int]:
    """Return the indexes of unused columns that may hold the IDs of `role`, likeliest first."""
    roles, measure = context.mapping.roles, context.profile.measure_agreement
    columns = [column for column in context.unused_columns if _may_hold_ids(context, column, role)]
    if role == "item":
        # An order ID recurs too, but it determines the user.
        columns = [c for c in columns if not measure(roles["user"], c.index, None).is_constant]
        columns = [c for c in columns if not context.find_determining_entity(c)]
    else:
        titles = [c.index for c in context.profile.columns if names.is_item_title_name(c.name)]
        item_indexes = [*rank_columns_by_name(context.table, "item", {}), *titles]
        if (item_index := roles.get("item", next(iter(item_indexes), None))) is not None:
            columns = [c for c in columns if not measure(c.index, item_index, None).is_constant]
    columns.sort(key=lambda c: (-_score_id_column(c, role), -c.distinct_count))
    return [column.index for column in columns]


def _may_hold_ids(context: RoleContext, column: ColumnProfile, entity_type: str) -> bool:
    name, is_user = column.name, entity_type == "user"
    if names.is_role_name(name, *set(ROLES) - {entity_type}) or names.is_frame_index_name(name):
        return False
    if column.has_dates or column.has_durations or column.non_integer_fraction or column.is_prose:
        return False
    if column.is_unique or 2 * column.value_count < context.profile.row_count:
        return False
    if (is_user and names.is_item_title_name(name)) or role_checks.find_list_separator(column):
        return False
    if column.distinct_count > 2 and column.counter_fraction < 1 and not column.has_event_types:
        return True
    return not column.has_enough_values or (is_user and names.is_user_noun(name))


def _score_id_column(column: ColumnProfile, entity_type: str) -> int:
    """Count the indications that `column` holds IDs and not a measure."""
    indications = (
        2 * column.repeat_count >= column.value_count,  # IDs recur, and measures seldom do
        column.distinct_count >= MANY_IDS,
        # IDs are codes of one width. Measures spread over orders of magnitude.
        len(set(map(len, column.examples))) == 1 and not any(map(str.isalpha, column.examples)),
        not column.has_timestamps,
        names.is_id_name(column.name),
        not names.is_attribute_name(column.name),
    )
    # Values cannot distinguish a few users from a few devices, or a seller from a product.
    name_bonus = 3 if names.is_user_noun(column.name) == (entity_type == "user") else 0
    return sum(indications) + name_bonus


def _assign_by_position(context: RoleContext, open_roles: list[str]) -> None:
    roles, unused = context.mapping.roles, context.unused_columns
    id_roles = [role for role in open_roles if role in ENTITY_TYPES]
    width = max((c.index + 1 for c in context.profile.columns if c.value_count), default=0)
    _validate_layout(context, open_roles, id_roles, width)
    non_dates = [column for column in unused if not column.has_dates]
    roles.update(zip(id_roles, (column.index for column in [*non_dates, *unused]), strict=False))
    if "item" in id_roles:
        validate_single_ids(context.table, context.get_column("item"))
    if open_roles != id_roles:
        _validate_time_position(context, id_roles, unused)
    for role in id_roles:
        _validate_positional_role(context, role)
    _assign_optional_roles(context, open_roles, width)
    if "rating" in open_roles and "rating" in roles:
        _validate_positional_role(context, "rating")


def _validate_layout(
    context: RoleContext, open_roles: list[str], id_roles: list[str], width: int
) -> None:
    """Reject a table with no header that has too few or too many columns, or a frame's index."""
    label, unused = context.table.label, context.unused_columns
    if len(unused) < len(id_roles):
        raise CfsqlError(
            f"{label} has one column, and needs one of users and one of items.\n"
            f"If it has more, name what separates them with {format_option('delimiter')}."
        )
    triple = (*ENTITY_TYPES, "rating")
    if set(triple) <= set(open_roles) and _has_frame_index(context.profile.columns):
        shifted, unshifted = (
            " ".join(format_option(f"{role}_col", i) for i, role in enumerate(triple, start))
            for start in (2, 1)
        )
        raise CfsqlError(
            f"{label} has no header, and column 1 is not the user, because it seems to number the"
            f" lines.\nGive {shifted}, or override this check with {unshifted}."
        )
    if id_roles and width > MAX_POSITIONAL_COLUMNS:
        message = f"{label} has {width} columns and no header, so their roles are ambiguous."
        if times := [column for column in unused if column.has_times]:
            message += f" Column {times[0].index + 1} holds times."
        if lists := list(filter(role_checks.find_list_separator, unused)):
            position = lists[0].index + 1
            message += f" Column {position} holds lists: unnest it first, if they are the items."
        raise CfsqlError(
            f"{message}\n"
            f"Give positions with {format_option('user_col')}, {format_option('item_col')} and"
            f" {format_option('rating_col')}; or {format_option('wide', True)} for a matrix."
        )


def _has_frame_index(columns: list[ColumnProfile]) -> bool:
    """Return True if the first column has distinct numbers, and the fourth looks like ratings."""
    if len(columns) < MAX_POSITIONAL_COLUMNS:
        return False
    first, _, _, fourth, *_ = columns
    if first.repeat_count or first.number_fraction < 1 or first.has_timestamps:
        return False
    if not fourth.has_numbers or fourth.may_be_times:
        return False
    if first.is_unique:
        return not _may_be_steps(fourth)
    counts_from_zero = first.counter_fraction == 1 and first.low < first.value_count / 10
    return first.value_count > 2 and counts_from_zero


def _validate_positional_role(context: RoleContext, role: str) -> None:
    if reason := find_role_mismatch(context, role, context.get_column(role)):
        mapping = context.mapping
        hint = f"Give positions with {format_option('user_col')} and {format_option('item_col')}"
        hint = _format_hint(context, role) if role == "rating" else hint
        raise CfsqlError(
            f"{mapping.label} has no header, and {mapping.format_column(role)} is not the {role},"
            f" because it {reason}.\n"
            f"{hint}, or override this check with {mapping.format_role_option(role)}."
        )


def _validate_time_position(
    context: RoleContext, id_roles: list[str], columns: list[ColumnProfile]
) -> None:
    """Reject times in an ID's position, unless the other `columns` have only one interpretation."""
    mapping, rest = context.mapping, [c for c in columns[len(id_roles) :] if c.value_count]
    rest_has_times = any(column.has_times for column in rest)
    rest_has_ids = any(column.distinct_count > _MAX_RATING_LEVELS for column in rest)
    for column in columns[: len(id_roles)]:
        has_log_times = column.has_timestamps and column.is_ascending and column.has_enough_values
        has_log_times &= 2 * column.repeat_count < column.value_count
        if column.has_dates and len(rest) <= 1:
            context.notes.append(f"column {column.index + 1} holds times, so it is not an id.")
        elif column.has_dates or (has_log_times and rest_has_ids and not rest_has_times):
            indexes = (other.index for other in columns if other != column)
            options = " ".join(map(mapping.format_role_option, id_roles, indexes, strict=False))
            raise CfsqlError(
                f"{mapping.label} has no header, and column {column.index + 1} holds times, where"
                f" an id is expected.\nGive the positions, as in {options}"
                f" {mapping.format_role_option('time', column.index)}"
                f" {format_option('rating_col', 'none')}."
            )


def _assign_optional_roles(
    context: RoleContext, unassigned_roles: list[str], column_count: int
) -> None:
    """Assign the rating, the time and the event in a table with no header."""
    mapping, unused = context.mapping, [c for c in context.unused_columns if c.value_count]
    times = [c for c in unused if c.has_times or (c.has_numbers and c.low >= MIN_CALENDAR_SECONDS)]
    events = [column for column in unused if column.has_event_types]
    ratings = [column for column in unused if column not in (*times, *events)]
    if (
        "item" not in unassigned_roles
    ):  # text is then an attribute such as a name, not a mistyped rating
        ratings = [c for c in ratings if c.has_numbers or c.vote_fraction or c.flag_fraction]
    if "rating" in unassigned_roles:
        for column in [c for c in ratings if role_checks.is_item_attribute(context, c)]:
            ratings.remove(column)
            context.notes.append(
                f"column {column.index + 1} is the same on every row of each item, so it is not the"
                f" rating. To use it, give {mapping.format_role_option('rating', column.index)}."
            )
    if (
        column_count == MAX_POSITIONAL_COLUMNS
        and ratings
        and ratings[-1].index == column_count - 1
        and not times
    ):
        has_other_rating = len(ratings) == 2 or "rating" in mapping.roles
        times = [ratings.pop()] if has_other_rating and _may_be_steps(ratings[-1]) else []
    for role, columns in (("rating", ratings), ("time", times), ("event", events)):
        if role in unassigned_roles and len(columns) > 1:
            options = [
                mapping.format_role_option(role, c.index)
                for c in columns
                if not find_role_mismatch(context, role, c) and (c.has_numbers or role != "rating")
            ]
            raise CfsqlError(
                f"{mapping.label} has no header, and several columns that could be the {role}:"
                f" {' and '.join(str(column.index + 1) for column in columns)}.\n"
                f"Give {' or '.join([*options, format_option(f'{role}_col', 'none')])}."
            )
        if role in unassigned_roles and columns:
            mapping.roles[role] = columns[0].index


def _may_be_steps(column: ColumnProfile) -> bool:
    """Return True if a fourth column has sequence numbers or serial days, and not ratings."""
    if column.number_fraction < 1 or column.non_integer_fraction:
        return False
    is_varied = column.distinct_count > _MAX_RATING_LEVELS
    is_sequence = is_varied and (column.is_ascending or column.is_unique)
    return is_sequence or column.may_be_times or not column.has_enough_values
