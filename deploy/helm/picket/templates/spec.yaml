apiVersion: v1
kind: ConfigMap
metadata: {name: picket-spec, namespace: kube-system}
data:
  spec.yaml: |
    {{- /* Helm reads an unquoted `off` as false. */}}
    {{- regexReplaceAll "(?m)^( *watchdog): false$" (toYaml .Values.spec) "${1}: \"off\"" | nindent 4 }}
---
# Applies the spec, which agents wait for. A Job cannot be changed, so new values give it a new name.
apiVersion: batch/v1
kind: Job
metadata:
  name: picket-spec-{{ toJson (list .Values .Chart.Version) | sha256sum | trunc 8 }}
  namespace: kube-system
  labels: {{ include "picket.labels" "picket-spec" }}
spec:
  backoffLimit: 8
  template:
    metadata:
      labels: {{ include "picket.labels" "picket-spec" }}
    spec:
      {{- include "picket.job" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: apply
          {{- include "picket.image" . | nindent 10 }}
          command: [picket, apply, --bundle=/work/admin, -f, /spec/spec.yaml]
          {{- include "picket.confined" . | nindent 10 }}
          volumeMounts:
            - {name: work, mountPath: /work, readOnly: true}
            - {name: spec, mountPath: /spec, readOnly: true}
      volumes:
        {{- include "picket.jobVolumes" . | nindent 8 }}
        - {name: spec, configMap: {name: picket-spec}}
