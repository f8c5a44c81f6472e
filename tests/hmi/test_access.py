import re
import socket
import ssl
import time

import httpx
import pytest
import trustme

from cmr_agent.adapters.users import Role
from cmr_agent.agent.hmi.link import sign_in_link
from cmr_agent.agent.hmi.throttle import Throttle
from cmr_agent.config.hmi import HmiSettings
from cmr_agent.config.load import parse_config
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.time import DAY, HOUR
from tests.hmi.served import PASSWORD, Gateway, Served

READS = [
    "api/status",
    "api/alarms",
    "api/journal",
    "api/journal.csv",
    "api/statistics",
    "api/stages/P3",
    "api/stages/P3/timeline",
    "api/stages/P3/alarms",
    "api/stages/P3/models",
    "metrics",
]
OUTAGE = {"type": "take_out_of_service", "stage": "P3", "duration_s": 60, "reason": "cleaning"}
REFIT = {"type": "refit_now", "stage": "P3"}


def sign_in(client, name="anna", password=PASSWORD):
    return client.post("api/session", json={"name": name, "password": password})


def signed_in(hmi):
    hmi.users.add("anna", Role.OPERATOR, PASSWORD)
    client = hmi.client()
    assert sign_in(client).json() == {"name": "anna", "role": "operator"}
    return client


def name_of(client):
    return client.get("api/session").json()["name"]


def test_on_loopback_anyone_may_look_and_nobody_has_a_default_password(hmi):
    client = hmi.client()
    assert {path: client.get(path).status_code for path in READS} == dict.fromkeys(READS, 200)
    assert client.get("api/session").json() == {"name": None, "role": None, "any_users": False}
    assert sign_in(client, "admin", "admin").status_code == 401


@pytest.mark.parametrize(
    ("settings", "headers"),
    [
        ({"require_login": True}, {}),
        ({}, {"X-Forwarded-For": "192.0.2.7"}),
        ({"hosts": ["hmi.example"]}, {"Host": "hmi.example"}),
        # The settings take this short form for a network name, and yet it opens no port beyond loopback.
        ({"listen": "127.1:0", "plain_http": True}, {"Host": "127.0.0.1"}),
    ],
)
def test_elsewhere_looking_needs_a_login(serve, settings, headers):
    hmi = serve(**settings)
    paths = [*READS, f"api/alarms/{hmi.gateway.announce().id}"]
    stranger, viewer = hmi.client(**headers), hmi.client("viewer", **headers)
    assert {path: stranger.get(path).status_code for path in paths} == dict.fromkeys(paths, 401)
    assert {path: viewer.get(path).status_code for path in paths} == dict.fromkeys(paths, 200)
    assert (stranger.get("healthz").text, viewer.get("healthz").text) == ("ok\n", "P3 monitoring\n")
    assert stranger.get("").status_code == 200


def test_probes_report_health_and_can_be_public(serve):
    hmi = serve(require_login=True, public_metrics=True)
    hmi.healthy = False
    assert hmi.client().get("healthz").status_code == 503
    assert hmi.client().get("metrics").text == "cmr_up 1\n"


@pytest.mark.parametrize(
    ("role", "statuses"),
    [(None, [401, 401]), ("viewer", [403, 403]), ("operator", [200, 403]), ("engineer", [200, 200])],
)
def test_each_role_may_do_only_its_own(hmi, role, statuses):
    client = hmi.client(role)
    assert [client.post("api/commands", json=command).status_code for command in (OUTAGE, REFIT)] == statuses
    assert [len(hmi.gateway.book.outages), len(hmi.gateway.engineering)] == [status == 200 for status in statuses]


def test_a_session_outlasts_a_restart_and_ends_on_signing_out(hmi):
    client = signed_in(hmi)
    copy = hmi.client(Cookie="; ".join(f"{name}={value}" for name, value in client.cookies.items()))
    hmi.stop()
    hmi.start()
    assert name_of(copy) == "anna"
    client.delete("api/session")
    assert name_of(copy) is None
    hmi.stop()
    hmi.start()
    assert name_of(copy) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda users: users.set_password("anna", "another long password"),
        lambda users: users.revoke("anna"),
        lambda users: (users.remove("anna"), users.add("anna", Role.ENGINEER, None)),
        lambda users: users.set_role("anna", Role.VIEWER),
    ],
)
def test_a_change_to_a_user_takes_effect_at_once(hmi, change):
    client = signed_in(hmi)
    change(hmi.users)
    assert client.post("api/commands", json=OUTAGE).status_code in (401, 403)


