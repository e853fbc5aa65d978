import re

from envoy_channel.net import local_hub


def test_with_no_settings_a_first_ask_needs_only_its_question(shell, sandbox):
    assert "--question is required" in shell.problems("ask")
    shell("ask --question Ship? --dry-run")
    assert local_hub.find(sandbox.env) is None

    said = shell("ask --question Ship?")
    ask_id = re.match(r"Asked (\S+) on INBOX-1 ", said)[1]
    assert "envoy_subscribe" not in said
    link = shell("open-asks").splitlines()[2].split(" · ")[-1]
    assert f"Ask id: {ask_id}" in shell("read --ref", link)

    key = re.match(r"Created (INBOX-\d+)", shell("issue --title Rotation"))[1]
    assert f"{key} [" in shell("issues")
    assert "unavailable" not in shell(f"read --issue {key}")
    assert "hub" in shell(f"doc-read --issue {key}", status=1)
