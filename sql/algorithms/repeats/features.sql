-- The habit features, which predict that a user repeats an item of their history: a constant; the
-- item's decayed and total event counts; its recency; two statistics of the item; the history's size.
[
    1e0,
    ln(1 + coalesce(history.frequency, 0)),
    ln(history.events),
    coalesce(pow(0.5e0, history.steps_back), 0),
    pairs.repeat_odds,
    pairs.log_users,
    ln(pairs.history_size)
]
