workflow: etl.yaml
uses: [absent]
cases:
  - name: a
    stub: {}
    at: tomorrow
    actions: {halt: 1s}
    expect:
      phase: Suceeded
      order: [list]
      message: ""
      steps: {list: {input: {a: b}}, warm: {}, shard: {command: echo}}
  - name: b
  - name: b
  - {}
