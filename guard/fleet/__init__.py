"""All that is in Redis: the budget, the settings, and what replicas know of each other."""
