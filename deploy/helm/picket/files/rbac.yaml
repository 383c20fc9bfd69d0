# The rights of Picket's coordinators, as the service account kube-system/picket. Agents need none.
apiVersion: v1
kind: ServiceAccount
metadata: {name: picket, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: picket}
rules:
  # Taints. `delete` is needed only for `release: deleteNode`.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  # The Fenced condition, and what a dead kubelet cannot say of its pods.
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  # Vacating the leader-election Leases of a fenced node. Without this they expire by themselves.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, patch]}
  # Whether the removed pods' volumes are still attached.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  # Whether forced-detach.yaml is applied, for `picket doctor`.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [picket-forced-detach]
    verbs: [get]
  # Which node a joining pod runs on.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [picket.dev], resources: [nodefences], verbs: [list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: picket}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket}
subjects: [{kind: ServiceAccount, name: picket, namespace: kube-system}]
---
# The Lease whose renewal shows that the API takes writes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: picket, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [picket], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: picket, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket}
subjects: [{kind: ServiceAccount, name: picket, namespace: kube-system}]
---
# Kubernetes keeps a Node's Events in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: picket, namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: picket, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket}
subjects: [{kind: ServiceAccount, name: picket, namespace: kube-system}]
---
# Serving remediation requests. In a management cluster this is the only role that Picket needs, and only in the
# namespace of its Machines.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: picket-remediator}
rules:
  - {apiGroups: [picket.dev], resources: [picketremediations], verbs: [get, list, watch, patch]}
  - {apiGroups: [picket.dev], resources: [picketremediations/status], verbs: [patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: picket-remediator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-remediator}
subjects: [{kind: ServiceAccount, name: picket, namespace: kube-system}]
---
# Not Picket's: NodeHealthCheck and Cluster API take these rights up by the labels. Whoever has them can reboot any node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-requester
  labels:
    rbac.ext-remediation/aggregate-to-ext-remediation: "true"
    cluster.x-k8s.io/aggregate-to-manager: "true"
rules:
  - {apiGroups: [picket.dev], resources: [picketremediationtemplates], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [picket.dev], resources: [picketremediations], verbs: [get, list, watch, create, update, patch, delete]}
