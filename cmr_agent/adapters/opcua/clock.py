"""How far a server's clock is from ours."""

from cmr_agent.adapters.opcua.decode import NO_TIME
from cmr_agent.domain.time import SECOND, Clock, Nanos

_TOLERANCE = SECOND // 50  # some servers' clocks tick only every 16 ms


class ServerClock:
    """A reply is stamped between our sending the request and receiving it, which bounds the offset on both sides.

    The offset moves only when a reply rules it out. So it stays exactly zero while the clocks agree,
    and a slow network or a busy machine cannot disturb it.
    """

    def __init__(self, now: Clock) -> None:
        self.now = now
        self.offset: Nanos = 0  # positive when the server is ahead

    def observe(self, sent: Nanos, stamped: Nanos) -> None:
        if stamped == NO_TIME:
            return
        resolution = SECOND if stamped % SECOND == 0 else 0
        least, most = stamped - self.now(), stamped - sent + resolution
        if not least - _TOLERANCE <= self.offset <= most + _TOLERANCE:
            # A reply is stamped just before it is sent, so the lower bound is the close one.
            self.offset = least

    def past(self, stamped: Nanos) -> Nanos:
        """A moment that the server has already passed, on our clock."""
        return min(stamped - self.offset, self.now())
