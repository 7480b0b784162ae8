package artifact

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	gitssh "github.com/go-git/go-git/v5/plumbing/transport/ssh"
	"golang.org/x/crypto/ssh"
)

func TestBranchOrTagOutranksTheStartOfAHash(t *testing.T) {
	f := newForge(t)
	url := f.serve(f.backend()) + "/repo"
	short, branch, tag := f.first[:3], f.first[:6], f.first[:7]
	f.git("repo", "branch", short, "side")
	f.git("repo", "branch", branch, "side")
	f.git("repo", "tag", tag, "main")
	f.git("repo", "branch", "config", "side")
	for revision, want := range map[string]string{
		short: "side", branch: "side", branch + "~1": "second", tag: "third", "config": "side", "origin/side": "side",
		f.first[:9]: "first", f.first: "first", "v1^": "first",
	} {
		f.loads(inGit(url, fmt.Sprintf("revision: %q", revision)), files{"f": want})
	}
	f.fails(f.loadError(inGit(url, fmt.Sprintf("revision: %q", f.first[:2]))), "not among what was fetched")
}

func TestAmbiguousStartOfAHashIsRefused(t *testing.T) {
	f := newForge(t)
	// Two of so many commits share four digits.
	var history strings.Builder
	for i := range 1200 {
		fmt.Fprintf(&history, "commit refs/heads/many\ncommitter t <t@example.com> %d +0000\ndata 0\n\n", i)
	}
	command := exec.Command("git", "-C", f.dir+"/repo", "fast-import", "--quiet")
	command.Stdin = strings.NewReader(history.String())
	f.must(command.Run())
	seen := map[string]bool{}
	for hash := range strings.FieldsSeq(f.git("repo", "rev-list", "many")) {
		if seen[hash[:4]] {
			f.fails(f.loadError(inGit(f.serve(f.backend())+"/repo", fmt.Sprintf("revision: %q", hash[:4]))), "give more digits")
			return
		}
		seen[hash[:4]] = true
	}
	t.Fatal("no two hashes start alike")
}

func TestCheckoutOfARevisionHasEveryBranch(t *testing.T) {
	f := newForge(t)
	url := f.serve(f.backend()) + "/repo"
	f.git("repo", "branch", "feature/x", "side")
	for _, revision := range []string{"main", "feature/x", "v1"} {
		dest, err := f.load(inGit(url, "revision: "+revision))
		f.must(err)
		if changed := f.git(dest, "diff", "--name-only", "main...feature/x"); changed != "f" {
			t.Errorf("at %s, the branch changes %q", revision, changed)
		}
	}
}

func TestLargeGitHostsAreKnown(t *testing.T) {
	b := newBench(t)
	for _, host := range []string{"github.com", "gitlab.com", "bitbucket.org", "ssh.dev.azure.com", "vs-ssh.visualstudio.com"} {
		d, err := b.gitDriver(&b.artifact(inGit("git@"+host+":a/b", "sshPrivateKeySecret: secret(key)")).ArtifactLocation)
		b.must(err)
		b.must(d.(*checkout).trustKnownHosts(&gitssh.PublicKeys{}, t.TempDir()))
	}
	fingerprints := map[string]string{}
	for rest := publicHosts; len(rest) > 0; {
		_, hosts, key, _, next, err := ssh.ParseKnownHosts(rest)
		b.must(err)
		fingerprints[hosts[0]+" "+key.Type()], rest = ssh.FingerprintSHA256(key), next
	}
	if got := fingerprints["github.com ssh-ed25519"]; got != "SHA256:+DiY3wvvV6TuJJhbpZisF/zLDA0zPMSvHdkr4UvCOqU" {
		t.Errorf("GitHub's key has the fingerprint %s", got)
	}
}
