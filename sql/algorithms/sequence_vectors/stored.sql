-- One row for each item that has stored sequence vectors, in index order.
SELECT inputs.item_idx, inputs.factors AS input_factors, outputs.factors AS output_factors
FROM inputs
INNER JOIN outputs ON inputs.item_idx = outputs.item_idx
ORDER BY inputs.item_idx ASC
