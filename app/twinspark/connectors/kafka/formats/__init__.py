"""How a topic's keys and values are encoded."""
