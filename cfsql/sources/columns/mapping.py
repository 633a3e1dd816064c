"""The mapping from roles to the columns of a table, and the lookup of columns by name."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field

from cfsql.db.templates import ENTITY_TYPES
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns.names import is_prose_name, is_role_name, normalize_name, rank_name_match
from cfsql.sources.columns.profile import Agreement, ColumnProfile, TableProfile
from cfsql.sources.options import DetectedFormat, ReadOptions
from cfsql.sources.table import SourceTable, format_excerpt

ROLES = ("user", "item", "rating", "time", "event", "order")
type IndexByRole = dict[str, int]  # a role with no column is absent


@dataclass
class ColumnMapping:
    """The column of each role in `table`, and the options to read it with."""

    table: SourceTable
    options: ReadOptions
    is_later_batch: bool  # such a batch may be small or skewed, so some checks skip it
    roles: IndexByRole
    placeholder_ids: dict[str, list[str]] = field(default_factory=dict)  # by entity type
    # By role: the index of another valid column that has fewer blank cells.
    fuller_columns: IndexByRole = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.table.label

    @property
    def rating_header(self) -> str:
        """The header of the rating column, or a blank if there is none."""
        return self.table.column_names[self.roles["rating"]] if "rating" in self.roles else ""

    def list_open_roles(self, roles: Iterable[str]) -> list[str]:
        """Return those of `roles` that have neither a column nor an option."""
        return [role for role in roles if not (role in self.roles or self.options.get_column(role))]

    def get_format(self) -> DetectedFormat:
        """Return the format of the table, as far as it is known before values are parsed."""
        names = self.table.column_names
        columns = {role: names[index] or index + 1 for role, index in self.roles.items()}
        options = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self.options).items()
            if value and name not in ("missing", "feedback")
        }
        return DetectedFormat(
            {role: columns.get(role) for role in ROLES},
            len(names),
            self.placeholder_ids,
            options=options,
            missing=self.options.missing,
        )

    def describe(self) -> str:
        return ", ".join(f"{role} = {self.format_column(role)}" for role in self.roles)

    def describe_frequent_ids(self, role: str, ids: Iterable[str], row_fraction: float) -> str:
        quoted_ids = " or ".join(f"'{format_excerpt(text)}'" for text in ids)
        percentage = f"{row_fraction:.{0 if row_fraction >= 0.01 else 1}%}"
        return f"{self.format_column(role)} is {quoted_ids} on {percentage} of the rows."

    def format_column(self, role: str) -> str:
        """Return the name of the column of `role`, for messages."""
        return self.table.describe_column(self.roles[role])

    def format_role_option(self, role: str, index: int | None = None) -> str:
        """Return the option that assigns `role` to the column `index`, or to its current column."""
        index = self.roles[role] if index is None else index
        name = self.table.column_names[index]
        is_ambiguous = self.table.column_names.count(name) > 1 or name.isdecimal()
        is_usable = name == self.table.describe_column(index) and not is_ambiguous
        return format_option(f"{role}_col", name if is_usable else index + 1)

    def format_role_options(self, role: str, indexes: Iterable[int]) -> str:
        return " or ".join(self.format_role_option(role, index) for index in indexes)


@dataclass(frozen=True)
class RoleContext:
    """One attempt to complete `mapping` from `profile`. Its `notes` are logged if it is final."""

    mapping: ColumnMapping
    profile: TableProfile
    partition_keys: Collection[str] = ()  # the columns that come from the file's directories
    notes: list[str] = field(default_factory=list)

    @property
    def table(self) -> SourceTable:
        return self.mapping.table

    @property
    def unused_columns(self) -> list[ColumnProfile]:
        used_indexes = self.mapping.roles.values()
        return [column for column in self.profile.columns if column.index not in used_indexes]

    def get_column(self, role: str) -> ColumnProfile:
        return self.profile.columns[self.mapping.roles[role]]

    def measure_agreement(self, column: ColumnProfile, entity_type: str) -> Agreement:
        """Return how far the user or the item determines `column`."""
        roles, (other_type,) = self.mapping.roles, set(ENTITY_TYPES) - {entity_type}
        other_index = roles.get(other_type)
        return self.profile.measure_agreement(column.index, roles[entity_type], other_index)

    def find_determining_entity(self, column: ColumnProfile) -> str | None:
        """Return "item" or "user" if `column` is an attribute of that entity, and else None."""
        for entity_type in ("item", "user"):
            is_testable = entity_type in self.mapping.roles and column.has_enough_values
            if is_testable and self.measure_agreement(column, entity_type).is_constant:
                return entity_type
        return None


def may_have_role(index: int, name: str, options: ReadOptions) -> bool:
    """Return False for a text column that readers can skip: prose is long, and has no role."""
    option_values = {normalize_name(options.get_column(role) or "") for role in ROLES}
    is_requested = not option_values.isdisjoint((normalize_name(name), str(index + 1)))
    is_needed = options.wide or is_requested or is_role_name(name, *ROLES, "title")
    return is_needed or not is_prose_name(name)


def find_column(table: SourceTable, name: str) -> int | None:
    """Return the index of the column named `name`, exactly or else after normalization."""
    if name and name in table.column_names:
        return table.column_names.index(name)
    key, keys = normalize_name(name), list(map(normalize_name, table.column_names))
    return keys.index(key) if key and key in keys else None


def resolve_column_option(table: SourceTable, value: str, option_name: str) -> int:
    """Return the index of the column that an option's `value`, a name or a position, refers to."""
    names = table.column_names
    if value.isdecimal() and 1 <= int(value) <= len(names):
        return int(value) - 1
    if (index := find_column(table, value)) is None:
        problem = f"has no column {format_excerpt(value)!r} for {format_option(option_name)}"
        hint = f"It has no header: give a position from 1 to {len(names)}"
        if table.has_header:
            hint = f"Its columns: {format_columns(table)}"
        raise CfsqlError(f"{table.label} {problem}.\n{hint}.")
    options = [format_option(option_name, i + 1) for i, n in enumerate(names) if n == names[index]]
    if len(options) > 1:
        problem = f"has several columns named {table.describe_column(index)}"
        raise CfsqlError(f"{table.label} {problem}.\nGive a position: {' or '.join(options)}.")
    return index


def rank_columns_by_name(table: SourceTable, role: str, assigned: IndexByRole) -> dict[int, int]:
    """Return the rank, by index and best first, of each unassigned column named like `role`."""
    matches = [
        (rank, index)
        for index, name in enumerate(table.column_names)
        if index not in assigned.values() and (rank := rank_name_match(name, role)) is not None
    ]
    return {index: rank for rank, index in sorted(matches)}


def format_columns(table: SourceTable, indexes: Iterable[int] | None = None) -> str:
    """Return the names of the columns `indexes`, by default all, for messages."""
    indexes = range(len(table.column_names)) if indexes is None else indexes
    return format_excerpt(", ".join(map(table.describe_column, indexes)), 300)
