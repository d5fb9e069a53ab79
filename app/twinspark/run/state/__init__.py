"""What runs leave for each other, and the migration of its older formats."""
