# Read before each of the manual's shell examples. A command that would run until Ctrl-C goes on in the background.
set -eu -o pipefail
running=()

otelctx() {
    local ready status=0 extra=()
    case " $* " in
    " serve "*) ready=Listening extra=(--port "$SERVER_PORT") ;;
    " dashboard "* | " demo ") ready="The dashboard is at" extra=(--port "$DASHBOARD_PORT" --no-browser) ;;
    *" --watch "*) ready=. ;;
    *" --fail-on "*) command otelctx "$@" || status=$?; return $((status == 1 ? 0 : status)) ;;
    *) command otelctx "$@"; return ;;
    esac
    local log=running-${#running[@]}.log
    : >"$log"
    "$(type -P otelctx)" "$@" "${extra[@]}" >>"$log" 2>&1 &
    running+=($!)
    until grep -q "$ready" "$log"; do
        kill -0 $! || { cat "$log" >&2; return 1; }
        sleep 0.05
    done
}

finish() {
    local status=$? id
    for id in "${running[@]}"; do
        kill "$id" && wait "$id" || status=$?
    done
    exit "$status"
}
trap finish EXIT
