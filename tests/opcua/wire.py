"""Reads recorded, unencrypted traffic without the product's help."""

import struct

from asyncua.ua.object_ids import ObjectIdNames


def messages(stream):
    """The type and first part of each message."""
    at, continued = 0, False
    while at + 8 <= len(stream):
        kind, part, size = struct.unpack_from("<3scI", stream, at)
        if not continued:
            yield kind, stream[at : at + size]
        at, continued = at + size, part == b"C"


def requests_in(proxy):
    numbers = {
        struct.unpack_from("<H", message, 26)[0]
        for conversation in proxy.conversations
        for kind, message in messages(conversation.requests)
        if kind == b"MSG"
    }
    return {ObjectIdNames[number].removesuffix("_Encoding_DefaultBinary") for number in numbers}
