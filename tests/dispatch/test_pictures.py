import hashlib
import re
from pathlib import Path


def saved(said):
    return [Path(path).read_bytes() for path in re.findall(r"(?m)^- picture: (\S+) \(", said)]


def embed(world, name, data):
    slug = world.store("OPS-1", name, data, mime="image/png")["slug"]
    return f"![{name}](dispatch://OPS-1/artifact/{slug}@v1)"


def test_pictures_are_uploaded_first_and_judged_by_their_bytes(
    dispatch, server, world, sandbox, png
):
    (sandbox.project / "a[1].txt").write_bytes(png())
    (sandbox.project / "b.png").write_bytes(b"GIF89a")
    dispatch("comment --issue OPS-1 --body See --image a[1].txt --image b.png")
    *uploads, comment = server.writes()
    assert [upload.body["file"] for upload in uploads] == [
        {"mime": "image/png", "data": png()},
        {"mime": "image/gif", "data": b"GIF89a"},
    ]
    assert comment.body["body"] == (
        "See\n\n![a\\[1\\].txt](dispatch://OPS-1/artifact/a-1-txt@v1)\n"
        "![b.png](dispatch://OPS-1/artifact/b-png@v1)"
    )
    assert saved(dispatch("read --issue OPS-1")) == [png(), b"GIF89a"]


def test_nothing_is_uploaded_if_any_picture_or_the_length_is_wrong(dispatch, server, sandbox, png):
    (sandbox.project / "good.png").write_bytes(png())
    (sandbox.project / "fake.png").write_text("<svg/>")
    (sandbox.project / "huge.png").write_bytes(png(padding=25 << 20))
    images = [f"--image={name}.png" for name in ("good", "fake", "huge", "gone")]
    fake, huge, gone, length = dispatch.problems(
        "ask --issue OPS-1 --question", "q" * 1990, *images
    ).splitlines()
    assert "not a PNG" in fake and "larger than 25 MiB" in huge and "No such file" in gone
    assert "with its pictures" in length and not server.requests


def test_a_direct_replys_picture_goes_to_the_conversation(dispatch, world, sandbox, png):
    (sandbox.project / "shot.png").write_bytes(png())
    parent = world.write_to("s-1", "Show me")["id"]
    dispatch(f"message --in-reply-to {parent} --body Here --image shot.png")
    address = "dispatch://agent/s-1/artifact/shot-png@v1"
    assert list(world.messages.values())[-1]["body"] == f"Here\n\n![shot.png]({address})"
    assert saved(dispatch("doc-read --ref", address)) == [png()]


def test_a_read_shows_the_newest_eight_once_and_doc_read_always(dispatch, world, png):
    for shade in range(9):
        world.add_message("OPS-1", embed(world, f"{shade}.png", png(shade)))
    said = dispatch("read --issue OPS-1")
    assert saved(said) == [png(shade) for shade in range(8, 0, -1)]
    path = dispatch.folder / "pictures" / f"{hashlib.sha256(png(8)).hexdigest()[:16]}.png"
    assert f"- picture: {path} (image/png, {len(png(8))} bytes)\n" in said
    again = dispatch("read --issue OPS-1")
    assert saved(again) == [png(0)] and again.count("shown earlier") == 8
    assert saved(dispatch("doc-read --issue OPS-1 --artifact 8.png")) == [png(8)]


def test_pictures_past_the_size_limits_are_named_and_not_fetched(dispatch, server, world, png):
    sizes = [3_750_001, 3_600_000, 3_600_001, 3_600_002]
    lines = [embed(world, f"{size}.png", png(padding=size - len(png()))) for size in sizes]
    world.add_message("OPS-1", "\n".join([*lines, "![gone](dispatch://OPS-1/artifact/gone)"]))
    said = dispatch("read --issue OPS-1")
    assert [len(data) for data in saved(said)] == sizes[1:3]
    assert "too large to show" in said and "10 MiB at most" in said and "gone: not found" in said
    assert sum("/versions/" in call for call in server.calls()) == 2
