package etcdstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// An etcd that is interrupted during its very first start never elects itself again. This
// file marks a directory in that state, which holds no data yet and can be started over.
const incompleteMarker = "incomplete"

func beginCreation(dir string) error {
	member, marker := filepath.Join(dir, "member"), filepath.Join(dir, incompleteMarker)
	if _, err := os.Stat(marker); err == nil {
		return os.RemoveAll(member)
	}
	if _, err := os.Stat(member); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(marker, nil, 0o600)
}

func endCreation(dir string) error {
	err := os.Remove(filepath.Join(dir, incompleteMarker))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// The marker must not come back after a crash, once there is data to lose.
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
