import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.domain.errors import UserError
from cmr_agent.models import packing
from cmr_agent.models.detector import load
from cmr_agent.models.faults import Fault, inject
from cmr_agent.models.model import read_model
from cmr_agent.models.refit import refit
from cmr_agent.models.replay import replay
from tests.detector.rig import SPEC, rig

SAMPLE = Path(__file__).with_name("format-1.safetensors")
STORED_SCORES = [13.672, 13.461, 14.647, 13.588]


def test_a_stored_model_of_format_1_scores_as_it_did():
    detector = load(SAMPLE.read_bytes())
    assert detector.spec == SPEC
    scores = replay(detector, inject([rig(40, seed=1)], SPEC, Fault("offset", "flow", 0.5))).score
    np.testing.assert_allclose(scores, STORED_SCORES, rtol=1e-3)
    assert load(refit(SAMPLE.read_bytes(), [rig(600)])).spec == SPEC


def test_a_model_survives_a_round_trip(model):
    assert packing.pack(read_model(model)) == model


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_any_damage_gives_one_clear_error(where, flip, cut):
    data = bytearray(SAMPLE.read_bytes())
    place = int(where**3 * len(data))
    data[place] ^= flip
    if not cut and chr(data[place] ^ flip).isspace():
        return  # one kind of space may stand for another in the header's padding
    with pytest.raises(UserError, match="model file is damaged"):
        load(bytes(data[:place] if cut else data))


def test_a_later_format_is_refused_by_number(monkeypatch):
    model = read_model(SAMPLE.read_bytes())
    with monkeypatch.context() as patch:
        patch.setattr(packing, "FORMAT", 2)
        data = packing.pack(model)
    with pytest.raises(UserError, match=r"has format 2 .* reads format 1"):
        load(data)


def test_reading_a_report_does_not_import_torch():
    code = f"""
import sys
from cmr_agent.models.model import read_model
read_model(open({str(SAMPLE)!r}, "rb").read()).report.text()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
