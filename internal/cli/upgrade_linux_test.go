package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// The directory is what `tiphys up` of the release f392d62 left when testdata/f392d62/record.sh stopped it. It holds
// a package, a suspended workflow whose first step saved an artifact, and a workflow whose step was running.
func TestDirectoryOfTheLastReleaseCarriesOn(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "tar", "-C", dir, "-xzf", "testdata/f392d62/up.tar.gz").CombinedOutput(); err != nil {
		t.Fatalf("tar: %v\n%s", err, output)
	}
	up := command(t, "", "up", "--allow-unconfined", "--dir", dir, "--history-ttl", "1s").start().awaitOutput("\n")
	tiphys := func(args ...string) string {
		t.Helper()
		return command(t, "", append(args, "--kubeconfig", filepath.Join(dir, "kubeconfig"))...).start().exits(0).stdout.String()
	}

	chart := filepath.Join(t.TempDir(), "chart")
	tiphys("package", "download", "chart@1", chart)
	if content, err := os.ReadFile(chart); err != nil || string(content) != "Colchis" {
		t.Errorf("the package holds %q (%v)", content, err)
	}
	tiphys("approve", "voyage", "wait")
	tiphys("wait", "voyage", "interrupted")
	log := tiphys("logs", "voyage")
	inOrder(t, log, "plotting\n")
	inOrder(t, log, "Argo by Lemnos to Colchis\n")

	// What that release stored stays when the record of its workflow expires.
	tiphys("delete", "voyage")
	eventually(t, "the record has expired", func() bool { return tiphys("list", "--archived", "--prefix", "voyage") == "" })
	if keys := storedKeys(t, filepath.Join(dir, "kubeconfig")); len(keys) != 1 {
		t.Errorf("the store has %q, want the route", keys)
	}
	up.signal(syscall.SIGINT).exits(0)
}
