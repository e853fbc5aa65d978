import json

from support.agents.base import Agent
from support.agents.models import GeminiStandin
from support.model_standin import Call
from support.sandbox import eventually

SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": "gemini-2.5-pro"},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
}


ALLOW_SHELL = '[[rule]]\ntoolName = "run_shell_command"\ndecision = "allow"\npriority = 100\n'


class Gemini(Agent):
    name = "gemini"
    prompt_sign = "Type your message"

    def __init__(self, sandbox):
        super().__init__(sandbox, GeminiStandin())
        self.config = sandbox.folder("home/.gemini") / "settings.json"
        self.config.write_text("// The person's own comment.\n" + json.dumps(SETTINGS))
        trusted = {str(sandbox.project): "TRUST_FOLDER"}
        self.config.with_name("trustedFolders.json").write_text(json.dumps(trusted))
        (sandbox.folder("home/.gemini/policies") / "mine.toml").write_text(ALLOW_SHELL)
        sandbox.env.update(GEMINI_API_KEY="made-up", GOOGLE_GEMINI_BASE_URL=self.model.url)

    def open(self, *arguments, env=None):
        terminal = super().open(*arguments, env=env)
        if "--resume" in arguments:  # It drops keys until it has drawn the conversation.
            eventually(lambda: self.prompt_sign in terminal.screen().partition("✦")[2], 60)
        return terminal

    @staticmethod
    def call(tool, delay=0.0, **arguments):
        return Call(f"mcp_envoy_{tool}", arguments, delay)

    @staticmethod
    def shell(command):
        return Call("run_shell_command", {"command": command})
