#!/bin/sh
# Answers an MCP client when there is no Python to run the server: `no_python.sh REASON`.
#
# If a server fails to start, Claude Code does not try it again for 15 minutes and Codex exits. This
# one offers no tools, so the only requests are those of the handshake, whose one "id" is their own.

reason=$(printf %s "$1" | tr -d '[:cntrl:]' | LC_ALL=C sed 's/["\\]/\\&/g')

# The value of a member that holds a number or a plain string.
member() {
    printf '%s\n' "$line" | LC_ALL=C sed -nE 's/.*"'"$1"'" *: *("[^"]*"|-?[0-9]+).*/\1/p'
}

while IFS= read -r line; do
    id=$(member id)
    [ -n "$id" ] || continue
    case $(member method) in
    '"initialize"')
        revision=$(member protocolVersion)
        outcome='"result":{"protocolVersion":'${revision:-'"2025-11-25"'}
        outcome=$outcome',"capabilities":{"tools":{}},"serverInfo":{"name":"envoy","version":"0"}'
        case $line in
        *'"claude-code"'*) outcome=$outcome'}' ;; # There a hook tells the person.
        *) outcome=$outcome',"instructions":"Envoy is not available: '$reason'"}' ;;
        esac
        ;;
    '"tools/list"') outcome='"result":{"tools":[]}' ;;
    '"ping"') outcome='"result":{}' ;;
    *) outcome='"error":{"code":-32601,"message":"Envoy is not available: '$reason'"}' ;;
    esac
    printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$outcome"
done
