# The tests of hello.yaml: tiphys test examples/hello.yaml
cases:
  - name: it greets whoever is named
    parameters: {who: Argonauts}
    expect:
      steps:
        greet: {command: [echo, "Hello, Argonauts!"]}
