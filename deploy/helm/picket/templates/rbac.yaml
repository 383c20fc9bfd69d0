{{- if .Values.rbac.create }}
{{ .Files.Get "files/rbac.yaml" | required "the chart is damaged: it has no files/rbac.yaml" }}
{{- end }}
