"""Recipes, the step, the loop, strategies and checkpoints."""
