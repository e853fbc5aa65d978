"""Heavy traffic on default settings, to sessions in the scripted host."""

import time

from support.faults.common import fill_disk
from support.faults.default_run import DefaultRun
from support.faults.mailer import role_of, topic_of
from support.faults.reader import marks
from support.faults.receipt_checker import Reading
from support.faults.scripted import ScriptedSession
from support.sandbox import eventually


class ScriptedRun(DefaultRun):
    KINDS = (
        "kill_server",
        "kill_host",
        "kill_hub",
        "kill_broker",
        "kill_keeper",
        "exit_and_resume",
        "race_for_a_name",
        "suspend",
        "esc",
        "api_error",
        "api_error_then_compact",
        "compact",
        "clear",
        "fill_session_disk",
        "fill_broker_disk",
    )

    def __init__(self, sandbox, seed):
        super().__init__(sandbox, seed)
        self.sessions = [ScriptedSession(sandbox, name=name) for name in ("builder", "tester")]
        for session in self.sessions:
            session.call("envoy_subscribe", topics=[topic_of(session)])
            session.call("envoy_role_set", role=role_of(session))
        self._rivals = [ScriptedSession(sandbox, name="reviewer") for _ in range(2)]
        for rival in self._rivals:
            rival.shares_name = True
            self.wait_until_running(rival.id)
        self.sessions += self._rivals

    def readings(self):
        return [
            Reading(session.name, request["time"], marks(request["text"]))
            for session in self.sessions
            for request in session.requests()
        ]

    def speak(self, session):
        for _ in range(5):
            session.order("prompt", "Carry on")

    def kill_server(self, session):
        server = session.server()
        server.kill()
        self.pause(0.5)
        session.order("reconnect")
        eventually(lambda: session.server() != server, 120)

    def kill_host(self, session):
        session.kill()
        self.pause(0.5)
        session.resume()

    def exit_and_resume(self, session):
        session.exit()
        self.pause(0.5)
        session.resume()

    def race_for_a_name(self, _):
        """Two sessions of one name end, killed or not, and two new ones start at one moment."""
        for rival in self._rivals:
            self.chance.choice([rival.kill, rival.exit])()
        self.pause(0.5)
        for rival in self._rivals:
            rival.begin_anew()

    def suspend(self, session):
        """Ctrl-Z, and then `fg`."""
        server = session.server()
        server.suspend()
        session.suspend()
        self.pause(4)
        session.go_on()
        server.resume()

    def esc(self, session):
        session.order("spoil", "esc")
        session.order("prompt", "Never mind")
        self.pause(1)
        session.order("prompt", "Go on")

    def api_error(self, session):
        session.order("spoil", "api_error")

    def api_error_then_compact(self, session):
        session.order("spoil", "api_error_then_compact")

    def compact(self, session):
        session.order("compact")

    def clear(self, session):
        session.call("envoy_whoami")  # By now the server runs, and knows the conversation.
        new_id = session.clear()
        self.wait_until_running(new_id)
        time.sleep(0.2)  # Senders go on using the old id for a while.
        session.id = new_id

    def fill_session_disk(self, session):
        fill_disk(session.server().pid, self.chance.uniform(0, 1.5))

    def fill_broker_disk(self, _):
        status = eventually(lambda: self.hub.status)
        fill_disk(status["broker_pid"], self.chance.uniform(0, 1.5))
