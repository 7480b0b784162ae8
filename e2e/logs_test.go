package e2e

import (
	"strings"
	"testing"
)

// A followed log is read again at its container's end, and the kubelet's times tell what is new.
func TestFollowedLogHasEachLineOnce(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:
  - name: main
    container:
      image: busybox
      command: [sh, -c, 'echo oar; echo oar; head -c 40000 /dev/zero | tr "\0" x; echo; sleep 4; echo reef >&2; sleep 1; printf land']`)
	equal(h, "the log", h.tiphys("logs", name, "-f", "--prefix=false"), "oar\noar\n"+strings.Repeat("x", 40000)+"\nreef\nland\n")
}
