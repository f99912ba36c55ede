"""Reading weights: one record, and one reader for each file format."""
