"""A link that is already signed in, for the demo."""

import time
from pathlib import Path

from cmr_agent.adapters.users import Role, Users
from cmr_agent.config.hmi import HmiSettings
from cmr_agent.domain.time import DAY


def sign_in_link(settings: HmiSettings, state_dir: Path, name: str = "demo") -> str:
    """Works for a day. A name that is new becomes an engineer with no password."""
    users, now = Users(state_dir), time.time_ns()
    if users.find(name) is None:
        users.add(name, Role.ENGINEER, password=None)
    # Browsers keep a fragment out of requests, and so out of any log.
    return f"{settings.url}#token={users.issue_token(name, now, now + DAY)}"
