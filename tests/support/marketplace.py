"""This checkout as a git repository, served on loopback the way a forge would serve it."""

import email
import gzip
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from envoy_channel import __version__
from support.claude import TOOL
from support.model_standin import Call, Text
from support.sandbox import ROOT, program

PLUGIN = "claude-envoy@envoy"
_VERSIONED = (
    ".claude-plugin/plugin.json",
    ".omp-plugin/plugin.json",
    "src/envoy_channel/__init__.py",
)


class Marketplace:
    """Holds the files that a commit of the working tree would hold.

    Install from this, never from the checkout: Claude Code would copy its gigabytes of caches too.
    """

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self.folder = sandbox.folder("forge/envoy.git")
        listed = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        names = subprocess.check_output([program("git"), *listed], cwd=ROOT, text=True)
        for name in filter(lambda name: (ROOT / name).is_file(), names.split("\0")):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.folder / name, follow_symlinks=False)
        self._git("init", "--initial-branch=main")
        self._commit()

        server = sandbox.keep(_Forge(("127.0.0.1", 0), _Handler))
        server.projects = self.folder.parent
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.url = f"http://127.0.0.1:{server.server_port}/envoy.git"

    def release(self, version):
        """Publish a version whose libraries differ, so that it needs an environment of its own."""
        for name in _VERSIONED:
            path = self.folder / name
            path.write_text(path.read_text().replace(f'"{__version__}"', f'"{version}"'))
        pins = self.folder / "src/envoy_channel/environment/requirements.txt"
        pins.write_text(pins.read_text().replace("# environment ", f"# environment {version}-"))
        self._commit()

    def _commit(self):
        self._git("add", "--all")
        who = ["-c", "user.name=Maintainer", "-c", "user.email=user@example.com"]
        self._git(*who, "commit", "--message=Release")

    def _git(self, *arguments):
        self._sandbox.run([program("git"), *arguments], cwd=self.folder).check_returncode()


def manage(claude, *arguments):
    """The output of `claude plugin ...`, which must succeed."""
    done = claude.sandbox.run([claude.path, "plugin", *arguments])
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def send_from_claude(claude, recipient, text):
    call = Call(TOOL + "envoy_send", {"session_id": recipient, "message": text})
    claude.model.on(f"Say: {text}", call, Text("said"))
    claude.print(f"Say: {text}", "--allowedTools", TOOL + "envoy_send")


def installed_copy(claude, version=__version__):
    return claude.config / "plugins" / "cache" / "envoy" / "claude-envoy" / version


class _Forge(ThreadingHTTPServer):
    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        owner = self.server.projects.stat()
        answer = subprocess.check_output(
            [program("git"), "http-backend"],
            input=body,
            user=owner.st_uid if os.geteuid() == 0 else None,  # git serves only its user's files.
            env={
                "GIT_PROJECT_ROOT": str(self.server.projects),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            },
        )
        head, _, content = answer.partition(b"\r\n\r\n")
        headers = email.message_from_bytes(head)
        self.send_response(int(headers.get("Status", "200").split()[0]))
        self.send_header("Content-Type", headers.get_content_type())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
