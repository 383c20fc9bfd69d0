{{- define "picket.uninstallRules" }}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [picket-agent, picket-installer], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [secrets], resourceNames: [picket-ca], verbs: [get, delete]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [picket-cluster], verbs: [get, delete]}
{{- end -}}
# Disarms every node, removes the agents, and removes the coordinators, in that order.
{{ include "picket.hook" (dict "root" . "action" "uninstall" "hook" "pre-delete" "kind" "Role" "rules" (include "picket.uninstallRules" .)) }}
