"""The manifest's JSON is a stored format: its keys do not change with the names in Python."""

from dataclasses import fields

from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.manifest import Manifest

# No value equals its default, so a key that is not read fails the round trip.
STORED_STATISTICS = {
    "feedback": "explicit",
    "user_count": 30,
    "item_count": 20,
    "rating_count": 200,
    "mean_rating": 3.5,
    "rating_spread": 1.1,
    "lowest_rating": 1.0,
    "highest_rating": 5.0,
    "weight_origin": 2.0,
    "weight_unit": 3.0,
    "data_from": "2024-01-01 00:00:00",
    "data_through": "2024-02-01 00:00:00",
    "user_attributes": False,
    "item_attributes": True,
    "most_rejected": 4,
    "hidden_users": 6,
    "event_count": 250,
    "popular_half_life": 7.5,
    "vectors_on_grid": True,
    "predicted_vectors": True,
}
STORED_MANIFEST = {
    "name": "picks",
    "build": "0123abcd",
    "algorithm": "als",
    "options": {"factors": 8},
    "chosen": ["factors"],
    "seed": 11,
    "summary": STORED_STATISTICS,
    "id_types": {"user": "BIGINT", "item": "VARCHAR"},
    "excluded_items": ["postage"],
    "cold_start": ["item"],
    "trained_at": "2024-02-02 03:00:00",
    "batches": ["fingerprint"],
    "reading": {"user_col": "customer"},
    "input_digests": ["path digest"],
    "format_version": 2,
    "has_events": True,
    "event_options": {"repeats": "sum"},
    "event_weights": {"view": 0.5},
    "learned": {"weights": [0.25]},
    "shortlist": 25,
    "shortlist_option": 40,
    "erasures": [["salt", "digest", False, "2024-01-20 00:00:00"]],
    "totals_through": "2024-01-15 00:00:00",
    "version": 9,
    "keep": 3,
    "guard_score": 0.125,
    "event_types": {"view": {"weight": 0.5}},
}


def test_stored_keys_survive_round_trip():
    assert Manifest.from_json(STORED_MANIFEST).to_json() == STORED_MANIFEST


def test_every_field_is_stored():
    assert len(fields(Manifest)) == len(STORED_MANIFEST)
    assert len(fields(DatasetStatistics)) == len(STORED_STATISTICS)
