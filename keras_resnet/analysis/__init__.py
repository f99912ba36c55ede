"""Evaluation, prediction, diagnostics, plots and the report."""
