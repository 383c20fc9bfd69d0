# The installer's pods, which run only on the coordinators' hosts.
apiVersion: v1
kind: ServiceAccount
metadata: {name: picket-installer, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: picket-installer}
rules:
  # The founders, and the API servers.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
  - {apiGroups: [picket.dev], resources: [picketspecs], verbs: [get]}
  - {apiGroups: [picket.dev], resources: [picketspecs/status], verbs: [patch]}
  # Who is behind a kubeconfig, and what they may do.
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, delete]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: picket-installer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-installer}
subjects: [{kind: ServiceAccount, name: picket-installer, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: picket-installer, namespace: kube-system}
rules:
  # RBAC cannot limit a list to the Secrets that are labelled picket.dev/device.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [picket-ca], verbs: [create, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [picket-cluster], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: picket-installer, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-installer}
subjects: [{kind: ServiceAccount, name: picket-installer, namespace: kube-system}]
{{- range $role, $verb := dict "admin" "command" "viewer" "view" }}
---
# Bind it to people, for `kubectl picket`.{{ if eq $role "admin" }} Whoever has it can switch off any node.{{ end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: picket-{{ $role }}}
rules:
  - {apiGroups: [picket.dev], resources: [coordinators], verbs: [{{ $verb }}]}
  - {apiGroups: [picket.dev], resources: [picketspecs, nodefences], verbs: [get, list, watch]}
  {{- if eq $role "admin" }}
  - {apiGroups: [picket.dev], resources: [picketspecs], verbs: [create, update, patch]}
  {{- end }}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [picket-cluster], verbs: [get]}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["picket:gateway"], verbs: [get]}
{{- end }}
