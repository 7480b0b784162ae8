version: "2"
run:
  timeout: 25m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nilerr
    - unconvert
    - unparam
  settings:
    # Imports point one way; docs/architecture.md shows it.
    depguard:
      rules:
        # internal/base knows nothing of Tiphys.
        base:
          list-mode: lax
          files: ["**/internal/base/**", "!$test"]
          deny:
            - pkg: github.com/tiphys-io/tiphys
        # Deciding does no I/O, and knows of programs only what they agree on.
        workflow:
          list-mode: lax
          files: ["${config-path}/workflow/**", "!$test"]
          allow:
            - github.com/tiphys-io/tiphys/workflow
            - github.com/tiphys-io/tiphys/internal/base
            - github.com/tiphys-io/tiphys/internal/protocol
            - github.com/tiphys-io/tiphys/internal/kube/mergepatch
          deny:
            - pkg: github.com/tiphys-io/tiphys
            - pkg: k8s.io/client-go/kubernetes
            - pkg: k8s.io/client-go/rest
            - pkg: k8s.io/client-go/dynamic
            - pkg: github.com/sirupsen/logrus
        # What several programs share imports none of them.
        shared:
          list-mode: lax
          files: ["**/internal/protocol/**", "**/internal/kube/**", "**/internal/config/**", "!$test"]
          allow:
            - github.com/tiphys-io/tiphys/workflow
            - github.com/tiphys-io/tiphys/internal/base
            - github.com/tiphys-io/tiphys/internal/protocol
            - github.com/tiphys-io/tiphys/internal/kube
          deny:
            - pkg: github.com/tiphys-io/tiphys
        # The store stands alone.
        store:
          list-mode: lax
          files: ["**/internal/store/**", "!$test"]
          allow:
            - github.com/tiphys-io/tiphys/internal/base
            - github.com/tiphys-io/tiphys/internal/protocol
            - github.com/tiphys-io/tiphys/internal/store
          deny:
            - pkg: github.com/tiphys-io/tiphys
        # What runs in a step's pod links no controller, engine or CLI.
        runtime:
          list-mode: lax
          files: ["**/internal/runtime/**", "!$test"]
          allow:
            - github.com/tiphys-io/tiphys/workflow$
            - github.com/tiphys-io/tiphys/workflow/transform
            - github.com/tiphys-io/tiphys/internal/base
            - github.com/tiphys-io/tiphys/internal/protocol
            - github.com/tiphys-io/tiphys/internal/kube
            - github.com/tiphys-io/tiphys/internal/runtime
            - github.com/tiphys-io/tiphys/internal/store
          deny:
            - pkg: github.com/tiphys-io/tiphys
        # The controller links nothing that runs in a pod or on a laptop.
        controller:
          list-mode: lax
          files: ["${config-path}/controller/**", "${config-path}/queue/**", "${config-path}/indexes/**", "**/cmd/tiphys-controller/**", "!$test"]
          deny:
            - pkg: github.com/tiphys-io/tiphys/internal/runtime
            - pkg: github.com/tiphys-io/tiphys/internal/cli
            - pkg: github.com/tiphys-io/tiphys/internal/localcluster
        # The local cluster is for the CLI to start.
        localcluster:
          list-mode: lax
          files: ["**/internal/localcluster/**", "!$test"]
          deny:
            - pkg: github.com/tiphys-io/tiphys/internal/cli
        # Only tests and the harness import what is for tests.
        product:
          list-mode: lax
          files: ["$all", "!**/internal/testing/**", "!**/benchmarks/**", "!$test"]
          deny:
            - pkg: github.com/tiphys-io/tiphys/internal/testing
    misspell:
      # The tests of near-miss suggestions need these.
      ignore-rules: [tempalte, nmae, suceeded, nigthly]
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
