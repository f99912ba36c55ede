"""The paper's experiments, as sets of runs with one table and one figure."""
