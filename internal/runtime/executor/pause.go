package executor

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// preparePauses creates the directory for the marker files that resume a paused container. Any user may write there.
func (r *runner) preparePauses() error {
	if !r.pausesAt(execapi.PauseBefore) && !r.pausesAt(execapi.PauseAfter) {
		return nil
	}
	if err := os.MkdirAll(r.Pause, 0o777); err != nil {
		return fmt.Errorf("prepare to pause: %w", err)
	}
	return nil
}

func (r *runner) pausesAt(variable string) bool {
	return r.Pause != "" && os.Getenv(variable) == "true"
}

// pause waits for a marker file, if the variable asks for that. It returns false if it is told to stop first.
func (r *runner) pause(variable, marker string) bool {
	if !r.pausesAt(variable) {
		return true
	}
	path := filepath.Join(r.Pause, marker)
	warnf("paused until %s exists", path)
	return r.waitUnlessStopped(func() bool {
		_, err := os.Lstat(path)
		return err == nil
	})
}
