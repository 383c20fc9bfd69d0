# Made from the Helm chart by deploy/helm/render.sh. docs/install-helm.md says how to use it.
---
# It has no rights. Its token only shows the coordinators which node a pod runs on.
apiVersion: v1
kind: ServiceAccount
metadata: {name: picket-agent, namespace: kube-system}
automountServiceAccountToken: false
---
# The installer's pods, which run only on the coordinators' hosts.
apiVersion: v1
kind: ServiceAccount
metadata: {name: picket-installer, namespace: kube-system}
---
# A coordinator cannot have a projected token, and one that expired during an outage would hold up the releases after it.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: picket-token
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: picket}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: picket-coordinator, namespace: kube-system}
data:
  pod.yaml: |
    apiVersion: v1
    kind: Pod
    metadata:
      name: picket-coordinator
      namespace: kube-system
      labels: {app.kubernetes.io/name: picket-coordinator, app.kubernetes.io/part-of: picket}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      # A kubelet cannot look up the class's number.
      priority: 2000001000
      containers:
        - name: coordinator
          image: "localhost/picket:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - picket
            - coordinator
            - --bundle=/picket/bundle
            - --data-dir=/picket/data
            - --secrets-dir=/picket/secrets
            - --kubeconfig=/picket/kubeconfig
            - --api-server-file=/picket/api-servers
            - --join-account=kube-system/picket-agent
            - "--metrics-listen=0.0.0.0:7422"
            - --log-format=text
          ports: [{name: metrics, containerPort: 7422}]
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 7422, path: /readyz}
          resources: {"requests":{"cpu":"50m","memory":"64Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: home, mountPath: /picket}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, hostPath: {path: "/var/lib/picket-coordinator", type: Directory}}
        - {name: tmp, emptyDir: {medium: Memory}}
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
# Bind it to people, for `kubectl picket`. Whoever has it can switch off any node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: picket-admin}
rules:
  - {apiGroups: [picket.dev], resources: [coordinators], verbs: [command]}
  - {apiGroups: [picket.dev], resources: [picketspecs, nodefences], verbs: [get, list, watch]}
  - {apiGroups: [picket.dev], resources: [picketspecs], verbs: [create, update, patch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [picket-cluster], verbs: [get]}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["picket:gateway"], verbs: [get]}
---
# Bind it to people, for `kubectl picket`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: picket-viewer}
rules:
  - {apiGroups: [picket.dev], resources: [coordinators], verbs: [view]}
  - {apiGroups: [picket.dev], resources: [picketspecs, nodefences], verbs: [get, list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [picket-cluster], verbs: [get]}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["picket:gateway"], verbs: [get]}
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
---
# The way in for `kubectl picket`, which must work with no quorum too.
apiVersion: v1
kind: Service
metadata:
  name: picket
  namespace: kube-system
  labels: {app.kubernetes.io/name: picket, app.kubernetes.io/part-of: picket}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: picket-installer}
  ports:
    - {name: gateway, port: 7424}
    - {name: metrics, port: 7422}
---
# Puts the agent and the boot gate on each host. Only where the host can keep no services is the agent in the pod.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: picket-agent
  namespace: kube-system
  labels: {app.kubernetes.io/name: picket-agent, app.kubernetes.io/part-of: picket}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: picket-agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: picket-agent, app.kubernetes.io/part-of: picket}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      imagePullSecrets: []
      # To reach the host's systemd.
      hostPID: true
      serviceAccountName: picket-agent
      nodeSelector: {"kubernetes.io/os":"linux"}
      terminationGracePeriodSeconds: 86400
      initContainers:
        - name: join
          image: "localhost/picket:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - picket-agent
            - join
            - --bundle=/var/lib/picket-agent/bundle
            - --token-file=/join/token
            - --cluster-dir=/join
            - --node=$(NODE)
            - --replace
            - --timeout=5m
            - --log-format=text
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: state, mountPath: /var/lib/picket-agent}
            - {name: join, mountPath: /join, readOnly: true}
        - name: install
          image: "localhost/picket:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - picket
            - chart
            - install-agent
            - --host-services=auto
            - --
            - "--metrics-listen=0.0.0.0:7423"
            - --log-format=text
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
      containers:
        - name: agent
          image: "localhost/picket:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - picket
            - chart
            - run-agent
            - --
            - "--metrics-listen=0.0.0.0:7423"
            - --log-format=text
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          ports: [{name: metrics, containerPort: 7423}]
          # The agent's own, so that an upgrade waits for each before it stops the next.
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 7423, path: /readyz}
            periodSeconds: 5
          resources: {"requests":{"cpu":"20m","memory":"32Mi"}}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: state, mountPath: /var/lib/picket-agent}
            - {name: run, mountPath: /run/picket}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
      volumes:
        - {name: state, hostPath: {path: /var/lib/picket-agent, type: DirectoryOrCreate}}
        # The host's tmpfs outlives the pod, and not the boot.
        - {name: run, hostPath: {path: /run/picket, type: DirectoryOrCreate}}
        - {name: machine-id, hostPath: {path: /etc/machine-id, type: File}}
        - name: join
          projected:
            defaultMode: 256
            sources:
              - serviceAccountToken: {path: token, audience: picket.dev/join, expirationSeconds: 3600}
              - configMap: {name: picket-cluster}
