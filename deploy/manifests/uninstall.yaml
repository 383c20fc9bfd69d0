# Made from the Helm chart by deploy/helm/render.sh. docs/install-helm.md says how to use it.
---
# Disarms every node, removes the agents, and removes the coordinators, in that order.
apiVersion: v1
kind: ServiceAccount
metadata: {name: picket-uninstall, namespace: kube-system, annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: picket-uninstall, namespace: kube-system, annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [picket-agent, picket-installer], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [picket-ca], verbs: [get, delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [picket-cluster], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: picket-uninstall, namespace: kube-system, annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-uninstall}
subjects: [{kind: ServiceAccount, name: picket-uninstall, namespace: kube-system}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: picket-uninstall, namespace: kube-system, annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded", helm.sh/hook-weight: "1"}}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app.kubernetes.io/name: picket-uninstall, app.kubernetes.io/part-of: picket}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      imagePullSecrets: []
      serviceAccountName: picket-uninstall
      restartPolicy: Never
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, preference: {matchExpressions: [{key: "node-role.kubernetes.io/control-plane", operator: Exists}]}}
            - {weight: 100, preference: {matchExpressions: [{key: "node-restriction.kubernetes.io/picket", operator: Exists}]}}
      tolerations:
        - {key: "node-role.kubernetes.io/master", operator: Exists}
        - {key: "node-role.kubernetes.io/etcd", operator: Exists}
        - {key: "CriticalAddonsOnly", operator: Exists}
        - {key: "node-role.kubernetes.io/control-plane", operator: Exists}
        - {key: "node-restriction.kubernetes.io/picket", operator: Exists}
      containers:
        - name: uninstall
          image: "localhost/picket:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [picket, chart, uninstall]
          env:
            - {name: PICKET_HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: PICKET_API_PORT, value: "6443"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {medium: Memory}}]
