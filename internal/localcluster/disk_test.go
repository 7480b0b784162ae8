package localcluster

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
)

func TestAStartOnAFullDiskClearsWhatItMayAndNamesTheRest(t *testing.T) {
	dir := t.TempDir()
	log, volume := filepath.Join(dir, "node/pods/uid/logs/main"), filepath.Join(dir, "node/pods/uid/run/volumes/v/data")
	for _, file := range []string{log, volume} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, make([]byte, 2<<20), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	check := func(when string, need uint64, wantError string, wantVolume bool) {
		t.Helper()
		err := makeRoom(dir, need)
		if (err == nil) != (wantError == "") || err != nil && !strings.Contains(err.Error(), wantError) {
			t.Errorf("%s: error = %v, want %q", when, err, wantError)
		}
		if _, err := os.Stat(volume); (err == nil) != wantVolume {
			t.Errorf("%s: the volume is kept: %t, want %t", when, err == nil, wantVolume)
		}
	}
	check("with room", 1, "", true)

	lock, err := controlplane.Lock(dir)
	if err != nil {
		t.Fatal(err)
	}
	check("while a cluster runs", math.MaxUint64, "in use by another cluster", true)
	if err := lock.Close(); err != nil {
		t.Fatal(err)
	}
	check("with no room", math.MaxUint64, "logs take 2 MiB, and the cluster does not need them: rm "+dir+"/node/pods/*/logs/*", false)
}
