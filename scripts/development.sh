# Sourced by the scripts here, from the repository's root: sets up a machine to work on the project.

PATH=$PWD/.venv/bin:$PATH:/usr/sbin:/sbin
export PATH
unset PYTHONDONTWRITEBYTECODE

fail() { echo "$0: $*" >&2 && exit 1; }

# need_programs NAME[:PACKAGE]...
need_programs() {
    missing=
    for wanted; do
        [ "$wanted" != ip:iproute2 ] || [ "$(uname)" = Linux ] || continue
        command -v "${wanted%:*}" >/dev/null || missing="$missing ${wanted#*:}"
    done
    [ -n "$missing" ] || return 0
    command -v apt-get >/dev/null || fail "install these, then run this again:$missing"
    as_root=
    [ "$(id -u)" = 0 ] || as_root=sudo
    echo "Installing$missing"
    { $as_root apt-get -qq update &&
        $as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get -qq install --no-install-recommends $missing >/dev/null; } ||
        fail "install these, then run this again: sudo apt-get install$missing"
}

# .venv holds every locked library, the driver extra and the development tools, uv among them.
need_environment() {
    if ! command -v uv >/dev/null; then
        python3 -m venv .cache/uv || fail "install uv, or Python 3.11 or later with its venv module"
        .cache/uv/bin/pip install --quiet uv
        PATH=$PATH:$PWD/.cache/uv/bin
    fi
    uv sync --quiet --frozen --all-extras --no-install-project --compile-bytecode
    hash -r
}

# Not through `setup`, which leaves the broker out if the developer's settings name a deployment.
need_broker() {
    XDG_CACHE_HOME=$PWD/.cache PYTHONPATH=src python -c '
import os
from envoy_channel.environment import broker_program
from envoy_channel.util import errors
try:
    broker_program.ensure(os.environ, print)
except errors.EnvoyError as error:
    raise SystemExit(error)'
    PATH=$PATH:$PWD/.cache/claude-envoy/broker
}

# GitHub's description of its REST API, for the stand-in. The whole package would unpack to 400 MB.
need_github_description() {
    folder=.cache/octokit-openapi-24.0.0
    [ ! -f $folder/api.github.com.json ] || return 0
    mkdir -p $folder
    archive=$(cd $folder && npm pack --silent @octokit/openapi@24.0.0)
    tar -xzf "$folder/$archive" -C $folder --strip-components 2 package/generated/api.github.com.json
    rm "$folder/$archive"
}

# Biome, TypeScript and axe-core, at the versions in their lock file.
need_javascript_tools() {
    tools=$PWD/scripts/javascript
    [ "$tools/node_modules/.package-lock.json" -nt "$tools/package-lock.json" ] ||
        (cd "$tools" && npm ci --silent --no-audit --no-fund) || fail "npm ci failed in $tools"
    PATH=$tools/node_modules/.bin:$PATH
}

# The releases that tests/support/claude.py names, on which the hooks must stand in for the mod.
need_older_claude_code() {
    for version in 2.1.240 2.1.290; do
        folder=.cache/claude-code-$version
        [ -f $folder/node_modules/.package-lock.json ] ||
            npm install --silent --no-audit --no-fund --ignore-scripts --prefix $folder \
                @anthropic-ai/claude-code@$version || fail "could not install Claude Code $version"
    done
}

# Codex, OpenCode and Gemini CLI, at the releases that docs/hosts.md names.
need_other_hosts() {
    releases='@openai/codex@0.177.4 opencode-ai@1.19.5 @google/gemini-cli@0.72.0'
    [ "$(cat .cache/hosts/releases 2>/dev/null)" != "$releases" ] || return 0
    npm install --silent --no-audit --no-fund --save-exact --prefix .cache/hosts $releases ||
        fail "could not install $releases"
    echo "$releases" >.cache/hosts/releases
}
