{{- $hook := `helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"` -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: picket-uninstall
  namespace: kube-system
  annotations: { {{- $hook -}} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-uninstall
  namespace: kube-system
  annotations: { {{- $hook -}} }
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [picket-agent], verbs: [get, delete]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [picket-installer], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-uninstall
  namespace: kube-system
  annotations: { {{- $hook -}} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-uninstall}
subjects: [{kind: ServiceAccount, name: picket-uninstall, namespace: kube-system}]
---
# Disarms every node, stops the agents, and removes the static pods, in that order.
apiVersion: batch/v1
kind: Job
metadata:
  name: picket-uninstall
  namespace: kube-system
  annotations: { {{- $hook }}, helm.sh/hook-weight: "1"}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{ include "picket.labels" "picket-uninstall" }}
    spec:
      {{- include "picket.job" . | nindent 6 }}
      serviceAccountName: picket-uninstall
      containers:
        - name: uninstall
          {{- include "picket.image" . | nindent 10 }}
          command: [picket, static-pod, uninstall, --bundle=/work/admin]
          env:
            {{- include "picket.apiServers" . | nindent 12 }}
          {{- include "picket.confined" . | nindent 10 }}
          volumeMounts:
            - {name: work, mountPath: /work, readOnly: true}
      volumes:
        {{- include "picket.jobVolumes" . | nindent 8 }}
