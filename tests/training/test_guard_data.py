"""The guard's checks of size, recency and ids, on tables that no algorithm is fitted to."""

import re
from contextlib import ExitStack
from functools import cache

import pytest

from cfsql.algorithms.popular import Popular
from cfsql.db.connection import RuntimeOptions
from cfsql.db.templates import ObjectNames
from cfsql.db.workspace import open_workspace
from cfsql.models.location import PREVIOUS_ALIAS
from cfsql.training.dataset import build_dataset
from cfsql.training.fitting import FitResult, build_manifest
from cfsql.training.guard import DataComparison
from cfsql.training.interactions import InteractionMetadata
from cfsql.training.revision import Revision


def select_events(first_day=0, last_day=30, user="n % 199", item="hash(n) % 300", time="n / 100"):
    """Return a query of 100 events a day. The expressions read `n`, the event's number."""
    return (
        f"SELECT {user} AS user_id, {item} AS item_id, {time} AS day"
        f" FROM range({100 * first_day}, {100 * last_day}) AS numbers (n)"
    )


def concatenate_queries(*queries):
    return " UNION ALL ".join(queries)


LOG = select_events()
SHIFTED = {"user": "100000 + n % 199", "item": "100000 + hash(n) % 300"}
SESSIONS = {"user": "n // 6"}
ARTICLES = {"item": "n // 20 + hash(n) % 10"}
UNTIMED = {"time": "NULL"}
FUTURE_ROW = "SELECT 5, 5, 70"
BOT = "SELECT 9999, 1000 + range, 24 FROM range(2500)"


def build_tables(workspace, events, name):
    """Index `events` as the model `name`, and return its manifest."""
    workspace.con.execute(f"ATTACH ':memory:' AS {name}")
    workspace.create_table_as(
        "events",
        "SELECT user_id::BIGINT AS user_id, item_id::BIGINT AS item_id, 1e0 AS rating,"
        " TIMESTAMP '2025-01-01' + to_seconds(day * 86400) AS timestamp, NULL::BIGINT AS step,"
        f" 0 AS position FROM ({events})",
    )
    view = workspace.create_view(
        "interactions", "training/ratings/interactions.sql#untyped", explicit=False
    )
    id_types = {"user": "BIGINT", "item": "BIGINT"}
    interactions = InteractionMetadata(view, "implicit", id_types, popular_half_life=0.0)
    context, _ = build_dataset(workspace, ObjectNames(name), interactions, None)
    return build_manifest(FitResult(context, interactions, Popular(), Popular()))


@pytest.fixture(scope="module")
def find_problem():
    with ExitStack() as stack:

        @cache
        def build_old_model(events):
            workspace = stack.enter_context(open_workspace(RuntimeOptions(threads=1)))
            manifest = build_tables(workspace, events, PREVIOUS_ALIAS)
            return Revision(workspace, None, manifest, manifest.object_names)

        def compare_events(old_events, new_events):
            with open_workspace(RuntimeOptions(threads=1)) as workspace:
                manifest = build_tables(workspace, new_events, "draft")
                comparison = DataComparison.create(workspace, manifest, build_old_model(old_events))
                return comparison.find_problem()

        yield compare_events


INVALID_SOURCES = {
    "truncated": (LOG, select_events(10), r"shrunk from 2,9\d\d pairs of user and item to 1,9"),
    "fewer repeats": (concatenate_queries(LOG, LOG), LOG, "shrunk from 6,000 events to 3,000"),
    "truncated, with a bot": (
        LOG,
        concatenate_queries(select_events(10), BOT),
        "apart from its most active",
    ),
    "stale, with a future row": (
        LOG,
        concatenate_queries(select_events(0, 29), FUTURE_ROW),
        "ends at 2025-01-29",
    ),
    "no times": (LOG, select_events(**UNTIMED), "has no times"),
    "users shifted": (LOG, select_events(user=SHIFTED["user"]), "user ids .* 0 of the 199"),
    "items shifted": (LOG, select_events(item=SHIFTED["item"]), "item ids .* 0 of the"),
    "shifted, no overlap": (LOG, select_events(30, 60, user=SHIFTED["user"]), "user ids"),
    "shifted batch": (
        LOG,
        concatenate_queries(LOG, select_events(30, 32, **SHIFTED)),
        "0% of the added",
    ),
    "overlapping batch, users shifted": (
        LOG,
        concatenate_queries(LOG, select_events(25, 32, user=SHIFTED["user"])),
        "user ids .* 199 added users repeat",
    ),
    "repeated batch, users shifted, no times": (
        select_events(**UNTIMED),
        concatenate_queries(
            select_events(**UNTIMED), select_events(0, 31, user=SHIFTED["user"], **UNTIMED)
        ),
        "user ids .* added users repeat",
    ),
    "sessions shifted": (
        select_events(**SESSIONS),
        select_events(5, 35, user="100000 + n // 6"),
        "user ids .* in the period that both cover",
    ),
    "users shifted, no times": (
        select_events(**UNTIMED),
        select_events(0, 31, user=SHIFTED["user"], **UNTIMED),
        "user ids",
    ),
}
VALID_SOURCES = {
    "after a future row": (concatenate_queries(LOG, FUTURE_ROW), select_events(0, 31)),
    "after a bot": (concatenate_queries(LOG, BOT), select_events(0, 31)),
    "a bot in a batch": (LOG, concatenate_queries(select_events(0, 31), BOT)),
    "many new users": (LOG, concatenate_queries(LOG, select_events(30, 60, user=SHIFTED["user"]))),
    "other users of the same days": (
        select_events(time="n // 100"),
        concatenate_queries(
            select_events(time="n // 100"),
            select_events(user="100000 + n // 2", item="hash(-n) % 300", time="n // 100"),
        ),
    ),
    "many new users, no times": (
        select_events(**UNTIMED),
        concatenate_queries(
            select_events(**UNTIMED), select_events(30, 60, user=SHIFTED["user"], **UNTIMED)
        ),
    ),
    "next month": (LOG, select_events(30, 60)),
    "sessions roll": (select_events(**SESSIONS), select_events(20, 50, **SESSIONS)),
    "sessions turn over": (select_events(**SESSIONS), select_events(30, 60, **SESSIONS)),
    "articles turn over": (select_events(**ARTICLES), select_events(30, 60, **ARTICLES)),
    "sessions, no times": (
        select_events(**SESSIONS, **UNTIMED),
        select_events(30, 60, **SESSIONS, **UNTIMED),
    ),
}


@pytest.mark.parametrize("name", INVALID_SOURCES)
def test_invalid_source_is_rejected(find_problem, name):
    old_events, new_events, reason = INVALID_SOURCES[name]
    assert re.search(reason, find_problem(old_events, new_events) or "passed")


@pytest.mark.parametrize("name", VALID_SOURCES)
def test_valid_source_is_accepted(find_problem, name):
    assert find_problem(*VALID_SOURCES[name]) is None
