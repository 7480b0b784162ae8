package localcluster

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/localcluster/node"
)

// minFreeDisk is the size of a file of etcd's write-ahead log. etcd ends the process when it cannot write.
const minFreeDisk = 64 << 20

// makeRoom lets a cluster start again on a disk that a step has filled, or else says what to delete.
func makeRoom(dir string, need uint64) error {
	if _, short := lacksDisk(dir, need); !short {
		return nil
	}
	lock, err := controlplane.Lock(dir)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }() // Nothing was written to it.
	used := node.Reclaim(nodeDir(dir))
	free, short := lacksDisk(dir, need)
	if !short {
		return nil
	}
	advice := "Free some space there, and start again"
	if used.Logs>>20 > 0 {
		advice += fmt.Sprintf("\n  steps' logs take %d MiB, and the cluster does not need them: rm %s",
			used.Logs>>20, filepath.Join(used.PodsDir, "*", "logs", "*"))
	}
	if used.Claims>>20 > 0 {
		advice += fmt.Sprintf("\n  the files of PersistentVolumeClaims take %d MiB, in %s", used.Claims>>20, used.ClaimsDir)
	}
	return fmt.Errorf("the disk of %s has %d MiB free, and the cluster needs %d MiB. %s", dir, free>>20, need>>20, advice)
}

// lacksDisk reports false if it cannot tell, as for a directory that is yet to be made.
func lacksDisk(dir string, need uint64) (free uint64, short bool) {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return 0, false
	}
	blocks := disk.Bavail
	if os.Geteuid() == 0 {
		blocks = disk.Bfree
	}
	free = blocks * uint64(disk.Bsize)
	return free, free < need
}
