import sys

import pyarrow.parquet

from benchmarks import peers

ratings, lists, threads, peer = sys.argv[1:]
matrix = peers.read_matrix(ratings)
model = peers.FIT_FUNCTIONS[peer](matrix.seen, 64, int(threads))
pyarrow.parquet.write_table(peers.recommend_top_10(peer, model, matrix, int(threads)), lists)
