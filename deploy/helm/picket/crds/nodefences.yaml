# Generated from coordinator/src/kubernetes/resources.rs. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodefences.picket.dev
spec:
  group: picket.dev
  names:
    categories:
    - picket
    kind: NodeFence
    plural: nodefences
    singular: nodefence
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.epoch
      name: Epoch
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.proof
      name: Proof
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .status.fencedAt
      name: Fenced
      type: date
    - jsonPath: .status.evidence
      name: Evidence
      priority: 1
      type: string
    - jsonPath: .status.detail
      name: Detail
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "One fence of one boot of a node. It is a copy of Picket's own record: changes to it are undone."
        properties:
          spec:
            description: The boot that was fenced.
            properties:
              bootId:
                type: string
              epoch:
                description: It only grows, so it is also a fencing token.
                format: int64
                type: integer
              node:
                type: string
            required:
            - bootId
            - epoch
            - node
            type: object
          status:
            nullable: true
            properties:
              closed:
                description: Nothing of this fence is left on the Node.
                nullable: true
                type: boolean
              condemnedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              detail:
                description: What was unhealthy, or who asked.
                nullable: true
                type: string
              evidence:
                description: "Why no later boot can have started its pods: power, gate, operator or bootId."
                nullable: true
                type: string
              fencedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              phase:
                description: >-
                  Condemned, Fenced, Releasing, Released or Halted; or Superseded, if the next
                  boot came before the release.
                nullable: true
                type: string
              pods:
                description: How many pods the release removes.
                format: int64
                nullable: true
                type: integer
              proof:
                description: "Why it can no longer write: power, lease, reboot or manual."
                nullable: true
                type: string
              reason:
                description: "Why it was condemned: silent, off, unhealthy or requested."
                nullable: true
                type: string
              releasedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: NodeFence
        type: object
    served: true
    storage: true
