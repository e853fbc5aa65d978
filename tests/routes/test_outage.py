from pathlib import Path

from envoy_channel.channel.routes.outage import PATIENCE_SECONDS, Outage
from support.sandbox import eventually, free_port


def test_each_lasting_outage_is_told_once_and_a_short_one_never():
    outage = Outage()

    def warnings(*problems):
        told = []
        for number, problem in enumerate((None, *problems)):
            outage.see(problem, number * PATIENCE_SECONDS / 2)
            told.append(outage.tell())
        return [warning.rpartition(": ")[2] for warning in told if warning]

    assert warnings("down", "down", None, "down", "down") == []
    assert warnings("down", "down", "refused", "down", "down", "down") == ["refused"]
    assert warnings("down", "down", "down") == ["down"]


def test_the_person_sees_that_the_deployment_is_down_and_the_model_does_not(claude):
    address = f"127.0.0.1:{free_port()}"
    env = {"ENVOY_URL": f"http://{address}", "ENVOY_NATS_URL": f"nats://{address}"}
    terminal = claude.open(env=env)
    eventually(lambda: list(claude.data.glob("sessions/*/v1.mail")), 60)
    terminal.submit("good morning")
    assert address in terminal.wait_for_screen("Envoy is receiving no mail")
    assert "receiving no mail" not in claude.model.wait_for("good morning").new_text
    eventually(lambda: not list(claude.data.glob("sessions/*/v1.mail")))


def test_the_person_sees_that_their_settings_are_broken(claude):
    settings = claude.sandbox.env["CLAUDE_CONFIG_DIR"] + "/envoy.json"
    Path(settings).write_text('{"envoy": {"ulr": "x"}}')
    terminal = claude.open()
    eventually(lambda: list(claude.data.glob("sessions/*/v1.mail")), 60)
    terminal.submit("good morning")
    assert "ulr" in terminal.wait_for_screen("Envoy is receiving no mail")
