- name: ok
  container: {image: busybox, command: [exit, "0"]}
- name: fail
  container: {image: busybox, command: [exit, "1"]}
- name: exit
  inputs: {parameters: [{name: v}]}
  container: {image: busybox, command: [exit, "{{inputs.parameters.v}}"]}
- name: echo
  inputs: {parameters: [{name: v}]}
  container: {image: busybox, command: [echo, "{{inputs.parameters.v}}"]}
  outputs: {parameters: [{name: v, valueFrom: {path: /tmp/v}}]}
- name: pause
  suspend: {}
