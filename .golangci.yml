version: "2"
run:
  timeout: 25m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - misspell
    - nilerr
    - unconvert
    - unparam
  settings:
    misspell:
      # The tests of near-miss suggestions need these.
      ignore-rules: [tempalte, nmae, suceeded, nigthly]
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
