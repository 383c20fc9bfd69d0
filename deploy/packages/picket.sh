# shellcheck shell=sh
# What installing, upgrading and removing picket do, in every kind of package. None of it may reset a machine.

under_systemd() { [ -d /run/systemd/system ] && [ -z "${DPKG_ROOT:-}" ]; }

after_install() {
  if command -v systemd-sysusers >/dev/null; then
    systemd-sysusers ${DPKG_ROOT:+"--root=$DPKG_ROOT"} picket.conf
  fi
  under_systemd || return 0
  systemctl daemon-reload
  systemctl try-restart picket-coordinator.service || echo "The coordinator did not start; see its journal." >&2
}

before_removal() {
  under_systemd || return 0
  # Only the cluster knows whether it can spare this member.
  case $(systemctl is-active picket-coordinator.service) in
  inactive | failed | unknown) systemctl disable picket-coordinator.service ;;
  *)
    echo "picket stays installed, since armed nodes may depend on the coordinator that runs here." >&2
    echo "Run \`picket member remove NAME\`, then \`systemctl stop picket-coordinator\`, and try again." >&2
    exit 1
    ;;
  esac
}

after_removal() {
  if under_systemd; then systemctl daemon-reload; fi
}
