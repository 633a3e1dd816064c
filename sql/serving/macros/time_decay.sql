-- Macros that weight an event by its time.

-- name: age
-- Days from a rating to $data_through, or 0 for a later rating. A rating with no time dates from
-- $data_from. NULL if no rating has a time.
CREATE OR REPLACE MACRO model.age(cfsql_time) AS
(
    epoch(CAST($data_through AS TIMESTAMP))
    - epoch(least(coalesce(cfsql_time, CAST($data_from AS TIMESTAMP)), CAST($data_through AS TIMESTAMP)))
) / 86400

-- name: decay
-- The fraction of a rating's weight that remains, given the time of its last event.
--   decay = 0.5 ^ (age / half-life), or 1 without a half-life
CREATE OR REPLACE MACRO model.decay(cfsql_time, cfsql_half_life) AS
coalesce(pow(0.5, model.age(cfsql_time) / cfsql_half_life), 1)

-- name: trend_decay
-- The fraction of an event's weight that remains after a number of half-lives. It falls faster than
-- the exponential at first and slower later, so an item with constant demand keeps some weight.
CREATE OR REPLACE MACRO model.trend_decay(cfsql_half_lives) AS pow(1 + 0.5874e0 * cfsql_half_lives, -1.5e0)
