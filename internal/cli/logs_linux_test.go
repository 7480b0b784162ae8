package cli

import "github.com/tiphys-io/tiphys/workflow"

func logsOfAFailedInit(s *site) {
	s.create("name: wf", `
  templates:
  - name: main
    initContainers: [{name: rig, image: busybox, command: [sh, -c, "echo a lost rope; exit 6"]}]
    containerSet: {containers: [{name: member, image: busybox, command: ["true"]}]}`)
	s.await("wf", workflow.Failed)
	inOrder(s.T, s.succeeds("why", "wf"), "a lost rope")
	inOrder(s.T, s.succeeds("logs", "wf", "member"), "rig | a lost rope\n")
	inOrder(s.T, s.start("logs", "wf", "-c", "member").exits(0).stderr.String(), "The container member has not started")
}
