from fractions import Fraction
from importlib.resources import files

import pytest

from cmr_agent.config.load import find_config, load_config
from cmr_agent.config.secret import Secret
from cmr_agent.domain.errors import UserError

STAGE = '[stages.P3]\ncauses = ["P301"]\neffects = ["FIT301"]\n'
SOURCE = '[sources.plc]\nprotocol = "opcua"\nendpoint = "opc.tcp://127.0.0.1:4840"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "plant.toml").write_text(text, encoding=encoding)
        return load_config(tmp_path / "plant.toml")

    return load


def test_a_stage_alone_is_enough_and_paths_start_at_the_file(load, tmp_path):
    config = load(STAGE.replace("\n", "\r\n"), "utf-8-sig")
    spec = config.spec("P3")
    assert (spec.period, spec.window, spec.stride, config.state_dir) == (1, 256, 128, tmp_path / "state")


@pytest.mark.parametrize(
    ("written", "period"),
    [
        ("0.04", "1/25"),
        ("1.5625e-5", "1/64000"),
        ('"1/64000"', "1/64000"),
        (repr(1 / 44100), "1/44100"),
        ("3600", "3600"),
    ],
)
def test_a_period_is_an_exact_fraction(load, written, period):
    assert load(f"{STAGE}period_s = {written}").spec("P3").period == Fraction(period)


def test_a_stage_inherits_the_detector_table(load):
    detector = load(f"{STAGE}detector.seed = 2\n[detector]\nseed = 1\nfalse_alarms_per_week = 3").stage("P3").detector
    assert (detector.seed, detector.false_alarms_per_week) == (2, 3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STAGE + "windw = 8", "stages.P3.windw is not a known key. Did you mean window?"),
        ("statedir = 'x'", "Did you mean state_dir?"),
        (STAGE + "[detector]\nsed = 1", "Did you mean seed?"),
        (SOURCE + "timeout = 3\ntags.a = 'i=1'", "sources.plc.timeout is not a known key. Did you mean timeout_s?"),
        ("[sources.plc]\nprotocol = 'mqtt'", 'sources.plc.protocol must be "opcua" or "modbus"'),
        ("[stages.P3]\ncauses = ['a']", "stages.P3.effects is missing"),
        (STAGE + "period_s = 0", "stages.P3.period_s: give a number of seconds from"),
        (STAGE + "period_s = nan", "stages.P3.period_s: give a number"),
        (STAGE + "stride = 300", "stride must be at most the window of 256"),
        (STAGE + "context = ['P301']", "P301 is listed twice"),
        (STAGE + "running = 'FIT301'", "use a command tag"),
        (STAGE + "threshold = 5\ndeadband = 5", "deadband must be below"),
        (STAGE.replace("P3]", '"../P3"]'), "a name has up to 64 letters"),
        ("database_password = 'hunter2'", "keep secrets out of this file"),
        ("[stages.P3", "is not valid TOML"),
    ],
)
def test_an_error_names_the_key_and_the_fix(load, text, words):
    with pytest.raises(UserError) as refusal:
        load(text)
    assert words in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_misspelt_stage_or_tag_is_named(load):
    config = load(f"{STAGE}{SOURCE}tags = {{ P301 = 'i=1', FIT310 = 'i=2' }}")
    with pytest.raises(UserError, match=r"no stage 'p3'.*Did you mean P3"):
        config.spec("p3")
    with pytest.raises(UserError, match=r"FIT301, which no source maps.*Did you mean FIT310"):
        config.require_sources()


def test_the_file_is_found_by_option_then_variable_then_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CMR_AGENT_CONFIG", raising=False)
    (tmp_path / "cmr-agent.toml").touch()
    assert find_config().name == "cmr-agent.toml"
    monkeypatch.setenv("CMR_AGENT_CONFIG", "named.toml")
    assert (find_config().name, find_config(tmp_path / "given.toml").name) == ("named.toml", "given.toml")


def test_a_secret_can_be_a_systemd_credential(tmp_path, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    with pytest.raises(UserError, match="LoadCredential=plc"):
        Secret(credential="plc").reveal()
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    (tmp_path / "plc").write_text("two words \n")
    assert Secret(credential="plc").reveal() == "two words "


def test_the_sample_configuration_is_complete():
    config = load_config(files("cmr_agent.config") / "sample.toml")
    config.require_sources()
    assert config.spec("P3").effects == ("FIT301", "LIT301")
