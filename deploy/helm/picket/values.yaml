image:
  repository: localhost/picket
  # The chart's appVersion, if empty.
  tag: ""
  # Whether the coordinators get the variant TAG-agents, which has ClusterLabs' fence agents.
  fenceAgents: false
  pullPolicy: IfNotPresent
  # The names of Secrets in kube-system.
  pullSecrets: []

# Picket's spec, which becomes the resource PicketSpec. `cluster` names the cluster for good, at the first install.
# Quote outlets and other numbers that are names, since YAML reads 010 as 8.
spec:
  cluster: picket

# False if you keep the PicketSpec yourself, or use only `picket apply`.
specResource:
  create: true

# Whether the agent and the coordinator run under each host's systemd: auto, always or never. Otherwise they run in
# pods, with no boot gate.
hostServices: auto

# Whether each kubelet, from its next start, looks at its status every second instead of every ten. A pod that fails over
# then mounts its volume up to 9 s sooner. It needs the host's systemd.
fastKubelet: false

kubernetes:
  # Each is HOST or HOST:PORT. If empty, the endpoints of the Service `kubernetes`.
  apiServers: []
  apiPort: 6443

# Where the API server reaches the coordinators' hosts, for `kubectl picket`.
gatewayPort: 7424

# text or json.
logFormat: text

metrics:
  # Where /metrics and /readyz are served. It must include 127.0.0.1, which the probes use.
  address: 0.0.0.0
  coordinatorPort: 7422
  agentPort: 7423

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For all three, such as the `release` that your Prometheus selects.
  labels: {}

coordinator:
  nodeSelector: {}
  # Hosts that have this label or node-restriction.kubernetes.io/picket, with any value, get a coordinator.
  nodeLabel: node-role.kubernetes.io/control-plane
  # On a local disk: the log, the keys, and copies of the Secrets.
  hostDir: /var/lib/picket-coordinator
  extraArgs: []
  # The kubelet's staticPodPath: for a coordinator that runs as a static pod, and where a pair finds etcd.yaml.
  manifestsDir: /etc/kubernetes/manifests
  # For a coordinator that runs as a static pod.
  resources:
    requests: {cpu: 50m, memory: 64Mi}

agent:
  nodeSelector: {kubernetes.io/os: linux}
  # A device's path, or none. If empty, a service takes the host's first device, and an agent in a pod takes none.
  watchdog: ""
  # How many agents an upgrade replaces at once.
  maxUnavailable: 1
  # For an agent in a pod that has a watchdog. Killing it before it has disarmed resets its node.
  terminationGracePeriodSeconds: 86400
  extraArgs: []
  # What the spec's checks must see, for an agent in a pod. A service sees the host's own files, so a mount that shows
  # anything else keeps the agents in their pods.
  extraVolumes: []
  extraVolumeMounts: []
  # Set no limits: an agent in a pod that is throttled or killed for memory misses its pets.
  resources:
    requests: {cpu: 20m, memory: 32Mi}

# Whether the chart includes deploy/rbac.yaml: the coordinators' account and roles.
rbac:
  create: true

# Whether it includes the admission policy that stops Kubernetes' forced detach. Without it, `picket doctor` fails unless
# every controller manager has --disable-force-detach-on-timeout.
forcedDetachPolicy:
  create: true
