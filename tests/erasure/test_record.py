"""Which IDs and events an erasure record excludes."""

import hashlib
import json
from datetime import datetime, timedelta

import pytest

from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.sources.erasure import (
    ErasureFilter,
    ErasureKey,
    ErasureRecord,
    ErasureRequest,
    find_erasures,
)

UUID = "6f9619ff-8b86-d011-b42d-00c04fc964ff"
EMPTY = ErasureRecord.create_empty()


@pytest.fixture(scope="module")
def workspace():
    with open_workspace(RuntimeOptions(threads=1)) as workspace:
        yield workspace


def select_ids(values, id_type="VARCHAR"):
    return f"SELECT unnest(CAST({values!r} AS {id_type}[])) AS user_id"


def create_request(workspace, user_ids, present_ids=()):
    return ErasureRequest.create(workspace, user_ids, EMPTY, select_ids(list(present_ids)))


def find_erased(workspace, record, values, id_type="VARCHAR"):
    erasure_filter = ErasureFilter.create(workspace, record, select_ids(values, id_type))
    rows = workspace.con.table(erasure_filter.table).select("user_id::VARCHAR").fetchall()
    return {user_id for (user_id,) in rows}


@pytest.mark.parametrize(
    ("requested", "id_type", "values", "expected"),
    [
        ("7", "BIGINT", [7, 70], {"7"}),
        ("7.0", "HUGEINT", [7, 70], {"7"}),
        ("7", "DOUBLE", [7, 7.5], {"7.0"}),
        ("7", "VARCHAR", ["7", "7.0", "007", "7.5"], {"7", "7.0"}),
        ("v1", "VARCHAR", ["v1", "v1.0", "V1"], {"v1"}),
        (UUID.upper(), "UUID", [UUID], {UUID}),
        (UUID, "VARCHAR", [UUID.upper(), "guest"], {UUID.upper()}),
        ('it\'s "ü"', "VARCHAR", ["it"], set()),
    ],
)
def test_erasure_matches_id_in_any_type(workspace, requested, id_type, values, expected):
    record = create_request(workspace, [requested]).record
    assert find_erased(workspace, record, values, id_type) == expected


def test_id_forms_of_distinct_users_remain_distinct(workspace):
    present_ids = ["7", "7.0", "8.0"]
    record = create_request(workspace, ["7", "8"], present_ids).record
    assert find_erased(workspace, record, present_ids) == {"7", "8.0"}


def test_only_events_over_24_hours_later_remain(workspace):
    request = create_request(workspace, ["7"])
    cutoff = datetime.fromisoformat(request.erased_at) + timedelta(hours=24)
    later = cutoff + timedelta(seconds=1)
    events = f"""
        FROM (VALUES (7, NULL), (7, TIMESTAMP '{cutoff}'), (7, TIMESTAMP '{later}'), (8, NULL))
        AS events (user_id, timestamp)
    """.strip()
    remaining = ErasureFilter.create(workspace, request.record, events).select_events(events)
    assert set(workspace.con.sql(remaining).fetchall()) == {(7, later), (8, None)}


def test_format_2_record_merges_with_another_salt_and_is_revoked(workspace):
    digests = [hashlib.sha256(f"salt{text}".encode()).hexdigest() for text in ("5", UUID.upper())]
    old = ErasureRecord.from_json({"salt": "salt", "times": dict.fromkeys(digests, "2024-01-01")})
    merged = old.merge(create_request(workspace, ["5", "6"]).record)
    merged = ErasureRecord.from_json(json.loads(json.dumps(merged.to_json())))
    values = ["5", "6", "7", UUID.upper()]
    assert find_erased(workspace, merged, values) == {"5", "6", UUID.upper()}
    revoked = merged.revoke(find_erasures(workspace, merged, ["5.0", UUID.upper()]))
    assert find_erased(workspace, revoked, values) == {"6"}


def test_later_erasure_wins_a_merge():
    key = ErasureKey("salt", "digest", verbatim=False)
    revoked, early, late = (ErasureRecord({key: time}) for time in (None, "2024", "2025"))
    assert early.merge(late) == late.merge(early, revoked) == revoked.merge(late) == late
    assert late.includes(early) and EMPTY.includes(revoked)
    assert not (early.includes(late) or revoked.includes(early) or EMPTY.includes(early))


def test_record_has_stable_json():
    erased = ErasureKey(salt="ab", digest="01", verbatim=False)
    revoked = ErasureKey(salt="cd", digest="02", verbatim=True)
    record = ErasureRecord({erased: "2024-01-01", revoked: None})
    expected = [["ab", "01", False, "2024-01-01"], ["cd", "02", True, None]]
    assert record.to_json() == expected
    assert ErasureRecord.from_json(expected) == record
