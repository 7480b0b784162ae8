cases:
  - name: a week of backoff
    entrypoint: patient
    stubs: {patient: [{error: node lost}, {error: node lost}, {error: node lost}, {}]}
    expect: {duration: 168h, steps: {patient: {runs: 4}}}
  - name: a failure is no error
    entrypoint: patient
    stubs: {patient: {exitCode: 7}}
    expect: {phase: Failed, steps: {patient: {runs: 1, exitCode: 7}}}
  - name: a retry reads the message
    entrypoint: picky
    stubs: {picky: [{exitCode: 1, message: busy}, {exitCode: 1, message: broken}]}
    expect: {phase: Failed, message: broken, steps: {picky: {runs: 2}}}
  - name: a pod's deadline
    entrypoint: hasty
    stubs: {hasty: {takes: 1h}}
    expect: {phase: Failed, message: deadline, duration: 1m}
  - name: a recursion goes through its stub's list
    entrypoint: coin
    stubs: {flip: [{result: tails}, {result: tails}, {result: heads}]}
    expect: {steps: {flip: {runs: 3}, again.again.again: Skipped}}
  - name: a step's stub is not its hooks'
    entrypoint: hooked
    stubs: {job: {exitCode: 1}}
    expect: {phase: Failed, order: [job, job.onExit], steps: {job.hooks.began: Succeeded, job.onExit: Succeeded}}
  - name: a semaphore from a file
    entrypoint: queue
    stubs: {each: {takes: 1m}}
    expect: {duration: 3m}
  - name: a semaphore from the case
    entrypoint: queue
    configMaps: {limits: {jobs: 1}}
    stubs: {each: {takes: 1m}}
    expect: {duration: 6m}
  - name: the cache starts empty, and is filled
    entrypoint: thrifty
    stubs: {first: {outputs: {n: 4}}}
    expect: {ran: [first], outputs: {n: 4}, steps: {second: {phase: Succeeded, runs: 0}}}
  - name: values from the cluster, and outputs with no stub
    entrypoint: configured
    configMaps: {settings: {size: 1.50}}
    packages: {model: 2.0.0}
    stubs: {configured: {outputs: {global: g}}}
    expect:
      outputs: {shared: g}
      steps: {configured: {inputs: {size: 1.50, model: model@2.0.0}, outputs: {spare: none, unread: <not stubbed>}}}
  - name: a pause ends by itself
    entrypoint: timed
    expect: {duration: 72h, order: [pause, after]}
  - name: an entrypoint goes by its template, though a step elsewhere has that name
    entrypoint: pause
    approvals: {pause: reject}
    expect: {phase: Failed, ran: [pause], steps: {pause: Failed}}
  - name: an approval ends a pause early
    entrypoint: timed
    approvals: {pause: {after: 1h}}
    expect: {duration: 1h}
  - name: suspended in between
    entrypoint: timed
    actions: {suspend: 1h, resume: 100h}
    expect: {duration: 100h}
  - name: terminated
    entrypoint: timed
    actions: {terminate: 1h}
    expect: {phase: Failed, ran: [pause]}
  - name: deleted, with nothing to clean up
    entrypoint: timed
    actions: {delete: 1h}
    expect: {phase: Failed, message: deleted, duration: 1h}
  - name: a loop that is wider than one reconcile
    entrypoint: wide
    stubs: {each: {takes: 1m}}
    expect: {duration: 2m, steps: {each: {runs: 600, phase: Succeeded}}}
  - name: an artifact's value is where it comes from
    entrypoint: harvest
    stubs: {each(b): {exitCode: 1}}
    expect:
      steps:
        each(a): {outputs: {crop: crops/a}}
        store: {inputs: {all: [each(0).crop, each(2).crop], one: each(2).crop/top, web: "https://example.org/a"}}
        harvest: {outputs: {all: each.crop}}
