"""Coordinate search on a function with a known optimum."""

from cfsql.holdout.search import CoordinateSearch


def test_search_reverses_direction_and_starts_each_trial_from_the_best_state():
    calls = []

    def run_trial(options, best_state):
        calls.append((options["x"], best_state))
        return options["x"], -abs(options["x"] - 2)

    search = CoordinateSearch(run_trial, {"x": 8})
    search.search_multiples("x", 2)
    assert (search.options, search.score) == ({"x": 2}, 0)
    assert calls == [(8, None), (16, 8), (4, 8), (2, 4), (1, 2)]
