"""Why the prompt cache missed, where, what it cost and how to fix it."""
