"""Stage 4: where results go."""
