"""Each event counts reference, in a model as in a store, however it arrives."""

import tempfile
from collections import Counter
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from random import Random

import duckdb
import pyarrow
import pyarrow.csv
import pytest

import cfsql
from cfsql import CfsqlError
from cfsql.serving.migration import render_events

pytestmark = pytest.mark.slow

START = datetime(2024, 3, 1)


def make_orders(count, *, seed=0, per_day=None, has_times=True):
    """Return `count` distinct order lines by time: with times of day, or `per_day` on each date."""
    random = Random(seed)
    pairs = random.sample([(user, item) for user in range(1, 60) for item in range(1, 40)], count)
    rows = []
    for line, (user, item) in enumerate(pairs):
        offset = timedelta(days=line // per_day) if per_day else timedelta(minutes=line // 3 * 97)
        time = {"timestamp": START + offset} if has_times else {}
        rows.append({"user_id": user, "item_id": item, "quantity": random.randint(1, 3), **time})
    return rows


def build_table(rows):
    return pyarrow.Table.from_pylist(rows)


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.csv.write_csv(build_table(rows), path)
    return path


def count_events(rows):
    return Counter(
        (
            row["user_id"],
            row["item_id"],
            row.get("quantity", row.get("rating")),
            row.get("timestamp"),
        )
        for row in rows
    )


class ModelTarget:
    def __init__(self, directory):
        self.con, self.model = duckdb.connect(), None

    def add_source(self, source, **options):
        if self.model:
            return cfsql.update(self.model, source, **options)
        self.model = cfsql.train(self.con, source, "picks", algorithm="popular", shortlist=0)

    def read_event_counts(self):
        manifest = self.model.manifest
        return count_events(self.con.sql(render_events(manifest, manifest.object_names)).to_dicts())


class StoreTarget:
    def __init__(self, directory):
        self.store = Path(directory, "store")

    def add_source(self, source, **options):
        return cfsql.load(source, self.store, **options).rows

    def read_event_counts(self):
        return count_events(duckdb.connect().sql(f"FROM '{self.store}/*.parquet'").to_dicts())


@pytest.fixture(params=[ModelTarget, StoreTarget], ids=["update", "load"])
def target(request, tmp_path):
    return request.param(tmp_path)


def mark_target_cases(names, model_cases, other_cases):
    """Run every case on a store, and `model_cases` on a model too, which costs two trainings.

    Both find overlaps with the same code, and differ only in how they store their events.
    """
    cases = [(ModelTarget, *case) for case in model_cases]
    cases += [(StoreTarget, *case) for case in (*model_cases, *other_cases)]
    return pytest.mark.parametrize(("target", *names), cases, indirect=["target"])


@pytest.mark.parametrize(("seed", "is_explicit"), [(0, False), (1, True)])
def test_overlapping_batches_equal_one_training_on_full_log(seed, is_explicit):
    random = Random(seed)
    log = make_orders(120, seed=seed)
    log += [row | {"timestamp": row["timestamp"] + timedelta(days=9)} for row in log[:30]]
    if is_explicit:
        log = [{"rating": row.pop("quantity") + 2} | row for row in map(dict, log)]
    else:
        log[-1]["quantity"] *= -1
    # Identical lines belong to one order, which no export splits.
    orders = [[row] * random.choice([1, 1, 1, 2]) for row in log]
    boundaries = [0, *sorted(random.sample(range(20, len(orders) - 20), 2)), len(orders)]
    ranges = [(max(a - random.randint(0, 25), 0), b) for a, b in pairwise(boundaries)]
    ranges.append(random.choice(ranges))
    random.shuffle(ranges)
    batches = [[row for order in orders[a:b] for row in order] for a, b in ranges]
    all_rows = [row for order in orders for row in order]
    with tempfile.TemporaryDirectory() as directory:
        model, store, store_model, reference = (
            target_class(directory)
            for target_class in (ModelTarget, StoreTarget, ModelTarget, ModelTarget)
        )
        for batch in batches:
            random.shuffle(batch)
            model.add_source(build_table(batch))
            store.add_source(build_table(batch))
            store_model.add_source(store.store)
        reference.add_source(build_table(all_rows))
        assert (
            model.read_event_counts()
            == store.read_event_counts()
            == store_model.read_event_counts()
            == count_events(all_rows)
        )
        pairs = [each.model.view("ratings").order("1, 2").fetchall() for each in (model, reference)]
        assert pairs[0] == pairs[1]


# The export grows; overlaps by full days; overlaps within a day; has times of day.
@mark_target_cases(("start", "per_day"), [(180, 40)], [(0, 40), (160, 40), (180, None)])
def test_overlapping_export_counts_once(target, per_day, start, caplog):
    log = make_orders(400, per_day=per_day)
    target.add_source(build_table(log[:190]))
    assert target.add_source(build_table(log[start:])) == 210
    assert f"already had {190 - start} of its rows" in caplog.text
    assert target.read_event_counts() == count_events(log)


def test_directory_with_grown_file_adds_only_new_rows(target, tmp_path):
    log = make_orders(300, per_day=100)
    write_csv(tmp_path / "days/1.csv", log[:100])
    write_csv(tmp_path / "days/2.csv", log[100:150])
    target.add_source(tmp_path / "days")
    write_csv(tmp_path / "days/2.csv", log[100:200])
    write_csv(tmp_path / "days/3.csv", log[200:])
    assert target.add_source(tmp_path / "days") == 150
    assert target.read_event_counts() == count_events(log)


def test_overlapping_files_of_one_source_count_once(target, tmp_path):
    log = make_orders(300)
    for start in (0, 80, 160):
        write_csv(tmp_path / f"exports/{start:03}.csv", log[start : start + 140])
    target.add_source(tmp_path / "exports")
    assert target.read_event_counts() == count_events(log)


@mark_target_cases(("per_day", "repeat_count"), [(None, 0)], [(50, 2)])
def test_equal_rows_of_interleaved_files_are_duplicates_only_with_time_of_day(
    target, tmp_path, per_day, repeat_count
):
    """With a time of day they are the same events. With dates alone they may be second orders."""
    log = make_orders(200, per_day=per_day)
    common_rows = [log[50], log[120]]
    write_csv(tmp_path / "parts/0.csv", log[0::2])
    write_csv(tmp_path / "parts/1.csv", [*log[1::2], *common_rows])
    target.add_source(tmp_path / "parts")
    assert target.read_event_counts() == count_events(log + common_rows[:repeat_count])


def test_events_are_compared_in_a_normalized_form(target):
    select = """SELECT range % 9 AS user_id, range AS item_id, {hours} AS hours, {event} AS event,
        {time} AS timestamp FROM range({count})"""
    time = "TIMESTAMP '2024-03-01' + to_microseconds(range * 61001237 + 999)"
    first = select.format(
        hours="(range / 7 + 1)::FLOAT::DOUBLE", event="'View'", time=time, count=50
    )
    second = select.format(
        hours="range / 7 + 1", event="'view'", time=f"date_trunc('millisecond', {time})", count=60
    )
    with duckdb.connect() as con:
        target.add_source(con.sql(first).to_arrow_table())
        assert target.add_source(con.sql(second).to_arrow_table()) == 10


@mark_target_cases(("has_times",), [(False,)], [(True,)])
def test_same_rows_in_another_order_or_directory_add_nothing(target, tmp_path, has_times):
    first, second = (
        make_orders(50, has_times=has_times),
        make_orders(3, seed=1, has_times=has_times),
    )
    target.add_source(write_csv(tmp_path / "run=1/a.csv", first))
    target.add_source(build_table(second))
    for repeated in (
        write_csv(tmp_path / "run=2/a.csv", first),
        build_table(first[::-1]),
        build_table(second[::-1]),
    ):
        assert target.add_source(repeated) == 0
    assert target.read_event_counts() == count_events(first + second)


@mark_target_cases(("has_times", "new_count"), [(False, 30)], [(False, 0), (True, 0), (True, 30)])
def test_coincidentally_equal_rows_count(target, has_times, new_count):
    log = make_orders(130, per_day=500, has_times=has_times)
    later = [log[7], log[7], log[40], *log[100 : 100 + new_count]]
    target.add_source(build_table(log[:100]))
    assert target.add_source(build_table(later)) == len(later)
    assert target.read_event_counts() == count_events(log[:100] + later)


@mark_target_cases(("start", "per_day"), [(60, None)], [(0, None), (60, 500)])
def test_ambiguous_overlap_is_rejected_unless_forced(target, start, per_day):
    log = make_orders(200, per_day=per_day, has_times=bool(per_day))
    target.add_source(build_table(log[:100]))
    later = Random(0).sample(log[start:], 200 - start)
    with pytest.raises(CfsqlError, match="force=True"):
        target.add_source(build_table(later))
    assert target.read_event_counts() == count_events(log[:100])
    assert target.add_source(build_table(later), force=True) == len(later)
    assert target.read_event_counts() == count_events(log[:100] + later)


def test_frequently_repeated_plays_are_not_an_overlap(target):
    random = Random(0)
    plays = [
        {"user_id": random.randint(1, 30), "item_id": random.randint(1, 20), "quantity": 1}
        for _ in range(1700)
    ]
    target.add_source(build_table(plays[:1500]))
    assert target.add_source(build_table(plays[1500:])) == 200


def test_last_untimed_rating_wins_even_if_repeated(target, tmp_path):
    def build_rating(stars):
        return build_table([{"user_id": 1, "item_id": 1, "rating": stars}])

    store_model = ModelTarget(tmp_path)
    for stars, expected_count in ((4, None), (5, 1), (1, 1), (5, 1), (5, 0)):
        assert target.add_source(build_rating(stars)) == expected_count or expected_count is None
        if isinstance(target, StoreTarget):
            store_model.add_source(target.store)
        model = store_model.model or target.model
        assert model.view("ratings").select("rating").fetchall() == [(stars,)]


def test_rows_forced_into_a_store_reach_its_model(tmp_path):
    store, model, log = StoreTarget(tmp_path), ModelTarget(tmp_path), make_orders(20)
    store.add_source(build_table(log))
    model.add_source(store.store)
    store.add_source(build_table(log), force=True)
    assert (model.add_source(store.store), model.add_source(store.store)) == (20, 0)
    assert model.read_event_counts() == count_events(log + log)


def test_update_from_store_adds_only_rows_that_model_lacks(tmp_path):
    store, model, log = StoreTarget(tmp_path), ModelTarget(tmp_path), make_orders(90)
    model.add_source(build_table(log[30:60]))
    for batch in (log[:45], log[30:60], log[60:]):
        store.add_source(build_table(batch))
    assert model.add_source(store.store) == 60
    assert model.read_event_counts() == count_events(log)


@pytest.mark.parametrize("content", ["", "user_id,item_id,quantity,timestamp\n"])
def test_empty_file_has_no_new_rows(target, tmp_path, content, caplog):
    (tmp_path / "empty.csv").write_text(content)
    target.add_source(build_table(make_orders(5)))
    assert target.add_source(tmp_path / "empty.csv") == 0
    assert "no new rows" in caplog.text
    assert cfsql.load(tmp_path / "empty.csv", tmp_path / "new").total_rows == 0


def test_new_part_inherits_permissions(tmp_path):
    store = StoreTarget(tmp_path)
    store.add_source(build_table(make_orders(5)))
    next(store.store.glob("*.parquet")).chmod(0o600)
    store.add_source(build_table(make_orders(5, seed=1)))
    assert [path.stat().st_mode & 0o777 for path in store.store.glob("*.parquet")] == [0o600] * 2
