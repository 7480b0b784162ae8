package engine

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// maxProgress keeps the sum over a workflow's nodes within an int.
const maxProgress = 1 << 44

// followProgress shows the figure that a running step has written to its progress file. Any other text there is ignored.
func (p *pass) followProgress(id string, pod *corev1.Pod) {
	container, command := steppod.ProgressCommand(pod)
	if container == "" {
		return
	}
	key := "progress " + pod.Name + " " + string(pod.UID)
	p.execs = append(p.execs, Exec{Key: key, NodeID: id, Pod: pod.Name, Container: container, Command: command, Poll: true})
	text := strings.TrimSpace(p.in.Facts.Execs[key].Stdout)
	done, total := parseProgress(text)
	if formatProgress(done, total) == text && total <= maxProgress && text != p.nodes[id].Progress {
		p.edit(id).Progress = text
	}
}
