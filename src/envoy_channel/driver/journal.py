"""What a seat has taken on, on disk before each step that must not be lost or repeated."""

import hashlib
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from envoy_channel.driver import stored
from envoy_channel.driver.worktree import Worktree
from envoy_channel.protocol.envelope import Envelope

KEPT_SECONDS = 31 * 86400
"""Longer than any listener keeps a message, so that one offered again is always recognised."""


@dataclass
class Job:
    """A task that a seat has accepted, with the message that asked for it."""

    key: str
    envelope: Envelope
    task_id: str
    place: Worktree | None = None
    attempts: int = 0
    answer: str | None = None
    """Set once the task is finished. All that is left is to send it."""


def key_of(event_id: str) -> str:
    return hashlib.sha256(event_id.encode(errors="replace")).hexdigest()[:32]


class Journal:
    """One file for each job. An answered job leaves an empty one, so a start reads no others."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def has(self, key: str) -> bool:
        return any((self._folder / f"{key}.{kind}").exists() for kind in ("json", "answered"))

    def open_jobs(self) -> list[Job]:
        jobs = []
        for path in sorted(self._folder.glob("*.json"), key=os.path.getmtime):
            if fields := stored.load(str(path)):
                place = fields.pop("place")
                jobs.append(Job(**fields, place=place and Worktree(**place)))
        return jobs

    def save(self, job: Job) -> None:
        stored.save(str(self._folder / f"{job.key}.json"), asdict(job), durable=True)

    def close(self, job: Job) -> None:
        (self._folder / f"{job.key}.answered").touch(0o600)
        (self._folder / f"{job.key}.json").unlink(missing_ok=True)

    def prune(self) -> None:
        for path in self._folder.glob("*.answered"):
            if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                path.unlink()
