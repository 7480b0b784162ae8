# Extracts a day's cargo, adds it up for each port, and loads the totals once a person has chosen the table.
#   tiphys run examples/etl/pipeline.yaml examples/etl/library.yaml --approve review
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: etl
spec:
  entrypoint: main
  arguments:
    parameters: [{name: day, value: today}]
  templates:
    - name: main
      dag:
        tasks:
          - name: extract
            templateRef: {name: etl-library, template: extract}
            arguments:
              parameters: [{name: day, value: "{{workflow.parameters.day}}"}]
          - name: total
            depends: extract
            templateRef: {name: etl-library, template: total}
            withParam: "{{tasks.extract.outputs.parameters.ports}}"
            arguments:
              parameters: [{name: port, value: "{{item}}"}]
              artifacts: [{name: rows, from: "{{tasks.extract.outputs.artifacts.rows}}"}]
          - name: review
            depends: total
            template: review
          - name: load
            depends: review
            templateRef: {name: etl-library, template: load}
            arguments:
              parameters:
                - {name: totals, value: "{{tasks.total.outputs.parameters.tons}}"}
                - {name: table, value: "{{tasks.review.outputs.parameters.table}}"}

    - name: review
      suspend: {}
      inputs:
        parameters: [{name: table, default: staging, enum: [staging, production]}]
      outputs:
        parameters: [{name: table, valueFrom: {supplied: {}}}]
