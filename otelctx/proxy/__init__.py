"""`otelctx run`: an agent in a child process, with its model calls going through a relay."""
