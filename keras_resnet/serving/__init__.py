"""Batch-norm folding, serving signatures and versioned export."""
