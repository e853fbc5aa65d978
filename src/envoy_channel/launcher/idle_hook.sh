# Sourced by bin/claude-envoy before a hook. With no settings and no asks, the Dispatch hooks have
# next to nothing to do, and starting Python would delay every session and every subagent for it.
#
# The paths are those of settings/ and util/files.py, and a test holds this to what Python does. In
# any doubt, Python decides.

envoy_has_no_settings() {
    [ -z "${ENVOY_URL-}${ENVOY_NATS_URL-}${DISPATCH_URL-}" ] || return
    envoy_settings=${ENVOY_CONFIG_FILE:-${XDG_CONFIG_HOME:-${HOME-}/.config}/legion/envoy.json}
    [ -z "${CLAUDE_CONFIG_DIR-}" ] || envoy_settings=$CLAUDE_CONFIG_DIR/envoy.json
    case $envoy_settings in /*) ;; *) return 1 ;; esac
    [ -d "${HOME-}" ] && [ ! -e "$envoy_settings" ] &&
        [ -d "${CLAUDE_PROJECT_DIR-}" ] && [ ! -e "$CLAUDE_PROJECT_DIR/.envoy" ]
}

envoy_has_no_asks() {
    case ${XDG_STATE_HOME-} in
    /*) [ ! -e "$XDG_STATE_HOME/claude-envoy/hub/asks.db" ] ;;
    *) [ ! -e "$HOME/.local/state/claude-envoy/hub/asks.db" ] ;;
    esac
}

# What open_asks.py does for a new session that has no asks.
envoy_greet() {
    [ ! -e "$HOME/.config/opencode/envoy.json" ] &&
        [ ! -e "$CLAUDE_PROJECT_DIR/.opencode/envoy.json" ] &&
        [ -n "${CLAUDE_ENV_FILE-}" ] && [ ! -s "$CLAUDE_ENV_FILE" ] || return
    case $envoy_settings in *\'*) return 1 ;; esac
    umask 077
    printf "export DISPATCH_HOST=claude\nexport ENVOY_CONFIG_FILE='%s'\n" "$envoy_settings" \
        >>"$CLAUDE_ENV_FILE" || return
    while IFS= read -r envoy_line; do
        printf '%s\n' "$envoy_line"
    done <"$envoy_package/hosts/claude_code/hooks/local_hint.txt"
}

case ${1-} in
open-asks) envoy_has_no_settings && envoy_has_no_asks && envoy_greet && exit 0 ;;
dispatch-first) envoy_has_no_settings && exit 0 ;;
answers) envoy_has_no_settings && envoy_has_no_asks && exit 0 ;;
esac
