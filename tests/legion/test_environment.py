import pytest

from envoy_channel.hosts.legion.environment import read_launch
from envoy_channel.util.errors import EnvoyError

GOOD = {
    "LEGION_BOOT_TOKEN": "from-the-variable",
    "LEGION_DAEMON_URL": "http://127.0.0.1:8080//",
    "CLAUDE_CONFIG_DIR": "/config",
}


def test_a_token_file_wins_over_the_variable_and_the_token_is_not_printed(tmp_path):
    assert read_launch(GOOD).boot_token == "from-the-variable"
    (file := tmp_path / "token").write_bytes(b"\xef\xbb\xbffrom-the-file\r\n")
    launch = read_launch(GOOD | {"LEGION_BOOT_TOKEN_FILE": str(file)})
    assert (launch.boot_token, launch.daemon_url) == ("from-the-file", "http://127.0.0.1:8080")
    assert "from-the-file" not in repr(launch)


@pytest.mark.parametrize("name", ["missing", "blank"])
def test_a_bad_token_file_is_named_and_never_falls_back(tmp_path, name):
    (tmp_path / "blank").write_text(" \n")
    with pytest.raises(EnvoyError, match=f"LEGION_BOOT_TOKEN_FILE .*/{name}"):
        read_launch(GOOD | {"LEGION_BOOT_TOKEN_FILE": str(tmp_path / name)})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LEGION_DAEMON_URL", ""),
        ("LEGION_DAEMON_URL", "127.0.0.1:8080"),
        ("CLAUDE_CONFIG_DIR", " "),
        ("ENVOY_LEGION_CONTRACT", "fifty"),
    ],
)
def test_a_missing_or_bad_variable_is_named(name, value):
    with pytest.raises(EnvoyError, match=name):
        read_launch(GOOD | {name: value})
