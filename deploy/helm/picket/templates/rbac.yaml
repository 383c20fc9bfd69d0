{{- if .Values.rbac.create }}
{{ .Files.Get "rbac.yaml" }}
{{- end }}
