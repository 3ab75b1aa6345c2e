"""What fills the context window, and how near it is to compaction."""
