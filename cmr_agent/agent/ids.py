"""Keys are made locally, so that records can be stored anywhere exactly once."""

import secrets


def new_id() -> str:
    """Short enough to type into `cmr-agent alarms ack`."""
    return secrets.token_hex(8)
