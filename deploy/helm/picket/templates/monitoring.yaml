{{- $labels := merge (dict "app.kubernetes.io/part-of" "picket") .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  name: picket-agent
  namespace: kube-system
  labels: {{ include "picket.labels" "picket-agent" }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: picket-agent}
  ports: [{name: metrics, port: {{ .Values.metrics.agentPort }}}]
---
# Not a PodMonitor: the installer's pod cannot declare a port that a static pod on its host may have.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: picket, namespace: kube-system, labels: {{ toJson $labels }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/part-of: picket}
  endpoints:
    - port: metrics
      relabelings: [{action: replace, targetLabel: cluster, replacement: {{ quote .Values.spec.cluster }}}]
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: picket, namespace: kube-system, labels: {{ toJson $labels }}}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: picket-dashboard, namespace: kube-system, labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}}
data:
  picket.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
