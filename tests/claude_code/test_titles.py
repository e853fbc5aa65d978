import os
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hosts import titles
from support.claude import Terminal
from support.sandbox import ROOT

PRINT_PLACE = f"""
import os, sys, time
sys.path.insert(0, {str(ROOT / "src")!r})
from envoy_channel.hosts import titles
while not os.path.exists("named"):
    time.sleep(0.02)
print("place is", titles.place_name(os.environ, "/home/user/shop"), flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize(
    ("text", "title"),
    [
        (" a\t\r\n b\x00c ", "a b c"),
        ("\x1b[1;31mred\x1b[0m", "red"),
        ("left\u202eright", "leftright"),
        ("\u200b\u2800\u3164\u0301\ufe0f", None),
        ("", None),
    ],
)
def test_a_title_is_one_visible_line(text, title):
    assert titles.clean(text) == title


@given(st.text(st.characters(exclude_categories=())))
def test_no_name_puts_a_control_character_in_a_title(name):
    title = titles.choose({}, name, "shop", "0123456789")
    assert title.encode()
    assert not any(c < " " or "\x7f" <= c <= "\x9f" or c in "\u202e\u2028" for c in title)


def test_the_variable_beats_the_given_name_which_beats_the_place():
    assert titles.choose({"ENVOY_SESSION_TITLE": "fixed"}, "named", "shop", "0123456789") == "fixed"
    assert titles.choose({"ENVOY_SESSION_TITLE": " "}, "named", "shop", "0123456789") == "named"
    assert titles.choose({}, "\u200b", "shop", "0123456789") == "shop 01234567"
    assert titles.place_name({}, "/") == "session"


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        (("work", "api", "0", ""), "work:api"),
        (("3", "api", "off", ""), "3:api"),
        (("work", "bash", "1", ""), "work"),
        (("work-2", "bash", "1", "work"), "work"),
        (("3", "bash", "1", ""), None),
        (("work", "api", "0", "#{session_group}"), None),
    ],
)
def test_only_tmux_names_that_a_person_chose_are_used(fields, name):
    assert titles.name_from_tmux(*fields) == name


def test_tmux_names_the_programs_in_its_pane_and_no_other(sandbox):
    terminal = Terminal(sandbox, [sys.executable, "-c", PRINT_PLACE])
    terminal.tmux("rename-session", "work", ";", "rename-window", "api")
    (sandbox.project / "named").touch()
    terminal.wait_for_screen("place is work:api")

    inherited = terminal.tmux("display-message", "-p", "#{socket_path},#{pid},0").strip()
    assert titles.place_name({"TMUX": inherited, "TMUX_PANE": "%0"}, "/home/user/shop") == "shop"


def test_given_names_keep_the_originals_files_and_old_ones_are_pruned(tmp_path):
    names = titles.GivenNames(str(tmp_path))
    for session_id in ("../a b", "old", "unnamed"):
        names.put(session_id, "Review")
    names.put("unnamed", " ")
    os.utime(tmp_path / "titles" / "old.txt", (0, 0))
    names.prune(time.time() - 60)
    assert os.listdir(tmp_path / "titles") == ["..%2Fa%20b.txt"]
    assert (tmp_path / "titles" / "..%2Fa%20b.txt").read_text() == "Review\n"
    assert (names.get("../a b"), names.get("old")) == ("Review", None)
