"""A batch: matches history to the topic, computes the rows, and leaves a baseline."""
