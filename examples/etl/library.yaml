# Steps that any pipeline may call by templateRef. To try one alone:
#   tiphys run examples/etl/library.yaml --entrypoint total -p port=Lemnos --artifact rows=examples/etl/cargo.csv
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: etl-library
spec:
  templates:
    # Stands for a slow query against a source that is sometimes down.
    - name: extract
      inputs:
        parameters: [{name: day}]
      retryStrategy:
        limit: 3
        backoff: {duration: 10m, factor: 2}
      script:
        image: busybox
        command: [sh, -e]
        env: [{name: DAY, value: "{{inputs.parameters.day}}"}]
        source: |
          printf '%s\n' Iolcus,oil,40 Lemnos,wine,25 Iolcus,grain,60 Colchis,wool,1 > /tmp/rows.csv
          echo '["Iolcus", "Lemnos", "Colchis"]' > /tmp/ports.json
          echo "extracted the cargo of $DAY"
      outputs:
        parameters: [{name: ports, valueFrom: {path: /tmp/ports.json}}]
        artifacts: [{name: rows, path: /tmp/rows.csv}]

    - name: total
      inputs:
        parameters: [{name: port}]
        artifacts: [{name: rows, path: /tmp/rows.csv}]
      script:
        image: busybox
        command: [sh, -e]
        env: [{name: PORT, value: "{{inputs.parameters.port}}"}]
        source: |
          awk -F, '$1 == ENVIRON["PORT"] { tons += $3 } END { print tons + 0 }' /tmp/rows.csv > /tmp/tons
          echo "$PORT shipped $(cat /tmp/tons) tons"
      outputs:
        parameters: [{name: tons, valueFrom: {path: /tmp/tons}}]

    - name: load
      inputs:
        parameters: [{name: totals}, {name: table}]
      container:
        image: busybox
        command: [echo, "loaded {{inputs.parameters.totals}} into {{inputs.parameters.table}}"]
