{{- if .Values.specResource.create }}
apiVersion: picket.dev/v1alpha1
kind: PicketSpec
metadata: {name: picket}
spec:
  {{- /* Helm reads an unquoted `off` as false. */}}
  {{- regexReplaceAll "(?m)^( *watchdog): false$" (toYaml .Values.spec) "${1}: \"off\"" | nindent 2 }}
{{- end }}
