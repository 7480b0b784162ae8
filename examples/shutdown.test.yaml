stubs:
  row: {takes: 30s}
cases:
  - name: left alone, it reaches the shore
    expect:
      duration: 30s

  - name: a stop ends it early
    actions: {stop: 10s}
    expect:
      phase: Failed
      duration: 10s
