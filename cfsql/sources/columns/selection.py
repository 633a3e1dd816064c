"""Chooses each role's column: from the options, then from the first source, then by inference."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from cfsql.db.progress import log
from cfsql.db.templates import ENTITY_TYPES
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns import names, role_checks
from cfsql.sources.columns.inference import infer_roles
from cfsql.sources.columns.mapping import (
    ROLES,
    ColumnMapping,
    IndexByRole,
    RoleContext,
    find_column,
    rank_columns_by_name,
    resolve_column_option,
)
from cfsql.sources.columns.profile import (
    MANY_IDS,
    MANY_ROWS,
    MAX_UNNAMED_EVENT_TYPES,
    MIN_EVIDENCE_ROWS,
    ColumnProfile,
    Sampler,
    TableProfile,
    draw_sample,
)
from cfsql.sources.options import NO_COLUMN, DetectedFormat, ReadOptions
from cfsql.sources.table import SourceTable, format_excerpt
from cfsql.sources.value_formats import MIN_PLACEHOLDER_RATIO, PLACEHOLDER_PATTERN

# In this order, because the checks of each role use the roles before it.
_INFERRED_ROLES = ("user", "item", "event", "rating", "time")
_DOMINANT_USER_FRACTION = 1 / 3  # of the rows


def choose_columns(
    table: SourceTable,
    options: ReadOptions,
    earlier: DetectedFormat | None,
    sampler: Sampler = draw_sample,
    partition_keys: Collection[str] = (),
) -> ColumnMapping:
    """Return the column mapping of a table of events, and log what was inferred or is unused.

    `earlier` is None for the first source of a model or a store. For a later batch it is the
    format of that source.
    """
    mapping = ColumnMapping(table, options, bool(earlier), roles={})
    _assign_from_options(mapping, ROLES)
    if earlier:
        _reuse_columns(mapping, earlier, sampler)
    if earlier and _has_earlier_roles(mapping, earlier):
        notes = _describe_new_columns(mapping, sampler)
    else:
        context = _infer_from_samples(mapping, sampler, partition_keys)
        _report_unique_ids(context)
        _report_unused_columns(context)
        mapping, notes = context.mapping, context.notes
    if earlier:
        mapping.placeholder_ids = dict(earlier.placeholder_ids)
    if options.feedback == "explicit" and "rating" not in mapping.roles:
        raise CfsqlError(
            f"{table.label} has no column of ratings, which explicit feedback needs.\n"
            f"Name one with {format_option('rating_col')}."
        )
    for note in notes:
        log.warning(f"{table.label}: {note}")
    mapping.roles = {role: mapping.roles[role] for role in ROLES if role in mapping.roles}
    return mapping


def choose_id_columns(table: SourceTable, options: ReadOptions) -> IndexByRole:
    """Return the user and item columns of a table whose other columns have no role."""
    mapping = ColumnMapping(table, options, is_later_batch=True, roles={})
    _assign_from_options(mapping, ENTITY_TYPES)
    profile = TableProfile(table, options, is_random=False, sampler=draw_sample)
    infer_roles(RoleContext(mapping, profile), ENTITY_TYPES)
    return mapping.roles


def _assign_from_options(mapping: ColumnMapping, roles: tuple[str, ...]) -> None:
    for role in roles:
        value = mapping.options.get_column(role)
        if value and (value != NO_COLUMN or role in ENTITY_TYPES):
            mapping.roles[role] = resolve_column_option(mapping.table, value, f"{role}_col")
    if len(set(mapping.roles.values())) < len(mapping.roles):
        raise CfsqlError(f"Two options name the same column of {mapping.label}. Change one.")


def _reuse_columns(mapping: ColumnMapping, earlier: DetectedFormat, sampler: Sampler) -> None:
    """Add the first source's columns and column options to `mapping`, where no option is set."""
    table, options, headers = mapping.table, mapping.options, mapping.table.column_names
    reused: IndexByRole = {}
    for role, name in earlier.columns.items():
        if name is None or options.get_column(role):
            continue
        if isinstance(name, str):
            index = find_column(table, name) if headers.count(name) <= 1 else None
        else:
            is_unnamed = len(headers) == earlier.column_count and not headers[name - 1]
            index = name - 1 if is_unnamed else None
        if index is not None and index not in (mapping.roles | reused).values():
            reused[role] = index
    if reused and not table.has_header:
        columns = TableProfile(table, options, is_random=False, sampler=sampler).columns
        has_dates = any(columns[i].has_dates for role, i in reused.items() if role != "time")
        if has_dates or ("rating" in reused and columns[reused["rating"]].has_timestamps):
            reused = {}  # the order of the columns has changed
    mapping.roles |= reused
    reused_options: dict[str, Any] = {}
    for role in ROLES:
        stored = earlier.options.get(f"{role}_col")
        if stored and role in reused:
            reused_options[f"{role}_col"] = str(reused[role] + 1)
        elif stored == NO_COLUMN and role not in ENTITY_TYPES and not options.get_column(role):
            reused_options[f"{role}_col"] = NO_COLUMN
    mapping.options = replace(options, **reused_options)


def _has_earlier_roles(mapping: ColumnMapping, earlier: DetectedFormat) -> bool:
    """Return True if every role of the first source has a column or an option."""
    expected = [role for role, name in earlier.columns.items() if name]
    return set(ENTITY_TYPES) <= set(expected) and not mapping.list_open_roles(expected)


