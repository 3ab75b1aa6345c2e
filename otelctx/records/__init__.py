"""The frozen records that pass between stages. Times are seconds since the epoch; `None` is unknown, never zero."""
