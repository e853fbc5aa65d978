import json

import pytest

from envoy_channel.hosts.claude_code import gate
from envoy_channel.hosts.claude_code.arguments import ClaudeArguments
from envoy_channel.hosts.claude_code.config import Settings, combine_managed, read_settings
from envoy_channel.hosts.processes import Process

OURS = "plugin:claude-envoy@envoy"
DEV = "--dangerously-load-development-channels"
INSTALLED = {"CLAUDE_PLUGIN_ROOT": "/c/plugins/cache/envoy/claude-envoy/1.0.0"}
ALLOWED = {"allowedChannelPlugins": [{"plugin": "claude-envoy", "marketplace": "envoy"}]}


def launch(line="", env=INSTALLED, **process):
    facts = {"on_terminal": True, "cwd": "/project", **process}
    return gate.describe_launch(env, Process(2, 1, 0.0, ("claude", *line.split()), **facts))


@pytest.mark.parametrize(
    ("line", "managed", "why"),
    [
        (f"{DEV} {OURS}", {}, None),
        (f"--channels plugin:other@x {OURS}", ALLOWED, None),
        (f"--channels={OURS}", {"allowedChannelPlugins": [7, {}, "claude-envoy@envoy"]}, None),
        (f"{DEV} server:plugin:claude-envoy:envoy", {}, None),
        ("", ALLOWED, "without a channel flag"),
        (f"{DEV} plugin:other@envoy server:other", {}, "without a channel flag"),
        (f"-p {DEV} {OURS}", {}, "without a channel flag"),
        (f"--channels {OURS}", {}, "allowedChannelPlugins"),
        (f"{DEV} {OURS} --channels {OURS}", {}, "allowedChannelPlugins"),
        ("--channels server:plugin:claude-envoy:envoy", ALLOWED, DEV),
        (f"{DEV} plugin:claude-envoy@elsewhere", {}, "another marketplace"),
        (f"{DEV} {OURS}", {"channelsEnabled": False}, "channelsEnabled"),
    ],
)
def test_the_channel_is_ruled_out_as_claude_code_rules_it_out(line, managed, why):
    found = gate.why_no_channel(launch(line), managed)
    assert why in found if why else found is None


def test_development_channels_need_a_terminal_unless_that_is_unknown():
    assert gate.why_no_channel(launch(f"{DEV} {OURS}", on_terminal=False), {})
    assert not gate.why_no_channel(launch(f"{DEV} {OURS}", on_terminal=None), {})


def test_an_unreadable_command_line_leaves_the_channel_worth_a_try():
    assert not gate.why_no_channel(launch(retitled=True), {})
    assert not gate.why_no_channel(gate.describe_launch(INSTALLED, None), {})


def test_a_bare_configuration_takes_any_server_entry():
    assert not gate.why_no_channel(launch(f"{DEV} server:mine", env={}), {})
    assert gate.why_no_channel(launch(f"{DEV} {OURS}", env={}), {})


def test_the_marketplace_comes_from_the_plugin_folder_or_the_data_folder():
    source = {"CLAUDE_PLUGIN_ROOT": "/project/envoy"}
    assert launch("--plugin-dir ./envoy/", env=source).marketplace == "inline"
    assert launch("--plugin-dir other", env=source).marketplace is None
    named = {**source, "CLAUDE_PLUGIN_DATA": "/c/plugins/data/claude-envoy-my-own"}
    assert not gate.why_no_channel(launch(f"{DEV} plugin:claude-envoy@my.own", env=named), {})
    assert gate.why_no_channel(launch(f"{DEV} {OURS}", env=named), {})


@pytest.mark.parametrize(("value", "decided"), [(" 1 ", True), ("0", False), ("yes", None)])
def test_the_variable_decides_only_with_one_or_zero(value, decided):
    assert gate.forced({"ENVOY_CHANNEL_LOADED": value}) is decided


def choice(value):
    return {"crossSessionInbound": value}


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        (Settings({}, [{}], [{}]), None),
        (Settings(ALLOWED, [choice("accept")], [choice(None)]), None),
        (Settings({}, [choice("Refuse")], []), 'is not "accept"'),
        (Settings({}, [choice("accept")], [choice(["refuse"])]), 'is not "accept"'),
        (Settings(choice("accept"), [choice("refuse")], []), None),
        (Settings({}, [choice("accept"), choice("refuse")], []), None),
        (Settings({}, [choice("refuse")], [choice("accept")]), '"refuse"'),
        (Settings({}, [choice("accept")], [choice("hold")]), '"hold"'),
        (Settings(choice("hold"), [choice("accept")], []), '"hold"'),
        (Settings({"channelsEnabled": False}, [choice("accept")], []), "channelsEnabled"),
        (Settings({"allowedChannelPlugins": []}, [], []), "leaves this plugin out"),
        (Settings({"allowedChannelPlugins": ["claude-envoy@x"]}, [], []), "leaves this plugin out"),
    ],
)
def test_a_choice_to_turn_inbound_messages_off_is_respected(settings, why):
    found = gate.why_no_inbound(launch(), settings)
    assert why in found if why else found is None


@pytest.mark.parametrize(
    ("remote", "combined"),
    [
        ({}, {"list": [1, 2], "on": False}),
        ({"managedSourcesBehavior": "first-wins"}, {"list": [1, 2], "on": False}),
        ({"on": True}, {"on": True}),
        (
            {"on": True, "managedSourcesBehavior": "merge"},
            {"list": [1, 2], "on": True, "managedSourcesBehavior": "merge"},
        ),
    ],
)
def test_remote_settings_replace_local_ones_unless_they_merge(remote, combined):
    assert (
        combine_managed(remote, [{"list": [1], "on": True}, {"list": [2], "on": False}]) == combined
    )


def test_settings_are_read_from_every_place_and_broken_files_are_passed_over(tmp_path):
    for name, text in {
        "etc/managed-settings.json": '{"list": [1]}',
        "etc/managed-settings.d/b.json": '{"list": [3]}',
        "etc/managed-settings.d/a.json": '\ufeff{\r\n"list": [2]}\r\n',
        "etc/managed-settings.d/.hidden.json": '{"list": [0]}',
        "etc/managed-settings.d/broken.json": "[" * 100_000,
        "config/settings.json": '{"from": "user"}',
        "project/extra.json": '{"from": "file"}',
        "project/.claude/settings.json": '{"from": "project"}',
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    settings = read_settings(
        {"CLAUDE_CONFIG_DIR": str(tmp_path / "config")},
        ClaudeArguments(["--settings", "extra.json", "--settings", json.dumps({"from": "text"})]),
        str(tmp_path / "project"),
        str(tmp_path / "etc"),
    )
    assert settings.managed == {"list": [1, 2, 3]}
    assert [source["from"] for source in settings.personal] == ["text", "file", "user"]
    assert settings.project == [{}, {"from": "project"}]
