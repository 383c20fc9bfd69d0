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
