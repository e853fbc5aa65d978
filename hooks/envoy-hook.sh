#!/bin/sh
# Tells the server which session it belongs to, and brings its mail to the model.
#
# Claude Code waits for this on every prompt and after every tool call, and runs it before our
# Python environment exists. So it is a shell script that starts Python only when mail waits, and
# it never fails. The files are described in src/envoy_channel/hosts/claude_code/hook_folder.py.

# In a Legion pane and under the driver, another process is the Envoy session.
[ -n "${CLAUDE_PLUGIN_DATA-}" ] && [ -z "${LEGION_CLAUDE_INBOX-}${ENVOY_DRIVEN-}" ] || exit 0
umask 077

# Every container has its own process 7, so on Linux the name also says whose it is: see
# util/pids.py. The kernel's note on an open file gives the namespace without starting a program.
folder=$CLAUDE_PLUGIN_DATA/sessions/${CLAUDE_PID:-$PPID}
if [ -r /proc/sys/kernel/random/boot_id ]; then
    IFS=- read -r boot _ </proc/sys/kernel/random/boot_id
    namespace=
    while read -r key value; do
        [ "$key" != ino: ] || namespace=$value
    done 2>/dev/null 3</proc/self/ns/pid </proc/self/fdinfo/3
    [ -n "$namespace" ] || namespace=$(readlink /proc/self/ns/pid | tr -cd 0-9) # Before Linux 5.14.
    own=$folder@$boot-$namespace
    # A session of 1.0.0, whose folder has the bare name, runs this once its clone is pulled.
    [ "${1-}" != start ] && [ -e "$folder/v1.server" ] && [ ! -e "$own/v1.server" ] || folder=$own
fi

escape() {
    LC_ALL=C sed 's/["\\]/\\&/g'
}

watch_bells() {
    [ -d "$folder/bells" ] || {
        mkdir -p "$folder/bells" || return
        for bell in 1 2 3 4 5 6 7 8; do true >"$folder/bells/0$bell"; done
    }
    bells=$folder/bells
    case $bells in *[\"\\]*) bells=$(printf %s "$bells" | escape) ;; esac
    printf '{"hookSpecificOutput":{"hookEventName":"%s","watchPaths":["%s"]}}\n' "$1" "$bells"
}

# A process that does not ask for SIGURG ignores it, so a stale pid does no harm.
tell_server() {
    read -r server <"$folder/v1.server" && kill -s URG "$server"
}

# Inside a JSON string every quote is escaped, so no prompt can pass for one of the fields in $2.
# Of the prompt itself only an opening tag is kept: it tells a notification from a person.
record() {
    LC_ALL=C grep -oE '"('"$2"')": *"([^"\\]|\\.)*|"prompt": *"(<[a-z-]*)?' >"$folder/v1.$1" &&
        tell_server
}

call_server_if() {
    [ ! -e "$folder/v1.$1" ] || exec "${0%/*}/../bin/claude-envoy" hook deliver "$folder"
}

server_is_gone() {
    read -r server <"$folder/v1.server" && ! kill -0 "$server"
}

# Claude Code neither restarts a server that has ended nor says that it has.
notice_dead_server() {
    server_is_gone && rm -f "$folder/v1.server" "$folder/v1.mail" "$folder/v1.turn" \
        "$folder/v1.mod" &&
        printf 'its server has ended. Reconnect envoy in /mcp.' >"$folder/v1.trouble"
}

show_trouble() {
    [ -e "$folder/v1.trouble" ] && trouble=$(escape <"$folder/v1.trouble") &&
        rm "$folder/v1.trouble" &&
        printf '{"systemMessage":"Envoy is receiving no mail: %s"}\n' "$trouble"
}

tell_name() {
    [ -e "$folder/v1.name" ] && line=$(cat "$folder/v1.name") && rm "$folder/v1.name" &&
        printf '{"hookSpecificOutput":{"hookEventName":"%s","additionalContext":%s}}\n' \
            UserPromptSubmit "$line"
}

case ${1-} in
start)
    watch_bells SessionStart &&
        printf %s "${ENVOY_SESSION_ID-}" >"$folder/v1.pinned" &&
        cat >"$folder/start.$$" &&
        mv -f "$folder/start.$$" "$folder/v1.start" &&
        tell_server
    # At a launch, a server that is gone was that of an earlier Claude Code with this pid.
    if server_is_gone && ! grep -qE '"source": *"(clear|compact)"' "$folder/v1.start"; then
        rm -f "$folder/v1.server"
    fi
    ;;
cwd) # What the hooks of this event return replaces every watched path.
    watch_bells CwdChanged
    record cwd 'session_id|new_cwd'
    ;;
prompt)
    notice_dead_server
    [ ! -e "$folder/v1.mod" ] || { show_trouble; exit 0; } # The mod tells the server the rest.
    call_server_if mail
    record prompt 'session_id|session_title|transcript_path|prompt_id|cwd|permission_mode'
    show_trouble || tell_name
    ;;
tools)
    call_server_if mail
    ;;
read) # Mail belongs to the main conversation, and the server cannot tell who calls a tool.
    if grep -q '"agent_id": *"'; then
        echo "Only the main conversation may read this session's mail." >&3
        exit 2
    fi
    ;;
address) # Not a hook: the mod asks where to look for the server's socket.
    [ "${ENVOY_MOD-}" = 0 ] || printf %s "$folder/v1.address"
    ;;
trouble) # Not a hook: the launcher, with no Python, leaves a line for `prompt` to show.
    mkdir -p "$folder" && printf %s "$2" | tr -d '[:cntrl:]' >"$folder/v1.trouble"
    ;;
stop)
    echo >"$folder/v1.stop"
    call_server_if turn
    ;;
wake)
    if [ -e "$folder/v1.wake" ] && rm "$folder/v1.wake"; then
        echo "<envoy-wake> Mail for this session follows. If none does, call envoy_read." >&3
        exit 2
    fi
    ;;
esac 3>&2 2>/dev/null
exit 0
