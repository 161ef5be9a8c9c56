#!/usr/bin/env bash
# Retakes docs/report.png: bash docs/screenshot.sh results/report.html [WORKLOAD] [OUT.png]
set -euo pipefail
page=$(realpath "$1")
profile=$(mktemp -d)
trap 'rm -rf "$profile"' EXIT
flags=(--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
  --disable-component-update --disable-sync --host-resolver-rules="MAP * ~NOTFOUND"
  --user-data-dir="$profile" --hide-scrollbars --window-size=1440,1080)
if [ "$(id -u)" = 0 ]; then flags+=(--no-sandbox); fi
chromium "${flags[@]}" --screenshot="${3:-$(dirname "$0")/report.png}" "file://$page#workload=${2:-balanced}"
