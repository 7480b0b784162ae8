stubs:
  oars: {result: 50}
  rowers: {result: 150}
  strokes: {result: 1000}
cases:
  - name: results pass down both sides of the diamond
    expect:
      order: [oars, [rowers, strokes], report]
      steps:
        rowers: {inputs: {a: 50, b: 3}}
        report: {inputs: {text: 150 rowers in three watches pull 1000 strokes a minute}}

  - name: a failure on one side leaves out the report
    stubs:
      strokes: {exitCode: 2}
    expect:
      phase: Failed
      ran: [oars, rowers, strokes]
      steps:
        report: Omitted
