"""The one error that every engine raises."""


class StoreError(Exception):
    """The store cannot be used. The message is one line that names the store and the cause."""
