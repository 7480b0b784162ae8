cases:
  - name: a night's run extracts the day of its slot
    at: 2030-03-01T02:00:00Z
    stubs:
      extract: {outputs: {ports: []}}
    approvals:
      review: approve
    expect:
      steps:
        extract: {inputs: {day: 2030-03-01}}
