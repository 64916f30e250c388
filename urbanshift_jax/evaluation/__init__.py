"""What every task needs to judge a model: intervals, a verdict, calibration, and the limits of its training data."""
