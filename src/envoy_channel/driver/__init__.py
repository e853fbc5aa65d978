"""Drives the person's own Claude Code with no terminal.

`Task` runs one brief on its own branch, `Conversation` takes turns in a host's history, and
`one_shot` does a job that needs no tools. The Agent SDK is loaded only when one of the first two
starts Claude Code. `mail` makes either an Envoy session, and `seat` puts tasks behind a role.
"""

from envoy_channel.driver.checkpoints import Rewound
from envoy_channel.driver.conversation import Conversation
from envoy_channel.driver.errors import Crashed, DriverError, NotReady
from envoy_channel.driver.oneshot import one_shot
from envoy_channel.driver.options import MODELS, Options
from envoy_channel.driver.permissions import allow_all
from envoy_channel.driver.readiness import Readiness, ReadinessCache
from envoy_channel.driver.records import (
    Answer,
    Event,
    HostTool,
    Message,
    Progress,
    Question,
    Said,
    Started,
    Step,
    ToolCall,
)
from envoy_channel.driver.task import Task, TaskResult

__all__ = [
    "MODELS",
    "Answer",
    "Conversation",
    "Crashed",
    "DriverError",
    "Event",
    "HostTool",
    "Message",
    "NotReady",
    "Options",
    "Progress",
    "Question",
    "Readiness",
    "ReadinessCache",
    "Rewound",
    "Said",
    "Started",
    "Step",
    "Task",
    "TaskResult",
    "ToolCall",
    "allow_all",
    "one_shot",
]