---
# Puts a coordinator on each of its hosts, and copies Secrets and the spec to it. A running coordinator does not need it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: picket-installer
  namespace: kube-system
  labels: {app.kubernetes.io/name: picket-installer, app.kubernetes.io/part-of: picket}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: picket-installer}
  # The probe may at first be answered by a static pod that is being replaced.
  minReadySeconds: 20
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: picket-installer, app.kubernetes.io/part-of: picket}
      annotations:
        picket.dev/coordinator: "3e22243cf67497c1"
    spec:
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      imagePullSecrets: []
      nodeSelector: {}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: "node-role.kubernetes.io/control-plane", operator: Exists}]
              - matchExpressions: [{key: "node-restriction.kubernetes.io/picket", operator: Exists}]
      # To reach the host's systemd.
      hostPID: true
      serviceAccountName: picket-installer
      initContainers:
        - name: install
          image: "localhost/picket:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - picket
            - chart
            - install-coordinator
            - "--cluster=picket"
            - "--hosts=node-role.kubernetes.io/control-plane"
            - "--hosts=node-restriction.kubernetes.io/picket"
            - --host-services=auto
            - --home=/var/lib/picket-coordinator
            - --pod=/config/pod.yaml
            - --manifests=/manifests
            - "--host-manifests=/etc/kubernetes/manifests"
            - --metrics-port=7422
            - "--image=localhost/picket:0.2.0"
            - --
            - --join-account=kube-system/picket-agent
            - "--metrics-listen=0.0.0.0:7422"
            - --log-format=text
          env:
            - {name: PICKET_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: PICKET_HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: PICKET_API_PORT, value: "6443"}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: home, mountPath: /var/lib/picket-coordinator}
            - {name: manifests, mountPath: /manifests}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: installer
          image: "localhost/picket:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [picket, chart, keep, --home=/var/lib/picket-coordinator, --gateway-port=7424]
          env:
            - {name: PICKET_HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: PICKET_API_PORT, value: "6443"}
          # The coordinator's own, so that an upgrade waits for each before it stops the next.
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 7422, path: /readyz}
            periodSeconds: 2
            failureThreshold: 1
          resources:
            requests: {cpu: 5m, memory: 32Mi}
          # It writes files that belong to the coordinator's user.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE]}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: home, mountPath: /var/lib/picket-coordinator}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: picket-coordinator}}
        - {name: home, hostPath: {path: /var/lib/picket-coordinator, type: DirectoryOrCreate}}
        - {name: manifests, hostPath: {path: "/etc/kubernetes/manifests", type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {medium: Memory}}
---
apiVersion: picket.dev/v1alpha1
kind: PicketSpec
metadata: {name: picket}
spec:
  cluster: picket
---
# Stops Kubernetes' forced detach, which takes a volume from a Node that is not Ready, six minutes after its pod is gone,
# with no proof that the machine has stopped. docs/kubernetes.md explains it.
#
# The controller manager takes a volume out of the Node's `volumesAttached` before it detaches it, and does not detach it
# if that write fails. Refusing to delete the VolumeAttachment would not do: after a failed detach the controller counts
# the volume as perhaps detached, and attaches it to the next node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: picket-forced-detach}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    # The controller's user name differs between distributions.
    - name: not-a-kubelet
      expression: "!request.userInfo.username.startsWith('system:node:')"
    # Like the controller, this reads only the taint's key.
    - name: in-service
      expression: "!oldObject.?spec.?taints.orValue([]).exists(t, t.key == 'node.kubernetes.io/out-of-service')"
  variables:
    - {name: before, expression: "oldObject.?status.?volumesAttached.orValue([]).map(v, v.name)"}
    - {name: after, expression: "object.?status.?volumesAttached.orValue([]).map(v, v.name)"}
    - {name: dropped, expression: "variables.before.filter(v, !(v in variables.after))"}
    - {name: taken, expression: "variables.dropped.filter(v, v in oldObject.?status.?volumesInUse.orValue([]))"}
    - name: ready
      expression: "oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')"
    - name: movesOthers
      expression: "size(variables.dropped) > size(variables.taken) || variables.after.exists(v, !(v in variables.before))"
  validations:
    # Being Ready is not enough, since the controller may have decided just before the Node came back. But a Ready Node's
    # other volumes must come and go even if one that is in use was detached by hand.
    - expression: "size(variables.taken) == 0 || variables.ready && variables.movesOthers"
      reason: Forbidden
      message: the node may still write to the volume, which stays attached until it is unmounted or Picket releases the node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: picket-forced-detach}
spec: {policyName: picket-forced-detach, validationActions: [Deny]}
