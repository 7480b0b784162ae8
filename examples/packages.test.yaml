cases:
  - name: each step gets what the one before it made
    expect:
      order: [survey, plot, sail]
      steps:
        plot: {inputs: {chart: survey.chart}}
        sail: {inputs: {route: plot.route}}
