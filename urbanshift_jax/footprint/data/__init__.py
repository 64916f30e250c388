"""From tables to arrays: reading, splits, and the features of each example."""
