"""Random sequences of operations and kills never restore an erased user.

CFSQL_ERASURE_SEEDS sets the number of sequences for each storage type.
"""

import os
import shutil
import sys
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from random import Random

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql.db.connection import TracingConnection
from tests.erasure.inspection import (
    ID_ONLY,
    get_users,
    read_database_rows,
    read_file_rows,
    read_store_rows,
)
from tests.support import posix_only

pytestmark = [pytest.mark.slow, posix_only]

SEED_COUNT = int(os.environ.get("CFSQL_ERASURE_SEEDS", "1"))
OPERATIONS = ["forget"] * 3 + ["update"] * 3 + ["load"] * 2 + ["train", "rollback", "revoke"]
KILL_PROBABILITY = 0.3
USERS = ["1", "2", "3", "4"]  # user 0 is never erased, so a model always has ratings
FILE_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "shutil.copyfile"}
OPTIONS = {"threads": 1}
kill_point_listeners = []


@pytest.fixture(scope="module", autouse=True)
def install_audit_hook():
    def dispatch_to_listeners(event, arguments):
        if event in FILE_EVENTS:
            for listener in kill_point_listeners:
                listener(arguments)

    sys.addaudithook(dispatch_to_listeners)


class ObservedConnection(TracingConnection):
    """Reports the instants around each commit and checkpoint as kill points."""

    def execute(self, query, *arguments):
        if "CHECKPOINT" in query:
            self.report_kill_point()
        return super().execute(query, *arguments)

    def commit(self):
        self.report_kill_point()
        self.con.commit()
        self.report_kill_point()

    def report_kill_point(self):
        for listener in kill_point_listeners:
            listener(None)


