"""A run's HTML report, and plots."""
