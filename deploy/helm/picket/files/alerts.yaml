# Prometheus alert rules. Each has an entry of the same name in docs/runbook.md.
# To watch several clusters from one Prometheus, give each one's targets a `cluster` label.
groups:
  - name: picket
    rules:
      - alert: PicketNoLeader
        expr: max by (cluster) (picket_leader) == 0 or absent(picket_leader)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Picket has no leader, so nothing is fenced"}
      - alert: PicketSiteDark
        expr: max by (cluster) (max_over_time(picket_info[7d])) unless on (cluster) picket_info
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No coordinator of {{ $labels.cluster }} is heard from"}
      - alert: PicketRanAfterProof
        expr: max by (cluster, node) (picket_node_halted) == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} ran after it was proved stopped"}
      - alert: PicketNoProof
        expr: max by (cluster, node) (picket_node_state{state="condemned"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} is condemned, but cannot be proved stopped"}
      - alert: PicketReleaseWaiting
        expr: max by (cluster, node) (picket_node_release_waiting) == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The pods of {{ $labels.node }} wait for evidence that it has not booted again"
          description: "Once it is off for certain, run: picket confirm {{ $labels.node }}"
      - alert: PicketReleaseStuck
        expr: >-
          max by (cluster, node) (picket_node_state{state=~"fenced|releasing"}) == 1
          unless on (cluster, node) picket_node_release_waiting
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} is fenced, but its pods are not released"}
      - alert: PicketFenceHeld
        expr: >-
          max by (cluster, node, guard) (picket_node_held{guard!~"maintenance|stopGrace|excluded"}
          and on (cluster, instance) picket_leader == 1) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.guard }} holds the fence of {{ $labels.node }}"}
      - alert: PicketDeviceFault
        expr: max by (cluster, node, fault) (picket_device_fault) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A power device of {{ $labels.node }} has a fault: {{ $labels.fault }}"}
      - alert: PicketNodeUnprotected
        expr: max by (cluster, node) (picket_node_unprotected and on (cluster, instance) picket_leader == 1) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Only an operator could prove {{ $labels.node }} dead"}
      - alert: PicketNodeLeftOff
        expr: max by (cluster, node) (picket_node_left_off) == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} failed too often, and stays off"}
      - alert: PicketNodeDown
        expr: >-
          max by (cluster, node) ((picket_node_state or picket_node_stopped or picket_node_suspect)
          and on (cluster, instance) picket_leader == 1)
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} has been down for an hour"}
      - alert: PicketStillPaused
        expr: max by (cluster, node) (picket_paused or picket_node_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations: {summary: "Fencing of {{ or $labels.node \"the cluster\" }} has been paused for four hours"}
      - alert: PicketStillObserving
        expr: max by (cluster) (picket_observe_only) == 1
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "Picket has only observed for a day, and fences nothing"}
      - alert: PicketNodeFenced
        expr: max by (cluster) (sum by (cluster, instance) (increase(picket_events_total{event="fenced"}[10m]))) > 0
        labels: {severity: info}
        annotations: {summary: "A node was fenced"}
      - alert: PicketCoordinatorDown
        expr: max by (cluster) (picket_coordinators_down) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A coordinator does not answer the leader"}
      - alert: PicketPairExposed
        expr: max by (cluster) (picket_pair_exposed) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The pair could not outlive the loss of a box"}
      - alert: PicketStorageFailed
        expr: max by (cluster, instance) (picket_storage_failed == 1 or picket_storage_writing_seconds > 10)
        labels: {severity: warning}
        annotations: {summary: "The data directory of {{ $labels.instance }} is full, failing or stalled"}
      - alert: PicketWitnessDown
        expr: max by (cluster) (picket_witnesses - picket_witnesses_up and on (cluster, instance) picket_leader == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A witness is down, and no agent can take its seat"}
      - alert: PicketKubernetesLost
        expr: max by (cluster) (picket_kubernetes_lost) == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The leader cannot write to Kubernetes, so releases wait"}
      - alert: PicketAgentLosingGrantors
        expr: >-
          max by (cluster, instance, kind) (picket_agent_grantors_answering * 2 <= picket_agent_grantors
          and picket_agent_grantors > 0) >= 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} reaches no majority of its {{ $labels.kind }} grantors"}
      - alert: PicketCertificateExpiring
        expr: >-
          min by (cluster, instance) (picket_certificate_expiry_timestamp_seconds
          or picket_agent_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} expires within a week"}
