cases:
  - name: nothing runs while it is suspended
    expect:
      phase: Running
      ran: []

  - name: it launches once it is resumed
    actions: {resume: 6h}
    expect:
      ran: [launch]
      duration: 6h
