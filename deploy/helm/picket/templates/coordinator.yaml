# A static pod cannot have a projected token, and one that expired during an outage would hold up the releases after it.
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
    {{- include "picket.coordinator" . | nindent 4 }}
---
# Writes each coordinator's static pod, keys and secrets to its host. A running coordinator does not need it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: picket-installer
  namespace: kube-system
  labels: {{ include "picket.labels" "picket-installer" }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: picket-installer}
  # The probe may at first be answered by the coordinator that is being replaced.
  minReadySeconds: 20
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {{ include "picket.labels" "picket-installer" }}
      annotations:
        picket.dev/coordinator: {{ include "picket.coordinator" . | sha256sum | trunc 16 | quote }}
    spec:
      {{- include "picket.pod" . | nindent 6 }}
      {{- include "picket.coordinatorHosts" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: installer
          {{- include "picket.image" . | nindent 10 }}
          command: [picket, static-pod, install, --sources=/sources, --home=/host/picket, --manifests=/host/manifests]
          env:
            - {name: PICKET_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- include "picket.apiServers" . | nindent 12 }}
          # The coordinator's own, so that an upgrade waits for each before it stops the next.
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ .Values.metrics.coordinatorPort }}, path: /readyz}
            periodSeconds: 2
            failureThreshold: 1
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          {{- include "picket.confinedOnHost" . | nindent 10 }}
          volumeMounts:
            - {name: ca, mountPath: /sources/_ca, readOnly: true}
            - {name: account, mountPath: /sources/account, readOnly: true}
            - {name: secrets, mountPath: /sources/secrets, readOnly: true}
            - {name: config, mountPath: /sources/config, readOnly: true}
            - {name: home, mountPath: /host/picket}
            - {name: manifests, mountPath: /host/manifests}
      volumes:
        - {name: ca, secret: {secretName: picket-ca, defaultMode: 256}}
        - name: account
          secret:
            secretName: picket-token
            defaultMode: 256
            items: [{key: token, path: token}, {key: ca.crt, path: ca.crt}]
        - {name: secrets, secret: {secretName: picket-devices, defaultMode: 256, optional: true}}
        - {name: config, configMap: {name: picket-coordinator}}
        - {name: home, hostPath: {path: {{ .Values.coordinator.hostDir | quote }}, type: DirectoryOrCreate}}
        - {name: manifests, hostPath: {path: {{ .Values.coordinator.manifestsDir | quote }}, type: DirectoryOrCreate}}
