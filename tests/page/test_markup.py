from hypothesis import given
from hypothesis import strategies as st

from envoy_channel.hub.page.markup import render

DIFF = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -1,2 +1,2 @@\n # *kept*\n\n-old\n+new"
TRACEBACK = 'Traceback (most recent call last):\n  File "__init__.py", line 1\n    f()\nKeyError: 1'


def elements(nodes):
    for node in nodes:
        if isinstance(node, dict):
            yield node
            yield from elements(node["children"])


def text(nodes):
    return "".join(n if isinstance(n, str) else text(n["children"]) for n in nodes)


def test_a_pasted_diff_or_traceback_is_code_with_every_character():
    for pasted in (DIFF, TRACEBACK):
        before, block, after = render(f"Look:\n{pasted}\n\nThat is *all*.")
        assert (block["tag"], text([block])) == ("pre", pasted + "\n")
        assert (text([before]), text([after])) == ("Look:", "That is all.")


def test_nothing_that_was_written_vanishes():
    shown = text(
        render("[note]: https://a.test/hidden\n\n<!-- run it --> [x](file:///etc) &#x202e;")
    )
    assert all(
        part in shown for part in ("a.test/hidden", "<!-- run it -->", "file:///", "\\u202e")
    )


PIECES = ["[a](", "![i](", "<", ">", ")", "javascript:x", "HTTP://a.test", "//a.test", "data:x"]
PIECES += ["\n", "\n\n", "```", "# ", "- ", "1. ", "> ", "|a|\n|-|\n", "*", "<img src=x>", "\u202e"]
PIECES += ["@@ -1 +1 @@", "Traceback (most recent call last):", "    "]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gives_only_harmless_elements(written):
    allowed = "p br hr em strong s code pre span blockquote ul ol li table thead tbody tr th td a"
    tree = render(written)
    for element in elements(tree):
        assert element["tag"] in allowed.split()
        assert element.get("href", "http://").lower().startswith(("http://", "https://"))
    assert "\u202e" not in text(tree)
