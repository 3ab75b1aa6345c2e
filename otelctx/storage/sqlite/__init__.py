"""The SQLite engine: one file that any number of processes write and read at once."""
