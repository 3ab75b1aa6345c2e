"""What analysis must remember to follow a conversation. The store keeps it and hands it back unread."""

from msgspec import Struct

from otelctx.records.prompt import Prompt


class Memo(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One answered call, as its successors need it."""

    id: str  # `Analysed.id`
    thread: str
    keys: tuple[int, ...] = ()  # a look-up by any of these finds it; each fits in 63 bits
    prompt: Prompt = Prompt()  # with the history that the server holds filled in


class Thread(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The running state of one strand of history. A later record replaces an earlier one with the same id."""

    id: str
