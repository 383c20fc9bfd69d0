# It has no rights. Its token only shows the coordinators which node a pod runs on.
apiVersion: v1
kind: ServiceAccount
metadata: {name: picket-agent, namespace: kube-system}
automountServiceAccountToken: false
---
# Puts the agent and the boot gate on each host. Only where the host can keep no services is the agent in the pod.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: picket-agent
  namespace: kube-system
  labels: {{ include "picket.labels" "picket-agent" }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: picket-agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ toJson .Values.agent.maxUnavailable }}}
  template:
    metadata:
      labels: {{ include "picket.labels" "picket-agent" }}
    spec:
      {{- include "picket.pod" . | nindent 6 }}
      {{- include "picket.pullSecrets" . | nindent 6 }}
      # To reach the host's systemd.
      hostPID: true
      serviceAccountName: picket-agent
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      terminationGracePeriodSeconds: {{ int .Values.agent.terminationGracePeriodSeconds }}
      initContainers:
        - name: join
          {{- include "picket.image" . | nindent 10 }}
          command:
            - picket-agent
            - join
            - --bundle=/var/lib/picket-agent/bundle
            - --token-file=/join/token
            - --cluster-dir=/join
            - --node=$(NODE)
            - --replace
            - --timeout=5m
            - --log-format={{ .Values.logFormat }}
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          {{- include "picket.confinedOnHost" . | nindent 10 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/picket-agent}
            - {name: join, mountPath: /join, readOnly: true}
        - name: install
          {{- include "picket.image" . | nindent 10 }}
          command:
            - picket
            - chart
            - install-agent
            - --host-services={{ include "picket.agentServices" . }}
            {{- if .Values.fastKubelet }}
            - --fast-kubelet
            {{- end }}
            - --
            {{- include "picket.agentFlags" . | nindent 12 }}
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
      containers:
        - name: agent
          {{- include "picket.image" . | nindent 10 }}
          command:
            - picket
            - chart
            - run-agent
            - --
            {{- include "picket.agentFlags" . | nindent 12 }}
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          ports: [{name: metrics, containerPort: {{ .Values.metrics.agentPort }}}]
          # The agent's own, so that an upgrade waits for each before it stops the next.
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ .Values.metrics.agentPort }}, path: /readyz}
            periodSeconds: 5
          resources: {{ toJson .Values.agent.resources }}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: state, mountPath: /var/lib/picket-agent}
            - {name: run, mountPath: /run/picket}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            {{- range .Values.agent.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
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
        {{- range .Values.agent.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