def test_sessions_end_when_idle_and_links_after_a_day(serve):
    ahead = [0]
    hmi = serve(clock=lambda: time.time_ns() + ahead[0])
    used, idle, linked = signed_in(hmi), hmi.client(), hmi.client()
    sign_in(idle)
    token = sign_in_link(HmiSettings(), hmi.gateway.config.state_dir).partition("#token=")[2]
    assert linked.post("api/session", json={"token": token}).json() == {"name": "demo", "role": "engineer"}
    for ahead[0] in (10 * HOUR, 20 * HOUR):
        assert (name_of(used), name_of(linked)) == ("anna", "demo")
    ahead[0] = DAY + HOUR
    assert (name_of(used), name_of(idle), name_of(linked)) == ("anna", None, None)
    assert linked.post("api/session", json={"token": token}).status_code == 401
    assert sign_in(linked, "demo", "").status_code == 401


def test_no_secret_is_stored_as_it_is(hmi):
    secrets = [PASSWORD, *signed_in(hmi).cookies.values(), hmi.token("viewer")]
    files = list((hmi.gateway.config.state_dir / "hmi").iterdir())
    assert [path.stat().st_mode & 0o777 for path in files] == [0o600, 0o600]
    stored = "".join(path.read_text() for path in files)
    assert "$argon2id$" in stored
    assert not any(secret in stored for secret in secrets)


def test_guessing_is_refused_after_a_few_tries(hmi):
    hmi.users.add("anna", Role.OPERATOR, PASSWORD)
    client = hmi.client()
    answers = [sign_in(client, "Anna" if number % 2 else "anna", "wrong") for number in range(10)]
    assert [answer.status_code for answer in answers[:3]] == [401] * 3
    assert answers[-1].status_code == 429
    assert "Try again in" in answers[-1].json()["error"]


def test_the_wait_doubles_and_spares_other_machines():
    now = [0.0]
    throttle, waits = Throttle(lambda: now[0]), []
    for _ in range(10):
        waits.append(throttle.attempt("a", "anna"))
        now[0] += waits[-1]
        assert not waits[-1] or throttle.attempt("a", "anna") == 0
    assert waits == [0, 0, 0, 2, 4, 8, 16, 32, 60, 60]
    assert throttle.attempt("b", "anna") == 0
    assert [throttle.attempt("c", f"name{number}") > 0 for number in range(22)] == [False] * 20 + [True] * 2


def test_signing_in_often_is_not_guessing():
    throttle = Throttle(lambda: 0)
    for _ in range(50):
        assert throttle.attempt("a", "anna") == 0
        throttle.succeeded("a", "anna")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "other.example"}, 421),
    ],
)
def test_another_site_cannot_act_with_an_operators_cookie(hmi, headers, status):
    client = signed_in(hmi)
    assert client.post("api/commands", json=OUTAGE, headers=headers).status_code == status
    assert not hmi.gateway.book.outages
    assert client.post("api/commands", json=OUTAGE, headers={"Origin": hmi.url.rstrip("/")}).status_code == 200


def test_an_unknown_host_name_cannot_read_either(hmi):
    refusal = hmi.client(Host="other.example:8080").get("api/status")
    assert refusal.status_code == 421
    assert "`hosts`" in refusal.json()["error"]


def test_pages_may_load_nothing_from_outside(hmi):
    page = hmi.client().get("")
    sources = set(re.findall(r" ([^\s;]+)(?=;|$)", page.headers["Content-Security-Policy"]))
    assert sources == {"'self'", "'none'"}
    assert hmi.client().get("api/status").headers["Cache-Control"] == "no-store"


def test_tls_serves_and_keeps_the_cookie_off_plain_links(serve, tmp_path):
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "hmi.pem")
    issued.private_key_pem.write_to_path(tmp_path / "hmi.key")
    hmi = serve(certificate=tmp_path / "hmi.pem", key=tmp_path / "hmi.key")
    hmi.users.add("anna", Role.VIEWER, PASSWORD)
    assert hmi.url.startswith("https://")
    cookie = sign_in(hmi.client(verify=trust)).headers["Set-Cookie"].lower()
    assert {"secure", "httponly", "samesite=strict"} <= set(cookie.split("; "))
    with pytest.raises(httpx.TransportError):
        hmi.client().get(hmi.url.replace("https", "http"))


def test_a_taken_port_and_a_bad_certificate_are_named(tmp_path):
    gateway = Gateway(tmp_path)
    (tmp_path / "hmi.pem").write_text("not a certificate")
    with gateway.storage, socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(UserError, match=f"{listen}: another program is using that port"):
            Served(gateway, listen=listen)
        with pytest.raises(UserError, match=r"hmi\.pem: not a PEM certificate"):
            Served(gateway, certificate=tmp_path / "hmi.pem")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"listen": "0.0.0.0:8080"}, "unencrypted.*plain_http"),
        ({"listen": "8080"}, "an address and a port"),
        ({"listen": "127.0.0.1:80800"}, "an address and a port"),
        ({"listen": "http://127.0.0.1:8080"}, "an address and a port"),
        ({"hosts": ["*"]}, "each name in full"),
        ({"key": "hmi.key"}, "needs certificate"),
    ],
)
def test_unsafe_or_mistyped_settings_are_refused(tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        parse_config({"hmi": table}, tmp_path)
