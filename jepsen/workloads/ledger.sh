#!/bin/sh
# An example for `picket-jepsen run mixed --workload`. Like a database, it reads its state once and then trusts its
# memory, so a second writer corrupts the ledger.
set -eu
ledger=$PICKET_VOLUME/ledger

case $1 in
run)
  touch "$ledger"
  number=$(wc -l <"$ledger")
  while :; do
    number=$((number + 1))
    echo "$number $PICKET_HOST" >>"$ledger"
    sleep 0.5
  done
  ;;
check)
  [ -s "$ledger" ] || { echo "the ledger is empty"; exit 1; }
  awk '$1 != NR { print "entry " NR ", from " $2 ", is numbered " $1; exit 1 }' "$ledger"
  ;;
esac
