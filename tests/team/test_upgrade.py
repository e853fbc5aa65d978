"""A team that shared one token and one seed, on release 1.0.0, follows the steps in the manual."""

import json

from support.asks import ask
from support.broker import Broker
from support.hub import Client, ok
from support.release import Release
from support.sandbox import Sandbox, eventually, free_port
from support.server import Server
from support.team import Member, cli, invite


def test_its_mail_roles_and_asks_go_to_the_members_that_their_sessions_are_assigned_to(sandbox):
    old = Release.first(sandbox)
    keys = sandbox.tmp / "keys"
    old.run("hub", "keys", str(keys))
    token, seed = ((keys / name).read_text().strip() for name in ("token", "session.nk"))
    store = f'jetstream {{ store_dir: "{sandbox.folder("store")}" }}'
    broker = Broker(sandbox, f"include keys/users.conf\n{store}")
    address = f"127.0.0.1:{free_port()}"
    serve = ["hub", "serve", "--listen", address, "--nats", broker.url]
    serve += ["--nats-seed-file", str(keys / "hub.nk"), "--asks", str(sandbox.folder("asks"))]
    shared_token = ["--token-file", str(keys / "token")]
    hub = sandbox.start([old.command, *serve, *shared_token])
    shared = Client(sandbox, f"http://{address}", token)
    eventually(shared.healthy, 60)
    shared.register("anns-id", host="anns-laptop")
    shared.register("bobs-id", host="bobs-laptop")
    ok(shared.post("/v1/roles/set", {"session_id": "anns-id", "role": "reviewer"}))
    sent = shared.send("anns-id", "from before", source_session="bobs-id")["event_id"]
    shared.delete("/v1/sessions/anns-id")
    to_role = {"topic": "notifications.role.reviewer", "message": "for the role"}
    assert shared.post("/v1/messages/publish", to_role).json()["kept"]
    question = ask(shared, "Ship it?", session="anns-id")
    hub.terminate()
    hub.wait()

    cli(sandbox, "hub", "keys", keys)
    broker.kill()
    broker.start()
    assert "team invite" in cli(sandbox, *serve, *shared_token, status=1).stderr
    sandbox.start(sandbox.command("cli", *serve, "--url", shared.url))
    eventually(shared.healthy, 60)

    laptop = sandbox.keep(Sandbox())
    settings = {"url": shared.url, "token": token, "natsUrls": [broker.url], "natsSeed": seed}
    settings_file = laptop.folder("home/.config/legion") / "envoy.json"
    settings_file.write_text(json.dumps({"envoy": settings}))
    assert "claude-envoy join" in cli(laptop, "sessions", status=1).stderr
    stale = Server(laptop, "anns-id")
    eventually(lambda: "claude-envoy join" in (stale.call("envoy_status").get("problem") or ""))
    stale.stop()

    cli(laptop, "join", invite(sandbox, "ann"))
    bob = Member.enrol(sandbox, shared.url, "bob")
    assert bob.post("/v1/interests/subscribe", {"session_id": "anns-id"}).status_code == 403
    assert "anns-laptop" in cli(sandbox, "team", "members").stderr
    session = Server(laptop, "anns-id")
    eventually(lambda: "team assign" in (session.call("envoy_status").get("problem") or ""))
    cli(sandbox, "team", "assign", "ann", "--host", "anns-laptop")
    cli(sandbox, "team", "assign", "bob", "bobs-id")
    assert "ann" in cli(sandbox, "team", "assign", "bob", "anns-id", status=1).stderr

    session.wait_for("from before")
    session.wait_for("for the role")
    ann = Member(sandbox, shared.url, json.loads(settings_file.read_text())["envoy"]["token"])
    assert ann.receipt(sent, wait=20)["state"] == "delivered"
    assert ok(bob.get("/v1/roles/reviewer"))["member"] == "ann"
    assert ok(bob.get("/api/v1/inbox")) == []
    assert [each["id"] for each in json.loads(cli(laptop, "asks", "--json").stdout)] == [question]
