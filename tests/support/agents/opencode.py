import json

from support.agents.base import Agent
from support.model_standin import Call, ModelStandin


class OpenCode(Agent):
    name = "opencode"
    prompt_sign = "commands"

    def __init__(self, sandbox, **permissions):
        super().__init__(sandbox, ModelStandin())
        options = {"baseURL": f"{self.model.url}/v1", "apiKey": "made-up"}
        settings = {
            "permission": {"external_directory": "allow", **permissions},
            "model": "anthropic/claude-sonnet-4-5",
            "enabled_providers": ["anthropic"],
            "provider": {"anthropic": {"options": options}},
        }
        self.config = sandbox.folder("home/.config/opencode") / "opencode.json"
        self.config.write_text("// The person's own comment.\n" + json.dumps(settings))
        sandbox.env["npm_config_offline"] = "true"
        for download in ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD"):
            sandbox.env[f"OPENCODE_DISABLE_{download}"] = "1"

    @staticmethod
    def call(tool, delay=0.0, **arguments):
        return Call(f"envoy_{tool}", arguments, delay)

    @staticmethod
    def shell(command):
        return Call("bash", {"command": command, "description": "A step"})
