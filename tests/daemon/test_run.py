import json
import signal
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

from cmr_agent.domain.commands import Acknowledge, Shelve
from tests.daemon.rig import stage_table
from tests.support.processes import until


def test_from_collecting_to_an_alarm_and_back_by_the_cli(rig):
    rig.configure()
    assert "Needs" in rig.cli("status").stdout
    rig.start()
    assert "more healthy data" in rig.reach("collecting").detail
    assert "already running" in rig.cli("run", check=False).stderr

    rig.calibrate()
    rig.reach("monitoring")
    stage = rig.json("status")["stages"]["A"]
    assert stage["windows_scored"] > 0
    assert stage["model_version"] == 1

    rig.pumps.offsets["flowA"] = -6
    until(rig.alarm)
    rig.score_more()
    (alarm,) = (each for each in rig.json("alarms") if each["kind"] == "anomaly")
    assert (alarm["stage"], alarm["active"], alarm["acknowledged"]) == ("A", True, False)
    assert alarm["message"].startswith("flowA ")
    rig.cli("alarms", "ack", alarm["event_id"])
    rig.cli("alarms", "mark", alarm["id"], "real", "--comment", "=worn\x1b[2J seal")
    assert "reason" in rig.cli("alarms", "shelve", alarm["id"], "--for", "1h", "--reason", " ", check=False).stderr

    assert httpx.get(f"http://127.0.0.1:{rig.port}/healthz").status_code == 200
    families = text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{rig.port}/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    assert [s.labels["state"] for s in samples if s.name == "cmr_alarms" and s.labels["stage"]] == ["acknowledged"]
    assert [s.value > 8 for s in samples if s.name == "cmr_stage_windows_scored_total"] == [True]

    rig.pumps.offsets.clear()
    until(lambda: rig.alarm() is None)
    rig.cli("alarms", "mark", alarm["id"], "false")
    rig.stop()
    actions = [e["action"] for e in rig.json("alarms", "journal") if e["alarm"] and e["alarm"]["id"] == alarm["id"]]
    assert [a for a in actions if a != "reannounced"] == ["judged", "returned", "judged", "acknowledged", "raised"]
    assert "\x1b" not in rig.cli("alarms", "journal").stdout
    assert "NOT WATCHING" in rig.cli("status").stdout
    assert "No daemon" in rig.cli("alarms", "ack", "0", check=False).stderr
    assert all(json.loads(line)["event"] for line in rig.log.read_text().splitlines())


def test_alarms_survive_a_restart_and_a_kill_and_a_shelf_expires_meanwhile(rig):
    def standing():
        alarms = (alarm for alarm in rig.status().alarms if alarm.kind == "anomaly")
        return {each.stage: (each.id, each.event_id, each.state, each.raised_at, each.shelf) for each in alarms}

    def score_more():
        for stage in "ABC":
            rig.score_more(name=stage)

    rig.configure("ABC")
    rig.calibrate("ABC")
    rig.pumps.offsets = dict.fromkeys(["flowA", "flowB", "flowC"], -6)
    rig.start()
    score_more()
    rig.send(Acknowledge(rig.alarm(stage="B").event_id))
    rig.send(Shelve(rig.alarm(stage="C").id, 3600, "part on order"))
    before = standing()
    assert [before[stage][2] for stage in "ABC"] == ["unacknowledged", "acknowledged", "shelved"]
    assert "shelved by operator until" in rig.cli("alarms").stdout
    for how in (signal.SIGTERM, signal.SIGKILL):
        rig.stop(how)
        rig.start()
        score_more()
        assert standing() == before

    rig.send(Shelve(before["C"][0], 1, "while it runs"))
    rig.send(Shelve(before["B"][0], 6, "while it is down"))
    expiry = rig.alarm(stage="B").shelf.until
    until(lambda: rig.alarm(stage="C").state == "unacknowledged")
    rig.stop()
    until(lambda: time.time_ns() > expiry)
    rig.start()
    until(lambda: rig.alarm(stage="B").state == "unacknowledged")
    assert rig.alarm(stage="B").id == before["B"][0]
    assert not [e for e in rig.json("alarms", "journal") if e["action"] == "returned" and e["stage"]]


