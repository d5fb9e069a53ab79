"""Writes rows and rejects, reads them back, and removes the stale ones."""
