apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cronworkflows.argoproj.io
spec:
  group: argoproj.io
  scope: Namespaced
  names:
    kind: CronWorkflow
    listKind: CronWorkflowList
    plural: cronworkflows
    singular: cronworkflow
    shortNames: [cwf, cronwf]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Schedules
          type: string
          jsonPath: .spec.schedules
        # A column has one path, and there are two ways to suspend.
        - name: Suspended
          description: The reason that tiphys suspend was given, or true.
          type: string
          jsonPath: .metadata.annotations.tiphys\.io/suspended
        - name: Spec.Suspend
          type: boolean
          jsonPath: .spec.suspend
        - name: Last Run
          type: date
          jsonPath: .status.lastScheduledTime
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          description: A workflow that runs on a schedule.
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
