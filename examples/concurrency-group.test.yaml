# A case has no other workflow beside it, so its group is always free. A stop stands for the newer one that replaces it.
stubs:
  deploy: {takes: 3s}
cases:
  - name: a deployment that is stopped still reports
    actions: {stop: 1s}
    expect:
      phase: Failed
      steps:
        report: {command: [echo, the deployment Failed]}