def test_loss_of_data_is_its_own_alarm_and_leaves_the_anomaly_alone(rig):
    rig.configure("AB", stage_keys="not_scoring_after_s = 5")
    rig.calibrate("AB")
    rig.pumps.offsets["flowA"] = -6
    rig.start()
    rig.score_more()
    rig.send(Acknowledge(rig.alarm().event_id))
    anomaly = rig.alarm()

    rig.pumps.stop()
    until(lambda: rig.alarm("no_data"))
    assert [(stage.state, stage.score) for stage in rig.status().stages.values()] == [("no_data", None)] * 2
    assert sorted(alarm.kind for alarm in rig.status().alarms) == ["anomaly", "no_data"]
    rig.pumps.start()
    until(lambda: not rig.alarm("no_data").active)
    rig.score_more()
    assert rig.alarm() == anomaly
    assert rig.stage().gap_slots > 20

    rig.pumps.offsets |= {"flowA": float("nan"), "pumpB": float("nan")}
    assert "flowA" in rig.reach("degraded").detail
    assert "pumpB" in until(lambda: rig.alarm("not_scoring", "B")).message
    rig.score_more()
    assert rig.alarm() == anomaly

    rig.cli("service", "out", "--stage", "A", "--tag", "flowA", "--for", "1h", "--reason", "transmitter swap")
    until(lambda: rig.alarm() is None)
    refused = rig.cli("service", "out", "--stage", "A", "--tag", "headA", "--for", "1h", "--reason", "x", check=False)
    assert "last effect" in refused.stderr
    rig.cli("service", "out", "--stage", "B", "--for", "3s", "--reason", "cleaning")
    until(lambda: [outage.tag for outage in rig.status().outages] == ["flowA"])
    rig.reach("no_data", "B")


def test_a_reload_disturbs_only_what_changed(rig):
    rig.configure("AB")
    rig.calibrate("AB")
    rig.start()
    rig.score_more()
    good = rig.path.read_text()

    rig.path.write_text(good + "windw = 3\n")
    rig.process.send_signal(signal.SIGHUP)
    assert "windw" in until(lambda: rig.status().warnings)[0]
    rig.score_more(2, "B")

    scored = rig.stage().windows_scored
    rig.configure("ABC")
    changed = stage_table("B").replace(", 'headB'", "")
    rig.path.write_text(rig.path.read_text().replace(stage_table("B"), changed))
    rig.process.send_signal(signal.SIGHUP)
    until(lambda: "C" in rig.status().stages and rig.stage("C").slots > 20)
    stage = until(lambda: (found := rig.stage("B")).state == "collecting" and "headB" in found.detail and found)
    assert stage.model_version is None
    assert rig.stage().windows_scored > scored
    assert rig.stage().model_version == 1
    assert rig.status().warnings == ()
    rig.stop()


def test_a_shadow_stage_records_alarms_without_announcing_them(rig):
    rig.configure(stage_keys="shadow = true")
    rig.calibrate()
    rig.pumps.offsets["flowA"] = -6
    rig.start()
    assert until(rig.alarm).state == "suppressed"
    assert rig.stage().shadow_alarms_per_week > 0
    rig.configure()
    rig.process.send_signal(signal.SIGHUP)
    until(lambda: rig.alarm().state == "unacknowledged")


def test_a_damaged_model_is_named_and_the_other_stages_go_on(rig):
    rig.configure("AB")
    rig.calibrate("AB")
    (model,) = (rig.config.state_dir / "models" / "A").glob("*.model")
    model.chmod(0o600)
    model.write_bytes(model.read_bytes()[:-100])
    rig.start()
    rig.score_more(2, "B")
    assert "damaged" in rig.reach("collecting").detail
    rig.stop()
