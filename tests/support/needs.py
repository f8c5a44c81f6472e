"""Skips for tests that need an outside program. With CMR_AGENT_REQUIRE_ALL set, as in CI, they fail instead."""

import os
import shutil

import pytest


def lacking(reason):
    (pytest.fail if os.environ.get("CMR_AGENT_REQUIRE_ALL") else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not installed")
