-- A vector, rounded as stored vectors are (see quantize_vectors in cfsql/algorithms/factors/transfer.py).
-- The outer list has one element, so that the spacing is computed once.
CREATE OR REPLACE MACRO model.quantize(cfsql_vector) AS
list_transform(
    [pow(2, floor(0.5e0 * log2(greatest(1.0201e0 * list_inner_product(cfsql_vector, cfsql_vector), 1e-60))) - 11)],
    lambda cfsql_spacing: list_transform(cfsql_vector, lambda cfsql_x: floor(cfsql_x / cfsql_spacing + 0.5e0) * cfsql_spacing)
)[1]
