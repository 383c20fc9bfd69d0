# For `promtool test rules`: each alert fires when it should, and is quiet when it should be.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'picket_leader{instance="a"}', values: 1x4 0x15}
      - {series: 'picket_leader{instance="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: PicketNoLeader, eval_time: 4m}
      - alertname: PicketNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: "critical"}
            exp_annotations: {summary: "Picket has no leader, so nothing is fenced"}
  - interval: 1m
    input_series:
      - {series: 'picket_node_halted{instance="a",node="n"}', values: _ 1x5}
    alert_rule_test:
      - {alertname: PicketRanAfterProof, eval_time: 0m}
      - alertname: PicketRanAfterProof
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: "critical", node: "n"}
            exp_annotations: {summary: "n ran after it was proved stopped"}
  - interval: 1m
    input_series:
      - {series: 'picket_node_state{instance="a",node="n",state="condemned"}', values: 1x20}
      - {series: 'picket_node_state{instance="a",node="m",state="released"}', values: 1x20}
    alert_rule_test:
      - {alertname: PicketNoProof, eval_time: 1m}
      - alertname: PicketNoProof
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: "critical", node: "n"}
            exp_annotations: {summary: "n is condemned, but cannot be proved stopped"}
  - interval: 1m
    input_series:
      - {series: 'picket_node_state{instance="a",node="n",state="fenced"}', values: 1x20}
      - {series: 'picket_node_state{instance="a",node="m",state="released"}', values: 1x20}
      - {series: 'picket_node_state{instance="a",node="o",state="fenced"}', values: 1x20}
      - {series: 'picket_node_release_waiting{instance="a",node="o"}', values: 1x20}
    alert_rule_test:
      - {alertname: PicketReleaseWaiting, eval_time: 0m}
      - alertname: PicketReleaseWaiting
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: "critical", node: "o"}
            exp_annotations:
              summary: "The pods of o wait for evidence that it has not booted again"
              description: "Once it is off for certain, run: picket confirm o"
      - {alertname: PicketReleaseStuck, eval_time: 1m}
      - alertname: PicketReleaseStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: "critical", node: "n"}
            exp_annotations: {summary: "n is fenced, but its pods are not released"}
  - interval: 1m
    input_series:
      - {series: 'picket_leader{instance="a"}', values: 1x20}
      - {series: 'picket_node_held{instance="a",node="n",guard="maxUnhealthy"}', values: 1x20}
      - {series: 'picket_node_held{instance="a",node="m",guard="maintenance"}', values: 1x20}
      - {series: 'picket_node_held{instance="b",node="o",guard="startGrace"}', values: 1x20}
    alert_rule_test:
      - {alertname: PicketFenceHeld, eval_time: 1m}
      - alertname: PicketFenceHeld
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: "critical", node: "n", guard: "maxUnhealthy"}
            exp_annotations: {summary: "maxUnhealthy holds the fence of n"}
  - interval: 1m
    input_series:
      - {series: 'picket_device_fault{instance="b",node="n",level="1",fault="mismatch"}', values: 1x20}
    alert_rule_test:
      - {alertname: PicketDeviceFault, eval_time: 9m}
      - alertname: PicketDeviceFault
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: "warning", node: "n", fault: "mismatch"}
            exp_annotations: {summary: "A power device of n has a fault: mismatch"}
  - interval: 1m
    input_series:
      - {series: 'picket_leader{instance="a"}', values: 1x20}
      - {series: 'picket_node_unprotected{instance="a",node="n"}', values: 1x20}
    alert_rule_test:
      - {alertname: PicketNodeUnprotected, eval_time: 14m}
      - alertname: PicketNodeUnprotected
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: "warning", node: "n"}
            exp_annotations: {summary: "Only an operator could prove n dead"}
  - interval: 1m
    input_series:
      - {series: 'picket_node_left_off{instance="a",node="n"}', values: _ 1x5}
    alert_rule_test:
      - {alertname: PicketNodeLeftOff, eval_time: 0m}
      - alertname: PicketNodeLeftOff
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: "warning", node: "n"}
            exp_annotations: {summary: "n failed too often, and stays off"}
  - interval: 1m
    input_series:
      - {series: 'picket_events_total{instance="a",event="fenced",value="power"}', values: 0x4 1x20}
    alert_rule_test:
      - {alertname: PicketNodeFenced, eval_time: 20m}
      - alertname: PicketNodeFenced
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: "info"}
            exp_annotations: {summary: "A node was fenced"}
  - interval: 1m
    input_series:
      - {series: 'picket_coordinators_down{instance="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: PicketCoordinatorDown, eval_time: 4m}
      - alertname: PicketCoordinatorDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "A coordinator does not answer the leader"}
  - interval: 1m
    input_series:
      - {series: 'picket_storage_failed{instance="a"}', values: 0x20}
      - {series: 'picket_storage_writing_seconds{instance="a"}', values: 0 0 30}
    alert_rule_test:
      - {alertname: PicketStorageFailed, eval_time: 1m}
      - alertname: PicketStorageFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "a"}
            exp_annotations: {summary: "The data directory of a is full, failing or stalled"}
  - interval: 1m
    input_series:
      - {series: 'picket_leader{instance="a"}', values: 1x20}
      - {series: 'picket_witnesses{instance="a"}', values: 3x20}
      - {series: 'picket_witnesses_up{instance="a"}', values: 2x20}
    alert_rule_test:
      - {alertname: PicketWitnessDown, eval_time: 9m}
      - alertname: PicketWitnessDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "A witness is down, and no agent can take its seat"}
  - interval: 1m
    input_series:
      - {series: 'picket_kubernetes_lost{instance="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: PicketKubernetesLost, eval_time: 1m}
      - alertname: PicketKubernetesLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "The leader cannot write to Kubernetes, so releases wait"}
  - interval: 1m
    input_series:
      - {series: 'picket_agent_grantors{instance="n",kind="coordinator"}', values: 3x20}
      - {series: 'picket_agent_grantors_answering{instance="n",kind="coordinator"}', values: 1x20}
      - {series: 'picket_agent_grantors{instance="n",kind="witness"}', values: 0x20}
      - {series: 'picket_agent_grantors_answering{instance="n",kind="witness"}', values: 0x20}
    alert_rule_test:
      - {alertname: PicketAgentLosingGrantors, eval_time: 4m}
      - alertname: PicketAgentLosingGrantors
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "n", kind: "coordinator"}
            exp_annotations: {summary: "n reaches no majority of its coordinator grantors"}
  - interval: 1m
    input_series:
      - {series: 'picket_agent_certificate_expiry_timestamp_seconds{instance="n"}', values: 605100x20}
      - {series: 'picket_certificate_expiry_timestamp_seconds{instance="a"}', values: 9000000x20}
    alert_rule_test:
      - {alertname: PicketCertificateExpiring, eval_time: 4m}
      - alertname: PicketCertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "n"}
            exp_annotations: {summary: "The certificate of n expires within a week"}
  - interval: 1m
    input_series:
      - {series: 'picket_info{cluster="lit",instance="a"}', values: 1x200}
      - {series: 'picket_info{cluster="lit",instance="b"}', values: 1x9 stale}
      - {series: 'picket_info{cluster="dark",instance="a"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: PicketSiteDark, eval_time: 12m}
      - alertname: PicketSiteDark
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: "critical", cluster: "dark"}
            exp_annotations: {summary: "No coordinator of dark is heard from"}
  - interval: 1m
    input_series:
      - {series: 'picket_leader{instance="a"}', values: 1x100}
      - {series: 'picket_leader{instance="b"}', values: 0x100}
      # It stopped, went unheard, and was fenced: the hour runs through all three.
      - {series: 'picket_node_stopped{instance="a",node="n"}', values: 1x19 stale}
      - {series: 'picket_node_suspect{instance="a",node="n"}', values: _x20 1x19 stale}
      - {series: 'picket_node_state{instance="a",node="n",state="released"}', values: _x40 1x60}
      - {series: 'picket_node_suspect{instance="b",node="m"}', values: 1x100}
    alert_rule_test:
      - {alertname: PicketNodeDown, eval_time: 59m}
      - alertname: PicketNodeDown
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: "warning", node: "n"}
            exp_annotations: {summary: "n has been down for an hour"}
  - interval: 1m
    input_series:
      - {series: 'picket_paused{cluster="x",instance="a"}', values: 1x300}
      - {series: 'picket_paused{cluster="y",instance="a"}', values: 0x300}
      - {series: 'picket_node_paused{cluster="y",instance="a",node="n"}', values: 1x300}
    alert_rule_test:
      - {alertname: PicketStillPaused, eval_time: 3h}
      - alertname: PicketStillPaused
        eval_time: 5h
        exp_alerts:
          - exp_labels: {severity: "warning", cluster: "x"}
            exp_annotations: {summary: "Fencing of the cluster has been paused for four hours"}
          - exp_labels: {severity: "warning", cluster: "y", node: "n"}
            exp_annotations: {summary: "Fencing of n has been paused for four hours"}
  - interval: 1m
    input_series:
      - {series: 'picket_observe_only{instance="a"}', values: 1x1500}
    alert_rule_test:
      - {alertname: PicketStillObserving, eval_time: 23h}
      - alertname: PicketStillObserving
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "Picket has only observed for a day, and fences nothing"}
  - interval: 1m
    input_series:
      - {series: 'picket_pair_exposed{instance="a"}', values: 1x5 0 1x20}
    alert_rule_test:
      - {alertname: PicketPairExposed, eval_time: 16m}
      - alertname: PicketPairExposed
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "The pair could not outlive the loss of a box"}
