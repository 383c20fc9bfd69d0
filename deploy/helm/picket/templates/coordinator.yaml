# A coordinator cannot have a projected token, and one that expired during an outage would hold up the releases after it.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: picket-token
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: picket}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: picket-coordinator, namespace: kube-system}
data:
  pod.yaml: |
    {{- include "picket.staticPod" . | nindent 4 }}
---
# The way in for `kubectl picket`, which must work with no quorum too.
apiVersion: v1
kind: Service
metadata:
  name: picket
  namespace: kube-system
  labels: {{ include "picket.labels" "picket" }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: picket-installer}
  ports:
    - {name: gateway, port: {{ .Values.gatewayPort }}}
    - {name: metrics, port: {{ .Values.metrics.coordinatorPort }}}
---
# Puts a coordinator on each of its hosts, and copies Secrets and the spec to it. A running coordinator does not need it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: picket-installer
  namespace: kube-system
  labels: {{ include "picket.labels" "picket-installer" }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: picket-installer}
  # The probe may at first be answered by a static pod that is being replaced.
  minReadySeconds: 20
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {{ include "picket.labels" "picket-installer" }}
      annotations:
        picket.dev/coordinator: {{ include "picket.staticPod" . | sha256sum | trunc 16 | quote }}
    spec:
      {{- include "picket.pod" . | nindent 6 }}
      {{- include "picket.pullSecrets" . | nindent 6 }}
      {{- include "picket.coordinatorHosts" . | nindent 6 }}
      # To reach the host's systemd.
      hostPID: true
      serviceAccountName: picket-installer
      initContainers:
        - name: install
          {{- include "picket.coordinatorImage" . | nindent 10 }}
          command:
            - picket
            - chart
            - install-coordinator
            - {{ printf "--cluster=%s" .Values.spec.cluster | quote }}
            {{- range include "picket.coordinatorLabels" . | splitList " " }}
            {{- $selector := list . }}
            {{- range $key, $value := $.Values.coordinator.nodeSelector }}{{ $selector = append $selector (printf "%s=%s" $key $value) }}{{ end }}
            - {{ join "," $selector | printf "--hosts=%s" | quote }}
            {{- end }}
            - --host-services={{ .Values.hostServices }}
            - --home={{ .Values.coordinator.hostDir }}
            - --pod=/config/pod.yaml
            - --manifests=/manifests
            - {{ printf "--host-manifests=%s" .Values.coordinator.manifestsDir | quote }}
            - --metrics-port={{ .Values.metrics.coordinatorPort }}
            - {{ include "picket.coordinatorImageName" . | printf "--image=%s" | quote }}
            - --
            {{- include "picket.coordinatorFlags" . | nindent 12 }}
          env:
            - {name: PICKET_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- include "picket.apiServers" . | nindent 12 }}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: home, mountPath: {{ .Values.coordinator.hostDir }}}
            - {name: manifests, mountPath: /manifests}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: installer
          {{- include "picket.image" . | nindent 10 }}
          command: [picket, chart, keep, --home={{ .Values.coordinator.hostDir }}, --gateway-port={{ .Values.gatewayPort }}]
          env:
            {{- include "picket.apiServers" . | nindent 12 }}
          # The coordinator's own, so that an upgrade waits for each before it stops the next.
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ .Values.metrics.coordinatorPort }}, path: /readyz}
            periodSeconds: 2
            failureThreshold: 1
          resources:
            requests: {cpu: 5m, memory: 32Mi}
          # It writes files that belong to the coordinator's user.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE]}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: home, mountPath: {{ .Values.coordinator.hostDir }}}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: picket-coordinator}}
        - {name: home, hostPath: {path: {{ .Values.coordinator.hostDir }}, type: DirectoryOrCreate}}
        - {name: manifests, hostPath: {path: {{ .Values.coordinator.manifestsDir | quote }}, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {medium: Memory}}
