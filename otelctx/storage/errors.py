"""The errors that every engine raises."""


class StoreError(Exception):
    """The store cannot be used. The message is one line that names the store and the cause."""


class DiskFull(StoreError):
    """There is no room, or too little to be worth taking."""
