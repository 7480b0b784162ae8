stubs:
  list: {result: [Lemnos, Colchis]}
  visit(Lemnos): {result: '"LEMNOS"'}
  visit(Colchis): {result: '"COLCHIS"', takes: 1h}
cases:
  - name: each port is visited, and the logbook waits for the last
    expect:
      order: [list, visit, logbook]
      duration: 1h
      steps:
        visit:
          - {env: {TEXT: Lemnos}}
          - {env: {TEXT: Colchis}}
        logbook: {inputs: {text: 'visited ["LEMNOS","COLCHIS"]'}}

  - name: one failed visit keeps the logbook shut
    stubs:
      visit(1): {exitCode: 1}
    expect:
      phase: Failed
      steps:
        visit: [Succeeded, Failed]
        logbook: {runs: 0}

  - name: there may be no ports
    stubs:
      list: {result: []}
    expect:
      ran: [list, logbook]
