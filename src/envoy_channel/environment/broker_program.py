"""Finds nats-server, or unpacks the system's own package of it into the cache without root."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping

from envoy_channel.util import files, locks
from envoy_channel.util.errors import EnvoyError

NAME = "nats-server"
OLDEST = (2, 9, 10)
# Debian installs it in /usr/sbin, and a desktop launcher's PATH has no Homebrew.
SYSTEM_FOLDERS = ("/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin")
DOWNLOAD_SECONDS = 300
RELEASES = "A release from https://github.com/nats-io/nats-server/releases will do, on PATH."


def find(env: Mapping[str, str]) -> str | None:
    # A relative entry of PATH would let the project's own folder supply the program.
    on_path = filter(os.path.isabs, env.get("PATH", "").split(os.pathsep))
    folders = (*on_path, *SYSTEM_FOLDERS, _folder(env))
    return shutil.which(NAME, path=os.pathsep.join(folders))


def ensure(env: Mapping[str, str], say: Callable[[str], None]) -> str:
    """The program's path. `say` hears of a download before it starts."""
    if found := find(env):
        return found
    if not all(shutil.which(tool, path=env.get("PATH")) for tool in ("apt-get", "dpkg-deb")):
        raise EnvoyError(f"{NAME} is not installed. {advice()}")
    with open(_folder(env) + ".lock", "ab", opener=files.open_private) as lock:
        locks.lock(lock)
        if not find(env):
            say(f"Unpacking the system's {NAME} package into {_folder(env)}")
            _unpack(env)
    return os.path.join(_folder(env), NAME)


def advice() -> str:
    if sys.platform == "darwin":
        return f"Install it with `brew install {NAME}`."
    return f"Install your system's package, as with `sudo apt-get install {NAME}`. {RELEASES}"


def checked_version(path: str) -> str:
    """Raises if the program does not run or is too old."""
    import re

    found = re.search(r"(\d+)\.(\d+)\.(\d+)", _run([path, "--version"], {}))
    if not found:
        raise EnvoyError(f"`{path} --version` printed no version. {advice()}")
    if tuple(map(int, found.groups())) < OLDEST:
        oldest = ".".join(map(str, OLDEST))
        raise EnvoyError(f"{path} is {found[0]}, and {oldest} or later is needed. {RELEASES}")
    return found[0]


def _folder(env: Mapping[str, str]) -> str:
    return os.path.join(files.cache_home(env), "broker")


def _unpack(env: Mapping[str, str]) -> None:
    import glob
    import tempfile

    with tempfile.TemporaryDirectory(dir=files.private_dir(_folder(env))) as scratch:
        apt = ["apt-get", "-o", "Acquire::Retries=0"]
        try:
            _run([*apt, "download", NAME], env, scratch)
        except EnvoyError:
            # The machine's package lists may be stale or missing, and only root can refresh them.
            os.makedirs(os.path.join(scratch, "lists", "partial"))
            apt += ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
            _run([*apt, "--error-on=any", "update"], env, scratch)
            _run([*apt, "download", NAME], env, scratch)
        package = glob.glob("*.deb", root_dir=scratch)[0]
        _run(["dpkg-deb", "--extract", package, "tree"], env, scratch)
        unpacked = glob.glob(f"tree/usr/*bin/{NAME}", root_dir=scratch)[0]
        os.replace(os.path.join(scratch, unpacked), os.path.join(_folder(env), NAME))


def _run(argv: list[str], env: Mapping[str, str], cwd: str | None = None) -> str:
    import subprocess

    try:
        done = subprocess.run(
            argv,
            env=env,
            cwd=cwd,
            input="",
            capture_output=True,
            errors="replace",
            timeout=DOWNLOAD_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EnvoyError(f"{argv[0]} failed: {error}. {advice()}") from error
    if done.returncode:
        said = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in said if line.startswith("E: ")), said[-1])
        raise EnvoyError(f"cannot get {NAME}: {argv[0]} said: {cause.rstrip('.')}. {advice()}")
    return done.stdout
