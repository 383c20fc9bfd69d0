{{- define "picket.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- /* Takes the name. */}}
{{- define "picket.labels" -}}
{app.kubernetes.io/name: {{ . }}, app.kubernetes.io/part-of: picket}
{{- end }}

{{- /* No pod network, no cluster DNS, and no taint that keeps it off a node: Picket's own least of all. */}}
{{- define "picket.pod" -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
priorityClassName: system-node-critical
tolerations: [{operator: Exists}]
{{- end }}

{{- /* A Job runs once, so it must not be placed on, or stay on, a node that is dead. */}}
{{- define "picket.job" -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
restartPolicy: Never
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
{{- if not (hasPrefix "node-role.kubernetes.io/" .Values.coordinator.nodeLabel) }}
  - {key: {{ .Values.coordinator.nodeLabel | quote }}, operator: Exists}
{{- end }}
{{ include "picket.coordinatorHosts" . }}
initContainers:
  - name: issue
    {{- include "picket.image" . | nindent 4 }}
    command: [picket, issue, /sources, --admin=helm, --valid-for=1h, --out=/work/admin]
    {{- include "picket.confined" . | nindent 4 }}
    volumeMounts:
      - {name: ca, mountPath: /sources/_ca, readOnly: true}
      - {name: work, mountPath: /work}
{{- end }}

{{- define "picket.jobVolumes" -}}
- {name: ca, secret: {secretName: picket-ca, defaultMode: 256}}
- {name: work, emptyDir: {medium: Memory}}
{{- end }}

{{- /* Only these hosts may read the CA's key. */}}
{{- define "picket.coordinatorHosts" -}}
nodeSelector: {{ toJson .Values.coordinator.nodeSelector }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: {{ .Values.coordinator.nodeLabel | quote }}, operator: Exists}]
{{- end }}

{{- define "picket.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* For a container that writes the host's files, which SELinux keeps from ordinary ones. */}}
{{- define "picket.confinedOnHost" -}}
{{ include "picket.confined" . }}
  seLinuxOptions: {type: spc_t}
{{- end }}

{{- define "picket.apiServers" -}}
- {name: PICKET_HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
- {name: PICKET_API_PORT, value: {{ .Values.kubernetes.apiPort | quote }}}
{{- with .Values.kubernetes.apiServers }}
- {name: PICKET_API_SERVER, value: {{ join "," . | quote }}}
{{- end }}
{{- end }}

{{- /* The static pod. The installer fills in the API servers. */}}
{{- define "picket.coordinator" -}}
apiVersion: v1
kind: Pod
metadata:
  name: picket-coordinator
  namespace: kube-system
  labels: {{ include "picket.labels" "picket-coordinator" }}
spec:
  {{- include "picket.pod" . | nindent 2 }}
  # A kubelet cannot look up the class's number.
  priority: 2000001000
  containers:
    - name: coordinator
      {{- include "picket.image" . | nindent 6 }}
      command:
        - picket
        - coordinator
        - --bundle=/picket/bundle
        - --data-dir=/picket/data
        - --secrets-dir=/picket/secrets
        - --kubeconfig=/picket/kubeconfig
        - "--api-server=@API_SERVERS@"
        - --join-account=kube-system/picket-agent
        - "--metrics-listen={{ .Values.metrics.address }}:{{ .Values.metrics.coordinatorPort }}"
        - --log-format={{ .Values.logFormat }}
        {{- range .Values.coordinator.extraArgs }}
        - {{ quote . }}
        {{- end }}
      ports: [{name: metrics, containerPort: {{ .Values.metrics.coordinatorPort }}}]
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: {{ .Values.metrics.coordinatorPort }}, path: /readyz}
      resources: {{ toJson .Values.coordinator.resources }}
      {{- include "picket.confinedOnHost" . | nindent 6 }}
      volumeMounts:
        - {name: home, mountPath: /picket}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: home, hostPath: {path: {{ .Values.coordinator.hostDir | quote }}, type: Directory}}
    - {name: tmp, emptyDir: {medium: Memory}}
{{- end }}
