-- Half of an ALS iteration: solves for one side's vectors, with the other side's fixed.
-- solve_blocks is a vectorized NumPy UDF (cfsql/algorithms/factors/alternation.py), which returns the
-- squared norm of a block's new vectors. A row here is a block of users or items. Their ratings stay
-- in the UDF, since passing them at every half-step would cost as much as solving.
-- One row: whether every new vector is finite.
SELECT coalesce(isfinite(sum(solve_blocks(blocks.block))), true) AS is_finite
FROM range($block_count) AS blocks (block)
