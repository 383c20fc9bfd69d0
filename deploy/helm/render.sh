#!/bin/sh
# Writes the plain manifests into FOLDER, from the chart's default values. `make lint` checks deploy/manifests by it.
set -eu
[ $# = 1 ] || { echo "usage: $0 FOLDER" >&2; exit 2; }
chart=$(dirname "$0")/picket
render() {
  echo "# Made from the Helm chart by deploy/helm/render.sh. docs/install-helm.md says how to use it."
  objects=$(helm template picket "$chart" --kube-version 1.34.0 --set rbac.create=false "$@")
  # Helm's versions differ in their blank lines.
  printf '%s\n' "$objects" | sed -e '/^# Source: /d' -e '/^$/d'
}
mkdir -p "$1"
render --no-hooks >"$1/picket.yaml"
render --show-only templates/uninstall.yaml >"$1/uninstall.yaml"
