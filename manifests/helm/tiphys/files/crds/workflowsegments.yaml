apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workflowsegments.tiphys.io
  labels:
    # Workflows that outlast the controller need their segments.
    tiphys.io/keep: "true"
spec:
  group: tiphys.io
  scope: Namespaced
  names:
    kind: WorkflowSegment
    listKind: WorkflowSegmentList
    plural: workflowsegments
    singular: workflowsegment
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Bytes
          type: string
          jsonPath: .metadata.annotations.tiphys\.io/bytes
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          description: A part of the nodes of a Workflow that is too large for one object. The controller deletes it once no Workflow needs it.
          type: object
          required: [data]
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            data:
              type: string
