cases: [{name: a}]
