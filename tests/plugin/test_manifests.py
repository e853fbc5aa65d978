import json

import pytest

from envoy_channel import __version__
from support.claude import Claude
from support.marketplace import Marketplace
from support.sandbox import ROOT


@pytest.mark.parametrize("manifest", [".claude-plugin/plugin.json", ".omp-plugin/plugin.json"])
def test_a_manifest_has_the_packages_version(manifest):
    """Claude Code updates an install only when this changes."""
    assert json.loads((ROOT / manifest).read_text())["version"] == __version__


def test_oh_my_pi_is_told_to_start_no_server():
    assert json.loads((ROOT / ".omp-plugin/plugin.json").read_text())["mcpServers"] == {}


def test_strict_validation_objects_to_the_reserved_name_and_to_nothing_else(sandbox):
    """The name is the original plugin's, on which tool names and allowlists depend."""
    claude, folder = Claude(sandbox), Marketplace(sandbox).folder

    def validate():
        return sandbox.run([claude.path, "plugin", "validate", "--strict", folder])

    refused = validate()
    assert refused.returncode == 1
    assert 'Plugin name "claude-envoy" is reserved' in refused.stdout

    for manifest in (folder / ".claude-plugin").glob("*.json"):
        manifest.write_text(
            manifest.read_text().replace('"name": "claude-envoy"', '"name": "envoy"')
        )
    passed = validate()
    assert passed.returncode == 0, passed.stdout
