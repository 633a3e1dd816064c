-- The decays that half_life.sql tests, at the age exp(earlier.log_age / 2).

-- name: fallback
model.trend_decay(exp(earlier.log_age / 2) / half_lives.half_life)

-- name: baseline
-- It also runs on models of format 1, which have no macro trend_decay.
pow(0.5e0, exp(earlier.log_age / 2) / half_lives.half_life)
