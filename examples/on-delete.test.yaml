cases:
  - name: nothing is given back while the workflow exists
    expect:
      ran: [moor]

  - name: deleting it runs the cleanup
    parameters: {harbour: Lemnos}
    actions: {delete: 1h}
    expect:
      order: [moor, onDelete]
      steps:
        onDelete: {command: [sh, -c, 'echo "cast off from $0"', Lemnos]}
