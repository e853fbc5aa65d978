"""The model of the run on the real Claude Code. It notes which messages it answered after."""

import contextlib
import json
import queue
import threading

from support.faults.reader import READ_TOOL, marks, wants_to_read
from support.faults.receipt_checker import Reading
from support.model_standin import Call, ModelStandin, Text, assistant_message

SUMMARISER = "Your task is to create a detailed summary"


class Hold:
    """One request that is kept waiting, so that something can happen in the middle of a turn."""

    def __init__(self):
        self.reached = threading.Event()
        self.released = threading.Event()
        self.answered = True
        """Set it to False before the release if Claude Code has stopped listening."""


class WatchedModel(ModelStandin):
    def __init__(self, reader, diary):
        super().__init__()
        self.readings = []
        self.answered = ""
        """What was new in the requests that were answered."""
        self.failures = 0
        self.summaries = 0
        self._reader = reader
        self._diary = diary
        self._holds = queue.SimpleQueue()
        self._seen = {}
        """By conversation, how often each message was in its latest answered request."""
        self._read_calls = set()

    @contextlib.contextmanager
    def holding(self):
        """Keep the next request waiting until the block ends."""
        hold = Hold()
        self._holds.put(hold)
        try:
            yield hold
        finally:
            hold.released.set()

    def record(self, request):
        """Keeps no request, since each holds a whole conversation."""
        text = request.new_text
        fails = bool(self.fail_on and request.body.get("tools") and self.fail_on in text)
        self.failures += fails
        what = "a failing request" if fails else "a summary" if SUMMARISER in text else "a request"
        self._diary.append((request.time, f"{what} with {sorted(marks(text))}"))

    def answer(self, request):
        if SUMMARISER in request.new_text:
            self.summaries += 1
            return assistant_message(request, Text("<summary>Work went on.</summary>"))
        if not request.body.get("tools"):
            return super().answer(request)
        with contextlib.suppress(queue.Empty):
            hold = self._holds.get_nowait()
            hold.reached.set()
            hold.released.wait(300)
            if not hold.answered:
                return assistant_message(request, Text("too late"))
        self._note(request)
        message = super().answer(request)
        just_read = any(b.get("tool_use_id") in self._read_calls for b in request.new_blocks)
        ends_turn = message["stop_reason"] == "end_turn"
        if ends_turn and wants_to_read(request.new_text, just_read=just_read):
            message = assistant_message(request, Call(READ_TOOL))
            self._read_calls.add(message["content"][0]["id"])
        return message

    def _note(self, request):
        # A turn that Esc or an error ended leaves mail further up, so the whole request counts.
        whole = json.dumps(request.body["messages"])
        counts = {number: whole.count(f"#m{number}#") for number in marks(whole)}
        before = self._seen.get(request.session_id, {})
        self._seen[request.session_id] = counts
        new = {number for number, count in counts.items() if count > before.get(number, 0)}
        self.readings.append(Reading(self._reader, request.time, new))
        self.answered += request.new_text
