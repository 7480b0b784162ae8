package node

import (
	"io/fs"
	"os"
	"path/filepath"
)

// DiskUsage is what the directory of a node that is not running holds, in bytes, and where.
type DiskUsage struct {
	PodsDir, ClaimsDir string
	Logs, Claims       int64
}

// Reclaim removes the temporary volumes and the scratch files that a crash has left in a node's directory, as the
// next Run would, and measures the rest. No node may be running there.
func Reclaim(dir string) DiskUsage {
	n := &Node{opts: Options{Dir: dir}}
	pods, _ := os.ReadDir(n.podsDir()) // What cannot be read cannot be removed either.
	for _, pod := range pods {
		remove(podDir(filepath.Join(n.podsDir(), pod.Name())).runtime())
	}
	return DiskUsage{PodsDir: n.podsDir(), ClaimsDir: n.claimsDir(), Logs: treeSize(n.podsDir()), Claims: treeSize(n.claimsDir())}
}

// treeSize leaves out what it cannot read.
func treeSize(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size
}
