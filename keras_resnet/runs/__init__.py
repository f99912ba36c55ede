"""What a run stores: its settings, checkpoints and folder."""
