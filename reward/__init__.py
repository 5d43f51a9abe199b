"""From completions to rewards."""
