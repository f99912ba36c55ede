"""Running a trained model: the predictor, and evaluation on top of it."""
