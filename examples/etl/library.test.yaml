cases:
  - name: extract gives up after four attempts in 70 minutes
    entrypoint: extract
    parameters: {day: 2030-03-01}
    stubs:
      extract: {exitCode: 1}
    expect:
      phase: Failed
      duration: 70m
      steps:
        extract: {runs: 4, env: {DAY: 2030-03-01}}

  - name: total takes its port from a variable
    entrypoint: total
    parameters: {port: "Lemnos; the isle"}
    artifacts: {rows: "Lemnos,wine,25"}
    expect:
      steps:
        total: {env: {PORT: "Lemnos; the isle"}}
