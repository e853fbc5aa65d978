"""The system's Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import itertools
import json
import subprocess

from websockets.sync.client import connect

from support.sandbox import eventually, program

_PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0}


class Firefox:
    """One tab of a headless Firefox that resolves no name. It ends with the sandbox."""

    def __init__(self, sandbox):
        self.errors = []
        """Those of the page's scripts."""
        profile = sandbox.folder("firefox")
        lines = [f'user_pref("{name}", {json.dumps(v)});\n' for name, v in _PREFERENCES.items()]
        (profile / "user.js").write_text("".join(lines))
        argv = [program("firefox-esr"), "--headless", "--no-remote", "--profile", profile]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        sandbox.start([*argv, "--remote-debugging-port", "0"], **quiet)
        notice = profile / "WebDriverBiDiServer.json"
        port = json.loads(eventually(lambda: notice.exists() and notice.read_text(), 90))["ws_port"]
        self._socket = sandbox.keep(connect(f"ws://127.0.0.1:{port}/session", proxy=None))
        self._numbers = itertools.count()
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._tab = self._call("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, expression):
        return self._evaluate(expression).get("value")

    def wait_for(self, selector, text):
        found = f"document.querySelector({json.dumps(selector)})?.textContent"
        eventually(lambda: text in (self.evaluate(found) or ""), 60)

    def click(self, selector):
        script = f"document.querySelector({json.dumps(selector)})"
        element = eventually(lambda: self._evaluate(script).get("sharedId"), 60)
        self.evaluate(f"{script}.scrollIntoView({{block: 'nearest'}})")
        origin = {"type": "element", "element": {"sharedId": element}}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [move, *presses])

    def type(self, text):
        self._act("key", [{"type": t, "value": key} for key in text for t in ("keyDown", "keyUp")])

    def _act(self, device, steps):
        actions = [{"type": device, "id": device, "actions": steps}]
        self._call("input.performActions", context=self._tab, actions=actions)

    def _evaluate(self, expression):
        target = {"context": self._tab}
        answer = self._call(
            "script.evaluate", expression=expression, target=target, awaitPromise=False
        )
        return answer["result"]

    def _call(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(60))).get("id") != number:
            if message["params"].get("type") == "javascript":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]
