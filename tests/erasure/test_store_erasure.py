"""forget and its revocation in a store."""

from datetime import UTC, datetime, timedelta

import pyarrow
import pytest

import cfsql
from tests.erasure.inspection import get_users, read_store_rows


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def create_events(user_ids, item="a", hours_from_now=None):
    columns = {"user_id": user_ids, "item_id": [item] * len(user_ids)}
    if hours_from_now is not None:
        columns["timestamp"] = [datetime.now(UTC) + timedelta(hours=hours_from_now)] * len(user_ids)
    return pyarrow.table(columns)


@pytest.mark.slow
def test_absent_user_is_excluded_until_events_follow_erasure(store, caplog):
    cfsql.load(create_events([1], "a", -48), store)
    assert cfsql.forget(store, [2]) == 0
    assert "holds no user '2'" in caplog.text
    assert cfsql.load(create_events(["2.0", "guest"], "b", 20), store, force=True).rows == 1
    assert "left out 1 row(s) of erased users" in caplog.text
    cfsql.load(create_events([2], "c", 25), store)
    assert read_store_rows(store) == {("1", "a"), ("guest", "b"), ("2", "c")}
    assert cfsql.forget(store, [2]) == 1
    assert get_users(read_store_rows(store)) == {"1", "guest"}


@pytest.mark.slow
def test_revoked_user_is_restored_once_from_known_batch(store, caplog):
    events = create_events([1, 2, 2, 3])
    cfsql.load(events, store)
    cfsql.forget(store, [2, 3])
    assert cfsql.forget(store, [2, 9], revoke=True) == 1
    assert "records no erasure of '9'" in caplog.text
    assert [cfsql.load(events, store).rows for _ in range(2)] == [2, 0]
    assert get_users(read_store_rows(store)) == {"1", "2"}


@pytest.mark.slow
def test_load_inherits_erasures_of_source_store(store, tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    cfsql.load(create_events([1, 2]), store)
    cfsql.load(create_events([2, 3], "b"), source)
    cfsql.forget(source, [2])
    for target in (store, copy):
        cfsql.load(source, target)
        cfsql.load(create_events([1, 2], "c"), target)
        assert get_users(read_store_rows(target)) == {"1", "3"}


def test_forget_counts_distinct_users(store):
    cfsql.load(create_events(["v1", "v1.0", "7", "7.0", "8", "x"]), store)
    assert cfsql.forget(store, ["v1", "v1.0", "7", "7.0", "8", "8.0"]) == 5
    assert get_users(read_store_rows(store)) == {"x"}


@pytest.mark.slow
def test_invalid_id_erases_no_user(store):
    cfsql.load(create_events([7, 8, 10, 43]), store)
    for text in ("43,44", "1_0", "7.5", "007"):
        with pytest.raises(cfsql.CfsqlError, match=f"'{text}' cannot be a user"):
            cfsql.forget(store, [8, text])
    assert get_users(read_store_rows(store)) == {"7", "8", "10", "43"}
