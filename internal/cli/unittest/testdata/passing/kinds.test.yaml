entrypoint: all
stubs:
  get: {result: "pong\n"}
  make: {outputs: {uid: 007}}
  files: {result: [k/a]}
  chat: {outputs: {thread: t1}}
  set: {outputs: {sum: 3}}
cases:
  - name: every kind of template hands on its outputs
    expect:
      order: [db, [get, make, files, chat, set], last]
      steps:
        get: {url: "http://192.0.2.1/v1", body: {run: kinds-test, a: 1}}
        make: {manifest: "name: 'kinds-test'"}
        set.main: {command: [c, 10]}
        db: Succeeded
        last: {image: "node:22", command: [node], script: '$$ pong 007 ["k/a"] t1 3'}
  - name: a short script is read back too
    entrypoint: short-script
    expect: {steps: {short-script: {command: [bash, -e], script: echo $$ $HOME}}}
  - name: the containers of a set run in their order
    stubs: {set.a: {takes: 1m}, set.b: {takes: 2m}}
    expect: {order: [[set.a, set.b], set.main], duration: 2m}
  - name: a container that fails stops its set
    stubs: {set.a: {exitCode: 3, takes: 1s}, set.b: {takes: 1h}}
    expect:
      phase: Failed
      duration: 1s
      ran: [db, get, make, files, chat, set.a, set.b]
      steps: {set: {message: exit code 3}, set.b: Failed, set.main: {phase: Error, runs: 0}}
  - name: a daemon may die
    stubs: {db: {exitCode: 1, takes: 1m}, get: {result: x, takes: 2m}}
    expect: {phase: Failed, steps: {db: Failed}}
  - name: steps in the agent may fail
    stubs: {get: {exitCode: 1, message: status 503}, chat: {error: no such channel}}
    expect:
      phase: Failed
      steps: {get: {phase: Failed, message: status 503}, chat: {phase: Error, message: no such channel}, last: {runs: 0}}
  - name: a request may need a pod of its own
    entrypoint: own-pod
    expect: {outputs: {body: pong}, steps: {get: {url: "http://h/v1"}}}
