from fractions import Fraction

import pytest

from cmr_agent.config.load import parse_config
from cmr_agent.domain.errors import UserError


def source(folder, **keys):
    table = {"protocol": "opcua", "endpoint": "opc.tcp://plc.example"} | keys
    return parse_config({"sources": {"plc": table}, "publish": {}}, folder)


def test_the_defaults_are_encrypted_and_on_loopback(tmp_path):
    config = source(tmp_path, tags={"V": {"node": "i=5", "rate_hz": 25600}})
    plc = config.sources["plc"]
    assert (plc.security, plc.endpoint) == ("encrypt", "opc.tcp://plc.example:4840")
    assert plc.tags["V"].sample_period == Fraction(1, 25600)
    assert (config.publish.security, config.publish.endpoint) == ("encrypt", "opc.tcp://127.0.0.1:4841")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"endpoint": "plc.example:4840"}, "sources.plc.endpoint: give an address"),
        ({"endpoint": "opc.tcp://plc.example:99999"}, "sources.plc.endpoint: give an address"),
        ({"endpoint": "opc.tcp://cmr:hunter2@plc.example"}, "keep the login out of the address"),
        ({"username": "cmr", "password": "hunter2"}, "keep secrets out of this file"),
        ({"username": "cmr"}, "username and password go together"),
        ({"securty": "none"}, "Did you mean security"),
        ({"tags": {"A": "LIT301"}}, "sources.plc.tags.A.node: give a node id"),
        ({"tags": {"A": {"node": "i=5", "counter": "i=6"}}}, "add rate_hz"),
        ({"lateness_s": 5}, "timeout_s must be at least twice"),
    ],
)
def test_a_mistake_names_its_key_and_repeats_no_secret(tmp_path, keys, complaint):
    with pytest.raises(UserError, match=complaint) as raised:
        source(tmp_path, **keys)
    assert "hunter2" not in str(raised.value)
