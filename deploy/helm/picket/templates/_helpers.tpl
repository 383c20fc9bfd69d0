{{- define "picket.imageName" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "picket.coordinatorImageName" -}}
{{ include "picket.imageName" . }}{{ if .Values.image.fenceAgents }}-agents{{ end }}
{{- end }}

{{- define "picket.image" -}}
image: {{ include "picket.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "picket.coordinatorImage" -}}
image: {{ include "picket.coordinatorImageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- /* Takes the name. */}}
{{- define "picket.labels" -}}
{app.kubernetes.io/name: {{ . }}, app.kubernetes.io/part-of: picket}
{{- end }}

{{- /* No pod network and no cluster DNS. */}}
{{- define "picket.onHostNetwork" -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
{{- end }}

{{- define "picket.pullSecrets" -}}
imagePullSecrets: [{{ range $at, $name := .Values.image.pullSecrets }}{{ if $at }}, {{ end }}{name: {{ quote $name }}}{{ end }}]
{{- end }}

{{- /* No taint keeps it off a node: Picket's own least of all. */}}
{{- define "picket.pod" -}}
{{ include "picket.onHostNetwork" . }}
priorityClassName: system-node-critical
tolerations: [{operator: Exists}]
{{- end }}

{{- /* The labels, any one of which gives a host a coordinator and the CA's key. No kubelet may set either default. */}}
{{- define "picket.coordinatorLabels" -}}
{{ list .Values.coordinator.nodeLabel "node-restriction.kubernetes.io/picket" | uniq | join " " }}
{{- end }}

{{- /* Only these hosts may read the CA's key. */}}
{{- define "picket.coordinatorHosts" -}}
nodeSelector: {{ toJson .Values.coordinator.nodeSelector }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        {{- range include "picket.coordinatorLabels" . | splitList " " }}
        - matchExpressions: [{key: {{ quote . }}, operator: Exists}]
        {{- end }}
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

{{- /* As a list's items. */}}
{{- define "picket.coordinatorFlags" -}}
- --join-account=kube-system/picket-agent
- "--metrics-listen={{ .Values.metrics.address }}:{{ .Values.metrics.coordinatorPort }}"
- --log-format={{ .Values.logFormat }}
{{- range .Values.coordinator.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "picket.agentFlags" -}}
- "--metrics-listen={{ .Values.metrics.address }}:{{ .Values.metrics.agentPort }}"
- --log-format={{ .Values.logFormat }}
{{- with .Values.agent.watchdog }}
- {{ printf "--watchdog=%s" . | quote }}
{{- end }}
{{- range .Values.agent.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- /* A check that lost its files in the move to the host would fail, and have its node fenced. */}}
{{- define "picket.agentServices" -}}
{{- $services := .Values.hostServices }}
{{- $paths := dict }}
{{- range .Values.agent.extraVolumes }}{{ $_ := set $paths .name (.hostPath).path }}{{ end }}
{{- range .Values.agent.extraVolumeMounts }}
{{- if and (eq $services "auto") (or .subPath (ne (toString (get $paths .name)) .mountPath)) }}{{ $services = "never" }}{{ end }}
{{- end }}
{{- $services }}
{{- end }}

{{- /* For a host that cannot keep a service. */}}
{{- define "picket.staticPod" -}}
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
      {{- include "picket.coordinatorImage" . | nindent 6 }}
      command:
        - picket
        - coordinator
        - --bundle=/picket/bundle
        - --data-dir=/picket/data
        - --secrets-dir=/picket/secrets
        - --kubeconfig=/picket/kubeconfig
        - --api-server-file=/picket/api-servers
        {{- include "picket.coordinatorFlags" . | nindent 8 }}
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

{{- /*
A Job that runs `picket chart ACTION` at a hook, and an account with these rules that lasts as long. It takes `root`,
`action`, `hook`, `kind` (Role or ClusterRole) and `rules`. A Job runs once, so it tolerates no dead node's taints.
*/}}
{{- define "picket.hook" -}}
{{- $name := printf "picket-%s" .action }}
{{- $hook := printf `helm.sh/hook: %s, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"` .hook }}
{{- $where := ternary ", namespace: kube-system" "" (eq .kind "Role") -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: kube-system, annotations: { {{- $hook -}} }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata: {name: {{ $name }}{{ $where }}, annotations: { {{- $hook -}} }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {name: {{ $name }}{{ $where }}, annotations: { {{- $hook -}} }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: kube-system}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ $name }}, namespace: kube-system, annotations: { {{- $hook }}, helm.sh/hook-weight: "1"}}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{ include "picket.labels" $name }}
    spec:
      {{- include "picket.onHostNetwork" .root | nindent 6 }}
      {{- include "picket.pullSecrets" .root | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range include "picket.coordinatorLabels" .root | splitList " " }}
            - {weight: 100, preference: {matchExpressions: [{key: {{ quote . }}, operator: Exists}]}}
            {{- end }}
      tolerations:
        {{- $roles := list "node-role.kubernetes.io/master" "node-role.kubernetes.io/etcd" "CriticalAddonsOnly" }}
        {{- range include "picket.coordinatorLabels" .root | splitList " " | concat $roles | uniq }}
        - {key: {{ quote . }}, operator: Exists}
        {{- end }}
      containers:
        - name: {{ .action }}
          {{- include "picket.image" .root | nindent 10 }}
          command: [picket, chart, {{ .action }}]
          env:
            {{- include "picket.apiServers" .root | nindent 12 }}
          {{- include "picket.confined" .root | nindent 10 }}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {medium: Memory}}]
{{- end }}
