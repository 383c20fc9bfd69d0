# Generated from coordinator/src/kubernetes/resources.rs. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/v1beta1: v1alpha1
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: picketremediations.picket.dev
spec:
  group: picket.dev
  names:
    categories:
    - picket
    kind: PicketRemediation
    plural: picketremediations
    singular: picketremediation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.epoch
      name: Epoch
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Succeeded")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A request to fence a node, once. It passes the same guards as any other.
        properties:
          spec:
            description: "Empty: Picket's own spec says how each node is fenced."
            type: object
          status:
            nullable: true
            properties:
              cluster:
                description: >-
                  The id of the Picket cluster that took the request. The epoch means something
                  only beside it.
                nullable: true
                type: string
              conditions:
                default: []
                description: Processing, Succeeded and PermanentNodeDeletionExpected.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              epoch:
                description: The one boot that this request may fence.
                format: int64
                nullable: true
                type: integer
              node:
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: PicketRemediation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
