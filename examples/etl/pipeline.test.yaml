stubs:
  extract: {outputs: {ports: [Iolcus, Lemnos]}}
  total(Iolcus): {outputs: {tons: 100}}
  total(Lemnos): {outputs: {tons: 25}}
cases:
  - name: the totals go to the table that a person chooses
    approvals:
      review: {outputs: {table: production}, after: 8h}
    expect:
      order: [extract, total, review, load]
      steps:
        total: {inputs: {rows: extract.rows}}
        load: {inputs: {totals: ["100", "25"], table: production}}

  - name: nothing is loaded until someone approves
    expect:
      phase: Running
      ran: [extract, total, review]

  - name: nothing is loaded after a rejection
    approvals:
      review: reject
    expect:
      phase: Failed
      steps:
        load: Omitted

  - name: a source that is down for half an hour only delays it
    stubs:
      extract: [{exitCode: 1}, {exitCode: 1}, {outputs: {ports: [Lemnos]}}]
    approvals:
      review: approve
    expect:
      duration: 30m
      steps:
        load: {inputs: {table: staging}}
