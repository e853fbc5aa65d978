import pytest

from envoy_channel.settings.location import BadLocation, chosen_path
from envoy_channel.settings.switch import switched_off

EVERYTHING = {
    "HOME": "/home",
    "XDG_CONFIG_HOME": "/xdg",
    "CLAUDE_CONFIG_DIR": "/claude",
    "ENVOY_CONFIG_FILE": "/named/./file.json",
    "OMP_PROFILE": "work",
    "PI_CODING_AGENT_DIR": "/pi",
    "CLAUDE_CODE_CHILD_SESSION": "1",
    "OPENCODE_CONFIG_DIR": "/opencode",
    "DISPATCH_HOST": "claude",
}
NEUTRAL = [("XDG_CONFIG_HOME", "/xdg/legion/envoy.json"), ("", "/home/.config/legion/envoy.json")]
NAMED = ("ENVOY_CONFIG_FILE", "/named/file.json")
ORDER = {
    "claude": [("CLAUDE_CONFIG_DIR", "/claude/envoy.json"), NAMED, *NEUTRAL],
    "command": [
        NAMED,
        ("OMP_PROFILE", "/pi/envoy.json"),
        ("CLAUDE_CODE_CHILD_SESSION", "/claude/envoy.json"),
        ("OPENCODE_CONFIG_DIR", "/opencode/envoy.json"),
        *NEUTRAL,
    ],
}


@pytest.mark.parametrize("rule", ORDER)
def test_each_variable_decides_until_it_is_emptied(rule):
    env = dict(EVERYTHING)
    for variable, path in ORDER[rule]:
        assert chosen_path(env, rule) == path
        env[variable] = ""


def test_the_default_profile_has_no_file_of_its_own():
    env = {**EVERYTHING, "ENVOY_CONFIG_FILE": "", "OMP_PROFILE": "default"}
    assert chosen_path(env, "command") == "/claude/envoy.json"


def test_dispatch_reads_the_exported_file_and_without_exports_what_the_hook_would():
    assert chosen_path(EVERYTHING, "dispatch") == "/named/file.json"
    assert chosen_path({**EVERYTHING, "DISPATCH_HOST": ""}, "dispatch") == "/claude/envoy.json"


@pytest.mark.parametrize("variable", ["CLAUDE_CONFIG_DIR", "ENVOY_CONFIG_FILE", "XDG_CONFIG_HOME"])
def test_a_relative_location_turns_both_sections_off_whatever_else_is_set(user, variable):
    with pytest.raises(BadLocation, match=f"{variable}.*~/here"):
        chosen_path({variable: "~/here"})
    variables = {variable: "here", "ENVOY_URL": "http://a", "DISPATCH_URL": "http://a"}
    assert user.envoy(**variables).error
    assert user.dispatch(**variables, DISPATCH_TOKEN="t").error
    assert user.notice(**variables).endswith("'here': Dispatch and Envoy are off")


def test_a_missing_file_does_not_fall_through_to_the_next(user):
    user.write({"envoy": {"enabled": False}})
    assert switched_off(user.sandbox.env)
    assert not switched_off({**user.sandbox.env, "CLAUDE_CONFIG_DIR": "/nowhere"})
    assert not switched_off({**user.sandbox.env, "ENVOY_LOCAL_HUB": "1"})


@pytest.mark.parametrize(
    "content",
    [b"{", [], {"envoy": []}, {"envoy": {"enabled": 0}}, {"dispatch": {"enabled": False}}],
)
def test_only_a_plain_false_switches_envoy_off(user, content):
    user.write(content)
    assert not switched_off(user.sandbox.env)
