# Sourced by the shims in bin/, which set envoy_package and envoy_program. It picks a Python and
# becomes it: the server and the hooks must stay direct children of Claude Code.
#
# Claude Code waits for this on every start and every hook, so once the environment exists only
# shell builtins run. The paths are those of environment/layout.py.

# See UNSET in settings/variables.py. Python drops the others.
[ "${ENVOY_PYTHON-}" != "(unset)" ] || unset ENVOY_PYTHON
[ "${ENVOY_DRIVEN-}" != "(unset)" ] || unset ENVOY_DRIVEN
[ "${LEGION_CLAUDE_INBOX-}" != "(unset)" ] || unset LEGION_CLAUDE_INBOX

case ${XDG_CACHE_HOME-} in
/*) envoy_cache=$XDG_CACHE_HOME/claude-envoy ;;
*) envoy_cache=${HOME-}/.cache/claude-envoy ;;
esac

# With nowhere to keep bytecode, every start would compile the source again.
envoy_bytecode=
[ -w "$envoy_package" ] || envoy_bytecode=$envoy_cache/bytecode

envoy_become() {
    envoy_python=$1 && shift
    exec "$envoy_python" -I -S -X "pycache_prefix=$envoy_bytecode" "$envoy_package/__main__.py" "$@"
}

# The server says what is missing; a hook would say it again on every prompt.
envoy_give_up() {
    [ "$envoy_program" != hook ] || exit 0
    printf 'claude-envoy: %s\n' "$1" >&2
    [ "$envoy_program" = launch ] || exit 1
    CLAUDE_PID=$PPID "$envoy_package/../../hooks/envoy-hook.sh" trouble "$1" </dev/null
    exec /bin/sh "$envoy_package/launcher/no_python.sh" "$1"
}

if [ -n "${ENVOY_PYTHON-}" ]; then
    command -v "$ENVOY_PYTHON" >/dev/null || envoy_give_up "ENVOY_PYTHON names no program: $ENVOY_PYTHON"
    # Once the server has become that program, nobody is left to finish the handshake.
    [ "$envoy_program" != launch ] ||
        "$ENVOY_PYTHON" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 8))' </dev/null >&2 ||
        envoy_give_up "ENVOY_PYTHON does not run Python 3.11 or later: $ENVOY_PYTHON"
    envoy_become "$ENVOY_PYTHON" "$envoy_program" "$@"
fi

read -r _ _ envoy_key _ <"$envoy_package/environment/requirements.txt"
envoy_home=$envoy_cache/envs/$envoy_key
# `setup` repairs the environment, so it must not depend on it.
if [ -f "$envoy_home/ready" ] && [ -x "$envoy_home/bin/python" ] &&
    [ "$envoy_program ${1-}" != "cli setup" ]; then
    envoy_become "$envoy_home/bin/python" "$envoy_program" "$@"
fi

# Until there is an environment, hooks and `dispatch` run on the Python that was found last time.
if [ -x "$envoy_cache/python" ]; then
    envoy_become "$envoy_cache/python" bootstrap "$envoy_program" "$@"
fi

# Each candidate is run, since a name on PATH may be a version manager's shim with nothing behind it.
envoy_find() {
    for envoy_name in python3 python3.14 python3.13 python3.12 python3.11 \
        /usr/bin/python3 /opt/homebrew/bin/python3 /usr/local/bin/python3 python; do
        "$envoy_name" -I -S -c "import os, sys
if sys.version_info < (3, $1): sys.exit(1)
print(os.path.realpath(sys.executable))" </dev/null 2>/dev/null && return
    done
    uv python find --system --no-project ">=3.$1" </dev/null 2>/dev/null
}

# An older Python cannot run the programs. It can still greet Claude Code, have uv fetch a newer
# one, and say what is missing.
if envoy_python=$(envoy_find 11 || envoy_find 8); then
    envoy_become "$envoy_python" bootstrap "$envoy_program" "$@"
fi
envoy_give_up "Python 3.11 or later is needed and none was found. Install it, then start again."
