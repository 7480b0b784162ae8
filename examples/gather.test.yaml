cases:
  - name: the logbook gets the log of each visit
    expect:
      order: [visit, logbook]
      steps:
        logbook: {inputs: {logs: [visit(0).log, visit(1).log, visit(2).log]}}
