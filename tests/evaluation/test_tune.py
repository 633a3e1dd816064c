"""Trials train on neither test rows nor validation rows, and the final fit trains on all rows."""

from functools import cache
from operator import itemgetter

import duckdb
import pyarrow.csv
import pytest

import cfsql
from cfsql.algorithms.auto import Auto
from cfsql.algorithms.knn import ItemKnn

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tune(make_table, clustered_rows):
    def run_tune(rows=clustered_rows, **options):
        return cfsql.tune(
            duckdb.connect(),
            make_table(rows),
            **{"algorithm": "item-knn", "shortlist": 0} | options,
        )

    return run_tune


@pytest.fixture(scope="module")
def tune_and_record(tune):
    """Return a function from options to their `Tuning` and the pairs that each fit read."""

    @cache
    def run_tuning(**options):
        parts, fit = [], ItemKnn.fit

        def record_pairs(self, context):
            pairs = context.workspace.con.sql("SELECT user_id, item_id FROM included_interactions")
            parts.append(set(pairs.fetchall()))
            return fit(self, context)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ItemKnn, "fit", record_pairs)
            return tune(**{"trials": 2} | options), parts

    return run_tuning


BY_TIME, BY_RMSE = {"test_from": "2025-07-01"}, {"split": "random", "metric": "rmse", "trials": 4}


@pytest.mark.parametrize("options", [BY_TIME, BY_RMSE, {"split": "last", "metric": "mae"}], ids=str)
def test_trials_test_and_final_fit_train_on_nested_subsets(
    tune_and_record, clustered_rows, options
):
    tuned, (first, *_, second, tested, final) = tune_and_record(**options)
    assert first == second < tested < final == {row[:2] for row in clustered_rows}
    assert tuned.test.summary.to_dicts()[0]["pairs"] == len(final - tested)


def test_search_is_independent_of_the_test_rows(tune, tune_and_record, clustered_rows):
    flipped = [
        (u, i, 6 - rating if day >= 181 else rating, day) for u, i, rating, day in clustered_rows
    ]
    (original, _), changed = tune_and_record(**BY_TIME), tune(flipped, trials=2, **BY_TIME)
    assert original.trials == changed.trials
    assert original.test.verdict != changed.test.verdict


def test_first_trial_has_the_defaults_and_the_best_is_trained(
    tune_and_record, make_table, clustered_rows
):
    defaults = cfsql.train(
        duckdb.connect(), make_table(clustered_rows), algorithm="item-knn"
    ).manifest.options
    for options, metric, best in ((BY_TIME, "ndcg", max), (BY_RMSE, "rmse", min)):
        tuned, _ = tune_and_record(**options)
        unsearched = {"lists_from": defaults["lists_from"]} if metric == "rmse" else {}
        assert tuned.trials[0]["options"] | unsearched == defaults
        assert len({trial[metric] for trial in tuned.trials}) > 1
        best_trial = best(tuned.trials, key=itemgetter(metric))
        assert tuned.model.manifest.options == best_trial["options"] | unsearched


@pytest.mark.parametrize("algorithm", ["auto", "sequence"])
def test_ranking_options_are_searched(tune, algorithm):
    tuned = tune(algorithm=algorithm, trials=2, split="random", feedback="binary")
    first, second = (trial["options"] for trial in tuned.trials)
    assert first != second
    assert tuned.model.manifest.options in (first, second)


def test_rmse_search_fits_ranking_signals_only_in_the_final_fit(tune, monkeypatch):
    fits, fit = [], Auto.fit
    monkeypatch.setattr(
        Auto, "fit", lambda self, context: fits.append(fit(self, context)) or fits[-1]
    )
    tune(algorithm="auto", metric="rmse", trials=2, regularization=3)
    *trials, final = fits
    assert {(each.objective, *each.learned["signals"]["features"]) for each in trials} == {
        ("rating", "als")
    }
    assert (final.objective, final.regularization) == ("both", 3)
    assert "neighbors" in final.learned["signals"]["features"]


def test_params_are_searched_and_explicit_options_are_fixed(tune):
    tuned = tune(trials=3, param=["neighbors=2..6", "item-knn.min-overlap=1,3"], shrinkage=7)
    tried = [trial["options"] for trial in tuned.trials]
    assert {each["shrinkage"] for each in tried} == {7}
    assert {each["min_overlap"] for each in tried} <= {1, 3}
    assert {3} < {each["neighbors"] for each in tried} <= {2, 3, 4, 5, 6}


def test_listed_choices_are_each_tried_once(tune):
    tuned = tune(algorithm="popular", param="half_life=10,20,30", trials=9)
    assert sorted(trial["options"]["half_life"] for trial in tuned.trials) == [10, 20, 30]


def test_tune_command_publishes_the_best_algorithm_with_attributes_and_batches(
    run_command, make_table, clustered_rows
):
    pyarrow.csv.write_csv(make_table(clustered_rows), "ratings.csv")
    titles = [(item, f"Film {item}") for item in range(50)]
    pyarrow.csv.write_csv(make_table(titles, ("item_id", "title")), "films.csv")
    flags = "--trials 2 --items films.csv --algorithm ease --algorithm item-knn"
    status, rows, stderr = run_command("tune", "ratings.csv", "m.duckdb", *flags.split())
    assert status == 0
    assert all(f"{name}: defaults" in stderr for name in ("ease", "item-knn"))
    with cfsql.open_model("m.duckdb") as model:
        assert model.info()["algorithm"] == rows[0]["algorithm"]
        assert len(model.view("items").filter("title IS NOT NULL")) == 50
    assert cfsql.update("m.duckdb", "ratings.csv") == 0  # the batch is recorded


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param": "neighbors"}, "Give a range or choices"),
        ({"param": "neighbours=1..5"}, "Did you mean neighbors"),
        ({"param": "neighbors=0..5"}, "takes a whole number from 1"),
        ({"param": "als.factors=1..5"}, "als is not searched"),
        ({"metric": "rmse", "feedback": "implicit"}, "has no RMSE"),
        ({"liked": 6}, "no known user with a relevant item"),
    ],
)
def test_invalid_options_raise(tune, options, message):
    with pytest.raises(cfsql.CfsqlError, match=message):
        tune(**options)
