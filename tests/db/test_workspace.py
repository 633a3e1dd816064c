import errno
import os
from collections import Counter
from dataclasses import replace

import duckdb
import pytest

from cfsql.db.connection import RuntimeOptions
from cfsql.db.files import LockUnsupportedError, hold_lock
from cfsql.db.workspace import open_workspace


@pytest.mark.parametrize("memory", [10_000, 10**9])
def test_duplicates_are_the_same_in_one_partition_or_many(memory):
    pairs = [(n * n % 37, n % 29) for n in range(700)]
    with open_workspace(RuntimeOptions()) as workspace:
        con = workspace.con
        con.execute("CREATE TABLE included_interactions (user_id INT, item_id INT)")
        con.execute(f"INSERT INTO included_interactions VALUES {', '.join(map(str, pairs))}")
        replace(workspace, memory_bytes=memory).create_duplicates_table(
            "duplicate_candidates", "training/ratings/repeats/find.sql#hashes"
        )
        duplicates = con.sql(
            "SELECT DISTINCT included_interactions.* FROM included_interactions JOIN duplicate_candidates ON hash(user_id, item_id) = pair_hash"
        ).fetchall()
    repeated = {pair for pair, count in Counter(pairs).items() if count > 1}
    assert set(duplicates) == repeated and 0 < len(repeated) < len(set(pairs))


def test_an_error_names_its_file():
    with pytest.raises(duckdb.Error) as caught, open_workspace(RuntimeOptions()) as workspace:
        workspace.fetch_row("training/ratings/scale.sql", implicit=True)
    assert "sql/training/ratings/scale.sql" in caught.value.__notes__[0]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.parametrize(("requested", "expected"), [(None, 1), (3, 3)])
def test_default_thread_count_follows_cpu_affinity(requested, expected):
    original_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(original_cpus)})
    try:
        with open_workspace(RuntimeOptions(threads=requested)) as workspace:
            assert workspace.threads == expected
    finally:
        os.sched_setaffinity(0, original_cpus)


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_missing_flock_is_an_error_instead_of_a_wait(tmp_path, monkeypatch, error_number):
    def fail_flock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", fail_flock)
    (lock_path := tmp_path / ".lock").touch()

    with pytest.raises(LockUnsupportedError, match=tmp_path.name), hold_lock(lock_path, wait=False):
        pass
