"""From a request to a finished run. train.py reads from top to bottom."""
