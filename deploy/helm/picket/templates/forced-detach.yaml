{{- if .Values.forcedDetachPolicy.create }}
{{ .Files.Get "files/forced-detach.yaml" | required "the chart is damaged: it has no files/forced-detach.yaml" }}
{{- end }}
