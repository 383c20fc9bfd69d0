{{- define "picket.definitionsRules" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    {{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
    - {{ base $path | trimSuffix ".yaml" }}.picket.dev
    {{- end }}
  verbs: [create, patch]
{{- end -}}
# Helm never upgrades what is in crds/. This does, before a spec with newer keys could lose them to an older schema.
{{ include "picket.hook" (dict "root" . "action" "definitions" "hook" "pre-upgrade" "kind" "ClusterRole" "rules" (include "picket.definitionsRules" .)) }}
