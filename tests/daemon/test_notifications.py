import json
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller
from paho.mqtt.client import CallbackAPIVersion, Client

from cmr_agent.adapters.notifier import Notifier
from cmr_agent.agent.ids import new_id
from cmr_agent.config.notify import NotifySettings
from cmr_agent.domain.alarm_book import AlarmBook, Point
from cmr_agent.domain.alarm_machine import Announced
from cmr_agent.domain.alarms import AlarmKind, Priority
from cmr_agent.domain.commands import Acknowledge
from cmr_agent.domain.errors import UserError
from tests.support.needs import program
from tests.support.processes import free_port, until


@contextmanager
def webhook(port):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield received
        finally:
            server.shutdown()


def raised(message):
    book = AlarmBook("north", new_id)
    book.announce(Point(AlarmKind.ANOMALY, "P3"), Priority.HIGH, Announced(message), 0)
    return book.drain()[0]


def test_a_notification_outlasts_a_dead_target_a_dead_database_and_a_kill(rig, own_postgres):
    port = free_port()
    own_postgres.stop()
    (rig.folder / "hook").write_text(f"json://127.0.0.1:{port}/t0ken\n")
    rig.configure(
        top=f'database = "{own_postgres.url}"',
        tables='[notify.hook]\nurl = { file = "hook" }\nkinds = ["anomaly"]\n',
    )
    rig.calibrate()
    rig.pumps.offsets["flowA"] = -6
    rig.start()
    rig.send(Acknowledge(until(rig.alarm).event_id))
    until(lambda: rig.status().pending_notifications and rig.status().warnings and rig.alarm("storage"))
    rig.stop(signal.SIGKILL)
    with webhook(port) as received:
        rig.start()
        until(lambda: received)
        rig.pumps.offsets.clear()
        until(lambda: len(received) > 1 and not rig.status().pending_notifications)
    assert [each["title"] for each in received] == ["ALARM rig A (high priority)", "Returned to normal: rig A"]
    assert received[0]["message"].startswith("flowA ")
    assert "t0ken" not in rig.log.read_text()

    own_postgres.start()
    until(lambda: not rig.alarm("storage").active)


def test_markup_in_a_message_stays_text_in_an_e_mail():
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    mailbox = Mailbox()
    server = Controller(mailbox, "127.0.0.1", free_port(), ready_timeout=60)
    server.start()
    url = f"mailto://127.0.0.1:{server.port}?from=agent@plant.example&to=shift@plant.example"
    assert Notifier("mail", NotifySettings(url=url)).send(raised("<b>FIT301</b> is low"))
    server.stop()
    assert mailbox[0]["Subject"] == "ALARM north P3 (high priority)"
    assert mailbox[0].get_content_type() == "text/plain"
    assert "<b>FIT301</b> is low" in mailbox[0].get_content()


def test_an_alarm_reaches_an_mqtt_subscriber():
    port, received, subscribed = free_port(), [], threading.Event()
    with ExitStack() as stack:
        broker = stack.enter_context(subprocess.Popen([program("mosquitto"), "-p", str(port)]))
        stack.callback(broker.kill)
        until(lambda: stack.enter_context(closing(socket.socket())).connect_ex(("127.0.0.1", port)) == 0)
        client = Client(CallbackAPIVersion.VERSION2)
        client.on_message = lambda _, __, message: received.append(message.payload.decode())
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect("127.0.0.1", port)
        client.subscribe("plant/alarms")
        client.loop_start()
        stack.callback(client.loop_stop)
        assert subscribed.wait(60)
        assert Notifier("bus", NotifySettings(url=f"mqtt://127.0.0.1:{port}/plant/alarms?qos=1")).send(
            raised("FIT301 is low")
        )
        assert "FIT301 is low" in until(lambda: received)[0]


def test_an_unknown_url_is_refused_without_repeating_it():
    with pytest.raises(UserError, match=r"notify\.pager\.url") as refusal:
        Notifier("pager", NotifySettings(url="nosuch://t0ken"))
    assert "t0ken" not in str(refusal.value)


@pytest.mark.parametrize(
    ("keys", "wanted"), [({}, True), ({"priorities": ["low"]}, False), ({"stages": ["P1"]}, False)]
)
def test_a_target_gets_only_what_it_asks_for(keys, wanted):
    assert NotifySettings(url="json://127.0.0.1", **keys).wants(raised("FIT301 is low")) is wanted
