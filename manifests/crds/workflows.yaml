apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workflows.argoproj.io
spec:
  group: argoproj.io
  scope: Namespaced
  names:
    kind: Workflow
    listKind: WorkflowList
    plural: workflows
    singular: workflow
    shortNames: [wf]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Status
          type: string
          jsonPath: .status.phase
        - name: Progress
          type: string
          jsonPath: .status.progress
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
        # A column has one path, and there are two ways to suspend.
        - name: Suspended
          description: The reason that tiphys suspend was given, or true.
          type: string
          jsonPath: .metadata.annotations.tiphys\.io/suspended
        - name: Spec.Suspend
          type: boolean
          jsonPath: .spec.suspend
        - name: Message
          type: string
          jsonPath: .status.message
      schema:
        openAPIV3Schema:
          description: One run of a graph of steps, with its progress.
          type: object
          required: [metadata, spec]
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-map-type: atomic
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-map-type: atomic
