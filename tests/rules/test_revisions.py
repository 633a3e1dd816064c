"""forget and update, against the shared model that was trained without the changed rows."""

import numpy as np
import pyarrow
import pyarrow.compute as pc
import pytest

import cfsql
from tests.support import fetch_column, make_catalog, make_repeated_ratings

RATINGS = make_repeated_ratings()


def copy_user(user, new_user):
    rows = RATINGS.filter(pc.field("user_id") == user)
    return rows.set_column(0, "user_id", pyarrow.array([new_user] * len(rows)))


@pytest.mark.slow
def test_forget_and_update_give_nearly_the_model_that_training_would(train, model, algorithm):
    """One model goes through all the steps, since each step costs as much as training does."""
    rows = pyarrow.concat_tables([copy_user(5, 0), RATINGS])
    revised = train(rows, items=make_catalog(range(1, 41)), shortlist=0, **model.manifest.options)

    assert cfsql.forget(revised, [0, 12345]) == 1
    assert set(fetch_column(revised.recommend(0), "method")) == {"popular"}
    assert (
        revised.view("ratings").order("1, 2").fetchall()
        == model.view("ratings").order("1, 2").fetchall()
    )
    assert fetch_column(revised.recommend_all(1)) == fetch_column(model.recommend_all(1))

    # User 99 has the ratings of user 3, and the other users of their cluster rate a new item.
    fans = np.arange(6, 61, 3)
    timestamps = np.full(len(fans), RATINGS["timestamp"].to_numpy().max())
    new_item = pyarrow.table(
        [fans, np.full(len(fans), 42), np.full(len(fans), 5.0), timestamps], RATINGS.column_names
    )
    batch = pyarrow.concat_tables([copy_user(3, 99), new_item])
    assert cfsql.update(revised, batch, items=make_catalog(range(1, 43))) == len(batch)
    old, new = (revised.recommend(user, 8).to_dicts() for user in (3, 99))
    assert len({row["item_id"] for row in old[:5]} & {row["item_id"] for row in new[:5]}) >= 4
    assert new[0]["method"] == algorithm
    assert revised.predict(99, 1) == pytest.approx(revised.predict(3, 1), abs=0.25)
    assert algorithm == "popular" or 42 in [row["item_id"] for row in old]
    assert 42 not in fetch_column(revised.recommend(6, 99))
