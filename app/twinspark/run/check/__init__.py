"""Commands that only look: audit, verify and status."""
