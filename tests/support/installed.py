"""A sandbox in which the plugin has been set up, so that the shims take the path users get."""

import os
import shutil
import sys
from pathlib import Path

from envoy_channel.environment.layout import Layout
from support.sandbox import ROOT

SHIM = str(ROOT / "bin" / "claude-envoy")


def lend_environment(folder):
    """Make `folder` a virtual environment that shares the libraries of the one running."""
    folder = Path(folder)
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "python").symlink_to(os.path.realpath(sys.executable))
    (folder / "lib").symlink_to(Path(sys.prefix) / "lib")
    shutil.copy(Path(sys.prefix) / "pyvenv.cfg", folder)


def set_up(sandbox):
    """As after `claude-envoy setup --driver`, with nothing downloaded."""
    del sandbox.env["ENVOY_PYTHON"]
    layout = Layout(sandbox.env)
    lend_environment(layout.folder)
    Path(layout.marker).touch()
    Path(layout.driver_marker).touch()
    return layout
