"""Which user is at the other end of a connection from this machine. Linux says, through sock_diag(7)."""

import os
import socket
import struct
import sys
from contextlib import suppress
from ipaddress import ip_address

Address = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF  # state, and socket cookie
_HEADER = struct.Struct("IHHII")  # nlmsghdr
_UID_AT = _HEADER.size + 64  # in inet_diag_msg


def is_another_user(client: Address, server: Address) -> bool:
    """False also where the system does not say. Root could read the store anyway."""
    if sys.platform == "linux":
        with suppress(OSError):
            return _owner(client, server) not in (None, 0, os.geteuid())
    return False


def _owner(local: Address, remote: Address) -> int | None:
    ends = ip_address(local[0]), ip_address(remote[0])
    family = socket.AF_INET if ends[0].version == 4 else socket.AF_INET6
    request = (  # inet_diag_req_v2
        struct.pack("BBxxI", family, socket.IPPROTO_TCP, _ANY)
        + struct.pack("!HH16s16s", local[1], remote[1], ends[0].packed, ends[1].packed)
        + struct.pack("III", 0, _ANY, _ANY)
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request)
        reply = kernel.recv(4096)
    found = _HEADER.unpack_from(reply)[1] == _SOCK_DIAG_BY_FAMILY
    return int(struct.unpack_from("I", reply, _UID_AT)[0]) if found else None
