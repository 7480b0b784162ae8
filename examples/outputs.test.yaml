cases:
  - name: a calm day
    stubs:
      forecast: {outputs: {wind: calm}}
    expect:
      ran: [forecast, row]

  - name: a fair wind
    parameters: {knots: 20}
    stubs:
      forecast: {outputs: {wind: fair}}
    expect:
      steps:
        forecast: {env: {KNOTS: 20}}
        sail: {inputs: {text: hoist the sail}}
        row: Skipped