class Scenario:
    """A store, a model, and the reference state of their erasures."""

    def __init__(self, directory, storage_type, seed):
        self.random, self.directory = Random(seed), directory
        self.store = directory / "store"
        self.model = directory / "picks.duckdb" if storage_type == "file" else "picks"
        self.erased = defaultdict(set)  # by target: users whose erasure is certain
        self.possibly_erased = defaultdict(set)  # also those of killed runs
        self.users_with_later_events, self.batches = set(), []
        directory.mkdir()
        self.connect()

    def connect(self):
        self.con = ObservedConnection(
            duckdb.connect(self.directory / "shop.duckdb", config=OPTIONS)
        )

    def read_rows(self, target):
        if target == self.store:
            return read_store_rows(target)
        return read_database_rows(self.con) if target == "picks" else read_file_rows(target)

    def create_batch(self):
        """Return a new batch or an earlier one. Its only item ID names the period of its events."""
        if self.batches and self.random.random() < 0.3:
            return self.random.choice(self.batches)
        period = self.random.choice(["old", "old", "untimed", "local", "later"])
        offset = {"old": timedelta(days=-30), "local": timedelta(hours=14)}.get(period)
        time = datetime.now(UTC).replace(tzinfo=None) + (offset or timedelta(hours=30))
        users = ["0", *self.random.sample(USERS, 3)]
        if period == "later":
            self.users_with_later_events.update(users)
        # One batch in five widens the IDs to text.
        user_ids = [*users, "guest"] if self.random.random() < 0.2 else list(map(int, users))
        times = [time + timedelta(seconds=index) for index in range(len(user_ids))]
        columns = {"user_id": user_ids, "item_id": [f"{period}{len(self.batches)}"] * len(times)}
        self.batches.append(
            pyarrow.table(columns if period == "untimed" else columns | {"timestamp": times})
        )
        return self.batches[-1]

    @contextmanager
    def simulate_kill(self):
        """Restore the files as they were at a random kill point, which is what SIGKILL leaves."""
        snapshot, point_count = self.directory.with_name("snapshot"), 0

        def sample_snapshot(arguments):
            nonlocal point_count
            if arguments is None or str(self.directory) in str(arguments):
                point_count += 1
                if kill_random.randrange(point_count) == 0:
                    kill_point_listeners.clear()
                    shutil.rmtree(snapshot, ignore_errors=True)
                    shutil.copytree(self.directory, snapshot)
                    kill_point_listeners.append(sample_snapshot)

        kill_random = Random(self.random.random())
        kill_point_listeners.append(sample_snapshot)
        try:
            sample_snapshot(None)
            yield
        finally:
            kill_point_listeners.clear()
        self.con.close()
        shutil.rmtree(self.directory)
        snapshot.rename(self.directory)
        self.connect()

    def run(self, operation, *, kill=False):
        with self.simulate_kill() if kill else nullcontext():
            if operation in ("forget", "revoke"):
                self.run_forget(revoke=operation == "revoke", kill=kill)
            elif operation == "rollback":
                self.run_rollback()
            else:
                self.run_write(operation, kill=kill)

    def run_forget(self, *, revoke, kill):
        target = self.random.choice([self.store, self.model, self.model])
        user = self.random.choice(
            sorted(self.possibly_erased[target] or USERS) if revoke else USERS
        )
        print("revoke" if revoke else "forget", target, user, f"{kill=}")
        cfsql.forget(target, [user], con=self.con, revoke=revoke, **OPTIONS)
        if revoke:
            self.erased[target].discard(user)
            if not kill:
                self.possibly_erased[target].discard(user)
            return
        self.possibly_erased[target].add(user)
        if not kill:
            self.erased[target].add(user)
            assert user not in get_users(self.read_rows(target))

    def run_rollback(self):
        print("rollback")
        try:
            cfsql.rollback(self.model, con=self.con, **OPTIONS)
        except cfsql.CfsqlError as error:
            assert "No earlier version" in str(error)

    def run_write(self, operation, *, kill):
        target = self.store if operation == "load" else self.model
        reads_store = operation != "load" and self.random.random() < 0.4
        source = self.store if reads_store else self.create_batch()
        source_rows = self.read_rows(source) if reads_store else get_pairs(source)
        force = self.random.random() < 0.25
        users = pyarrow.table({"user_id": ["0", *USERS], "email": list("abcde")})
        options = OPTIONS | {"users": users if self.random.random() < 0.5 else None}
        print(operation, sorted(source_rows), f"{reads_store=} {force=} {kill=}")
        if operation == "load":
            cfsql.load(source, target, force=force, **OPTIONS)
        elif operation == "update":
            cfsql.update(target, source, con=self.con, force=force, **options)
        else:
            destination = {"name": target} if target == "picks" else {"path": target}
            cfsql.train(
                self.con, source, algorithm="popular", keep=1, **destination, **options
            ).close()
        if reads_store:
            self.possibly_erased[target] |= self.possibly_erased[self.store]
        if reads_store and not kill:
            self.erased[target] |= self.erased[self.store]
        if not kill:
            expected = {row for row in source_rows if row[0] not in self.possibly_erased[target]}
            assert expected <= self.read_rows(target)

    def assert_erased_users_absent(self):
        for target in (self.store, self.model):
            for user, item in self.read_rows(target):
                if user in self.erased[target]:
                    assert user in self.users_with_later_events, (target, user, item)
                    assert item == ID_ONLY or item.startswith("later"), (target, user, item)


def get_pairs(batch):
    return {(str(row["user_id"]), row["item_id"]) for row in batch.to_pylist()}


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("storage_type", ["file", "schema"])
def test_erased_user_is_in_no_table(tmp_path, storage_type, seed):
    scenario = Scenario(tmp_path / "data", storage_type, f"{storage_type}{seed}")
    for operation in ("load", "train"):
        scenario.run(operation)
    # Each sequence has every operation, and long runs repeat them.
    operations = OPERATIONS * (1 if SEED_COUNT == 1 else 2)
    for operation in scenario.random.sample(operations, len(operations)):
        scenario.run(operation, kill=scenario.random.random() < KILL_PROBABILITY)
        scenario.assert_erased_users_absent()
    scenario.con.close()
