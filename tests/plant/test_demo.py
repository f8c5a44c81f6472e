"""The demo itself runs in `tests/test_install.py`, from the built wheel."""

from cmr_agent.adapters.plant.faults import IN_RANGE
from cmr_agent.agent.cli.demo import command


def test_the_demo_offers_every_in_range_fault():
    assert [name.replace("-", " ") for name in command.params[0].type.choices] == list(IN_RANGE)
