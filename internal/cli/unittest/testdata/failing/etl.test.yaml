cases:
  - name: every expectation is wrong
    stubs: {list: {outputs: {shards: [a, b]}}, shard(b): {exitCode: 1, takes: 90s}}
    expect:
      message: timeout
      duration: 1m
      outputs: {total: 1}
      ran: [list, shard(0), alert]
      order: [shard, list]
      steps:
        shard: {inputs: {text: a, txet: a}}
        shard(0): {command: [echo, b], runs: 2, result: x, image: j}
        list: [Succeeded, Succeeded]
        alert: {inputs: {text: a}}
        warm: Failed
        shard(7): Succeeded
  - name: an order that holds only by chance
    stubs: {list: {outputs: {shards: [a]}, takes: 5m}}
    expect: {order: [warm, shard]}
  - name: "text stays text \e[2J <&> \0"
    entrypoint: say
    parameters: {text: "\e]0;title\a\n]]>"}
    expect: {steps: {say: {inputs: {text: other}}}}
  - name: misspelt names
    entrypoint: mian
    parameters: {dya: friday}
    stubs: {lsit: {}, shard.list: {}, work(1): {}}
    expect: {steps: {wram: {runs: 0}}}
  - name: stubs that are never used
    stubs: {list: {outputs: {shards: []}}, alert: {}, shard(0): {}}
    approvals: {warm: approve}
  - name: an output that is read and has no stub
  - name: an output that is not declared
    stubs: {list: {outputs: {shard: [a]}}}
  - name: an input with no value
    entrypoint: say
  - name: an approval that nobody gives
    entrypoint: gate
  - name: an approval with no value
    entrypoint: gate
    approvals: {review: approve}
  - name: retries with no end
    entrypoint: stubborn
    stubs: {stubborn: {exitCode: 1}}
  - name: a recursion with no end
    entrypoint: deep
    expect: {phase: Error}
  - name: too many nodes
    entrypoint: huge
  - name: a deadlock
    entrypoint: locked
  - name: a semaphore with no size
    entrypoint: limited
  - name: a ConfigMap that is missing
    entrypoint: sized
  - name: an action that comes too late
    entrypoint: work
    actions: {stop: 1s}
  - name: outputs of a step that calls others
    entrypoint: outer
    stubs: {outer: {outputs: {all: b}}}
  - name: a daemon that nothing waits for
    entrypoint: served
    expect: {order: [db, two]}
  - name: an item that a written list lacks, and an input of another template
    entrypoint: ports
    parameters: {text: unused}
    expect: {steps: {port(Lemnoss): {runs: 0}, port(Lemnos): {runs: 1}, port(=7): {runs: 1}, port(3): {runs: 0}}}
---
stubs: {alert: {}, list: {outputs: {shards: []}}}
cases:
  - name: a shared stub that no case uses
