"""Values as text and as HTML."""
