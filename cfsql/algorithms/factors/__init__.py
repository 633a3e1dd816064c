"""Matrix factorization for als, bpmf and auto: the objectives, the solver and the search."""
