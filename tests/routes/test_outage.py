import json
from pathlib import Path

from envoy_channel.hosts.claude_code.warning import PATIENCE_SECONDS, Outage, SessionWarning
from support.claude_standin import hook_folder, run_hook
from support.sandbox import eventually, free_port


def next_prompt_shows(sandbox):
    done = run_hook(sandbox, "7", "UserPromptSubmit", {})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout and json.loads(done.stdout)["systemMessage"].partition("no mail: ")[2]


def test_each_lasting_outage_is_told_once_and_a_short_one_never(sandbox):
    outage, trouble = Outage(), SessionWarning(str(hook_folder(sandbox.data, 7)))

    def warnings(*problems):
        told = []
        for number, problem in enumerate((None, *problems)):
            trouble.show(outage.lasting(problem, number * PATIENCE_SECONDS / 2))
            told.append(next_prompt_shows(sandbox))
        return list(filter(None, told))

    assert warnings("down", "down", None, "down", "down") == []
    assert warnings("down", "down", "refused", "down", "down", "down") == ["refused"]
    assert warnings("down", "down", "down") == ["down"]


def test_a_problem_that_has_passed_is_not_shown_even_if_another_server_met_it(sandbox):
    SessionWarning(str(hook_folder(sandbox.data, 7))).show("down")
    SessionWarning(str(hook_folder(sandbox.data, 7))).show(None)
    assert next_prompt_shows(sandbox) == ""


def test_a_problem_stays_one_line_of_text(sandbox):
    SessionWarning(str(hook_folder(sandbox.data, 7))).show(
        'é %s\\n", "continue": false\n\x1b[2J $(id)\\'
    )
    assert next_prompt_shows(sandbox) == r'é %s\n", "continue": false \x1b[2J $(id)' + "\\"


def test_the_person_sees_that_the_deployment_is_down_and_the_model_does_not(claude):
    address = f"127.0.0.1:{free_port()}"
    env = {"ENVOY_URL": f"http://{address}", "ENVOY_NATS_URL": f"nats://{address}"}
    terminal = claude.open(env=env)
    eventually(lambda: list(claude.data.glob("sessions/*/v1.trouble")), 60)
    terminal.submit("good morning")
    assert address in terminal.wait_for_screen("Envoy is receiving no mail")
    assert "receiving no mail" not in claude.model.wait_for("good morning").new_text
    eventually(lambda: not list(claude.data.glob("sessions/*/v1.trouble")))


def test_the_person_sees_that_their_settings_are_broken(claude):
    settings = claude.sandbox.env["CLAUDE_CONFIG_DIR"] + "/envoy.json"
    Path(settings).write_text('{"envoy": {"ulr": "x"}}')
    terminal = claude.open()
    eventually(lambda: list(claude.data.glob("sessions/*/v1.trouble")), 60)
    terminal.submit("good morning")
    assert "ulr" in terminal.wait_for_screen("Envoy is receiving no mail")
