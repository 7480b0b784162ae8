package node

import (
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/types"
)

func (n *Node) podsDir() string   { return filepath.Join(n.opts.Dir, "pods") }
func (n *Node) claimsDir() string { return ClaimsDir(n.opts.Dir) }

func (n *Node) podDir(uid types.UID) podDir   { return podDir(filepath.Join(n.podsDir(), string(uid))) }
func (n *Node) claimDir(uid types.UID) string { return filepath.Join(n.claimsDir(), string(uid)) }

// podDir holds a pod's files. Its logs last as long as the pod, and the rest while the pod runs.
type podDir string

func (d podDir) logs() string                { return filepath.Join(string(d), "logs") }
func (d podDir) log(container string) string { return filepath.Join(d.logs(), container) }

func (d podDir) runtime() string           { return filepath.Join(string(d), "run") }
func (d podDir) account() string           { return filepath.Join(d.runtime(), "account") }
func (d podDir) volume(name string) string { return filepath.Join(d.runtime(), "volumes", name) }

func (d podDir) scratch(container string) string {
	return filepath.Join(d.runtime(), "scratch", container)
}

func (d podDir) terminationLog(container string) string {
	return filepath.Join(d.runtime(), "messages", container)
}

// hasStarted tells whether any of the pod's processes may have run, whatever its status says:
// a container's log is created before its process.
func (d podDir) hasStarted() bool {
	_, err := os.Stat(d.logs())
	return err == nil
}