def _describe_new_columns(mapping: ColumnMapping, sampler: Sampler) -> list[str]:
    """Return notes on a later batch's columns that match a role which the first source lacked."""
    table, open_roles = mapping.table, mapping.list_open_roles(_INFERRED_ROLES)
    if not open_roles or len(mapping.roles) == len(table.column_names):
        return []
    profile = TableProfile(table, mapping.options, is_random=False, sampler=sampler)
    context = RoleContext(mapping, profile)
    for role in open_roles:
        by_name = rank_columns_by_name(table, role, mapping.roles)
        by_values = (
            column.index
            for column in context.unused_columns
            if _may_hold_role(column, role) and not context.find_determining_entity(column)
        )
        if (index := next(chain(by_name, by_values), None)) is not None:
            context.notes.append(
                f"{table.describe_column(index)} is not used, because the first source had no"
                f" {role} column. To use it, give {mapping.format_role_option(role, index)}."
            )
    return context.notes


def _may_hold_role(column: ColumnProfile, role: str) -> bool:
    """Return True if the values of `column` suggest `role`, however few they are."""
    if role == "time":
        return role_checks.is_time_candidate(column)
    if role != "event":
        return role_checks.is_vote_candidate(column)
    has_few_values = column.distinct_count <= MAX_UNNAMED_EVENT_TYPES
    return has_few_values and column.has_event_words and not names.is_placement_name(column.name)


def _infer_from_samples(
    mapping: ColumnMapping, sampler: Sampler, partition_keys: Collection[str]
) -> RoleContext:
    """Return a context with a completed copy of `mapping`.

    The first rows of a sorted file are biased, so after an error, a note or an inconclusive result,
    inference runs again on a random sample.
    """

    def infer_from_profile(profile: TableProfile) -> RoleContext:
        mapping_copy = replace(mapping, roles=dict(mapping.roles), fuller_columns={})
        context = RoleContext(mapping_copy, profile, partition_keys)
        infer_roles(context, _INFERRED_ROLES)
        _report_dominant_user(context)
        return context

    profile = TableProfile(mapping.table, mapping.options, is_random=False, sampler=sampler)
    if not profile.has_all_rows:
        with suppress(CfsqlError):
            context = infer_from_profile(profile)
            if not context.notes and not _is_inconclusive(context):
                return context
        profile = TableProfile(mapping.table, mapping.options, is_random=True, sampler=sampler)
    return infer_from_profile(profile)


def _is_inconclusive(context: RoleContext) -> bool:
    """Return True if the sample has few users, or may have one item, day, vote or event type."""
    mapping = context.mapping
    counts = {role: context.get_column(role).distinct_count for role in mapping.roles}
    if counts["user"] < MANY_IDS or counts["item"] == counts.get("rating") == 1:
        return True
    # Only repeated items distinguish an unnamed rating from the item's category.
    is_unnamed = "rating" in counts and not (context.table.has_header or mapping.options.rating_col)
    if is_unnamed and context.get_column("item").repeat_count < MIN_EVIDENCE_ROWS:
        return True
    return any(
        column.has_votes if role == "rating" else _may_hold_role(column, role)
        for role in mapping.list_open_roles(("time", "rating", "event"))
        for column in context.unused_columns
    )


def _report_dominant_user(context: RoleContext) -> None:
    """Add a note if a user ID is as frequent as a placeholder, but is not written like one."""
    users, row_count = context.get_column("user"), context.profile.row_count
    min_count = max(MIN_EVIDENCE_ROWS, MIN_PLACEHOLDER_RATIO * users.second_value_count)
    is_dominant = users.top_value_count >= max(min_count, _DOMINANT_USER_FRACTION * row_count)
    if not is_dominant or users.distinct_count < MANY_IDS:
        return
    if not (context.mapping.is_later_batch or re.fullmatch(PLACEHOLDER_PATTERN, users.top_value)):
        fraction = users.top_value_count / row_count
        note = context.mapping.describe_frequent_ids("user", [users.top_value], fraction)
        context.notes.append(f"{note} If these are guests, filter them out with a query.")


def _report_unique_ids(context: RoleContext) -> None:
    for role, other_role in (ENTITY_TYPES, ENTITY_TYPES[::-1]):
        ids, other_ids = context.get_column(role), context.get_column(other_role)
        is_large = ids.value_count >= MANY_ROWS and other_ids.distinct_count >= MANY_IDS
        if ids.is_unique and is_large and not context.mapping.is_later_batch:
            context.notes.append(
                f"every {role} has one row, which leaves little to learn. If"
                f" {context.mapping.format_column(role)} is not the {role}, name another with"
                f" {format_option(f'{role}_col')}."
            )


def _report_unused_columns(context: RoleContext) -> None:
    mapping, indexes_by_role = context.mapping, dict[str, list[int]]()
    for column in context.unused_columns:
        role = _find_possible_role(context, column)
        if not role or mapping.options.get_column(role) or context.find_determining_entity(column):
            continue
        indexes_by_role.setdefault(role, []).append(column.index)
    for role, indexes in indexes_by_role.items():
        columns = format_excerpt(", ".join(map(context.table.describe_column, indexes)))
        options = mapping.format_role_options(role, indexes[:3])
        context.notes.append(f"not used: {columns}. For the {role}, give {options}.")


def _find_possible_role(context: RoleContext, column: ColumnProfile) -> str | None:
    """Return the role that an unused column could have, if any."""
    roles = context.mapping.roles
    if role_checks.is_time_candidate(column) or (column.has_dates and column.has_enough_values):
        return None if "time" in roles else "time"
    if role_checks.is_event_candidate(column):
        return "event"
    if role_checks.is_vote_candidate(column):
        return "rating"
    if "rating" in roles or column.distinct_count < 2 or names.is_dislike_name(column.name):
        return None
    has_flags = column.flag_fraction == 1 and names.may_be_value_name(column.name)
    return "rating" if has_flags or role_checks.is_value_candidate(context, column) else None
