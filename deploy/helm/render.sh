#!/bin/sh
# Brings what is derived in DEPLOY up to date: the chart's copies of other files, and the plain manifests.
# They are copies because Flux leaves symbolic links out. `make lint` runs this on a copy of the folder, and compares.
set -eu
[ $# -le 1 ] || { echo "usage: $0 [DEPLOY]" >&2; exit 2; }
cd "${1:-$(dirname "$0")/..}"
chart=helm/picket

rm -rf $chart/crds $chart/files
cp -r crds $chart/crds
mkdir $chart/files
cp rbac.yaml forced-detach.yaml monitoring/alerts.yaml monitoring/dashboard.json $chart/files

render() {
  echo "# Made from the Helm chart by deploy/helm/render.sh. docs/install-helm.md says how to use it."
  objects=$(helm template picket $chart --kube-version 1.34.0 --set rbac.create=false "$@")
  # Helm's versions differ in their blank lines.
  printf '%s\n' "$objects" | sed -e '/^# Source: /d' -e '/^$/d'
}
render --no-hooks >manifests/picket.yaml
render --show-only templates/uninstall.yaml >manifests/uninstall.yaml
