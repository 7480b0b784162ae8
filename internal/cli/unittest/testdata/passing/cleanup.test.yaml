stubs: {serve: {takes: 24h}}
cases:
  - name: a cleanup runs inside its target, until it succeeds
    actions: {delete: 1h}
    stubs: {drain: [{exitCode: 1}, {}]}
    expect: {phase: Failed, steps: {onDelete: [Failed, {phase: Succeeded, command: [drain, cleanup]}]}}
