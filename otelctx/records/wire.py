"""A `Call` as bytes, for analysis in another process."""

from msgspec import DecodeError, Raw, msgpack

from otelctx.records.call import Call

# Raise this when an older reader would misread a record. A new field with a default needs no new version.
VERSION = 1


class WireError(ValueError):
    pass


def encode(call: Call) -> bytes:
    return msgpack.encode((VERSION, call))


def decode(data: bytes) -> Call:
    try:
        version, body = msgpack.decode(data, type=tuple[int, Raw])
        if version > VERSION:
            raise WireError(f"the record has version {version}, and this otelctx reads up to {VERSION}: upgrade it")
        return msgpack.decode(body, type=Call)
    except DecodeError as error:
        raise WireError(f"the record is not a call: {error}") from None
