cases: [{name: a library that is elsewhere}]
