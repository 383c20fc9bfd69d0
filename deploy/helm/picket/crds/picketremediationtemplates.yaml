# Generated from coordinator/src/kubernetes/resources.rs. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/v1beta1: v1alpha1
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: picketremediationtemplates.picket.dev
spec:
  group: picket.dev
  names:
    categories:
    - picket
    kind: PicketRemediationTemplate
    plural: picketremediationtemplates
    singular: picketremediationtemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What a NodeHealthCheck or a MachineHealthCheck makes its PicketRemediations
          from.
        properties:
          spec:
            properties:
              template:
                properties:
                  spec:
                    description: "Empty: Picket's own spec says how each node is fenced."
                    type: object
                required:
                - spec
                type: object
            required:
            - template
            type: object
        required:
        - spec
        title: PicketRemediationTemplate
        type: object
    served: true
    storage: true
