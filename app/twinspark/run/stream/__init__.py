"""A stream: its query, its checkpoint, and what keeps them in step with the world."""
