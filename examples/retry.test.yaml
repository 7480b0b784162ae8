cases:
  - name: the third attempt gets through
    stubs:
      strait: [{exitCode: 1}, {exitCode: 1}, {}]
    expect:
      duration: 2s
      order: [strait, onExit]
      steps:
        strait: {runs: 3, script: "if [ 2 -eq 0 ]"}
        onExit: {command: [echo, the passage Succeeded]}

  - name: every attempt fails, and the exit handler says so
    stubs:
      strait: {exitCode: 1}
    expect:
      phase: Failed
      steps:
        strait: {runs: 4}
        onExit: {command: [echo, the passage Failed]}
