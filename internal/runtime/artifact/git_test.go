package artifact

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// forge is a directory of repositories that git itself serves.
type forge struct {
	*bench

	dir string
	// first is the oldest commit of "repo".
	first string
}

// newForge makes "repo", in whose file f each commit says what it is: first, second (tagged v1) and
// third on main, side on a branch, and review on a ref that is no branch.
func newForge(t *testing.T) *forge {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	f := &forge{bench: newBench(t), dir: t.TempDir()}
	f.first = f.create("repo", files{"f": "first"})
	f.commit("repo", files{"f": "second"})
	f.git("repo", "tag", "-am", "v1", "v1")
	f.git("repo", "checkout", "-b", "side")
	f.commit("repo", files{"f": "side"})
	f.git("repo", "checkout", "--detach")
	f.git("repo", "update-ref", "refs/review/1", f.commit("repo", files{"f": "review"}))
	f.git("repo", "checkout", "main")
	f.commit("repo", files{"f": "third"})
	return f
}

// git runs in a repository of the forge, or at an absolute path.
func (f *forge) git(repository string, args ...string) string {
	f.Helper()
	if !filepath.IsAbs(repository) {
		repository = filepath.Join(f.dir, repository)
	}
	out, err := exec.Command("git", append([]string{"-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...).CombinedOutput()
	if err != nil {
		f.Fatalf("git %v: %v: %s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (f *forge) create(repository string, content files) string {
	f.git("", "init", "-b", "main", repository)
	return f.commit(repository, content)
}

func (f *forge) commit(repository string, content files) string {
	f.write(filepath.Join(f.dir, repository), content)
	f.git(repository, "add", "--ignore-removal", ".")
	f.git(repository, "commit", "-m", "change")
	return f.git(repository, "rev-parse", "HEAD")
}

func (f *forge) backend() http.HandlerFunc {
	program, _ := exec.LookPath("git")
	return (&cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + f.dir, "GIT_HTTP_EXPORT_ALL=1"}}).ServeHTTP
}

func inGit(url, fields string) string { return fmt.Sprintf("git: {repo: %q, %s}", url, fields) }

func TestGitChecksOutWhatIsNamed(t *testing.T) {
	f := newForge(t)
	base := f.serve(f.backend())
	url := base + "/repo"
	for fields, want := range map[string]string{
		"": "third", "revision: main": "third", "revision: side": "side", "revision: refs/heads/side": "side", "revision: v1": "second",
		"revision: '" + f.first[:10] + "'": "first", "revision: HEAD~1": "second", "singleBranch: true, branch: side, depth: 1": "side",
		"revision: side, depth: 1": "side", "revision: v1, depth: 1": "second",
		"fetch: ['refs/review/*:refs/review/*'], revision: refs/review/1":           "review",
		"fetch: ['refs/review/*:refs/review/*'], revision: refs/review/1, depth: 1": "review",
	} {
		dest, err := f.load(inGit(url, fields))
		if err != nil {
			t.Errorf("%s: %v", fields, err)
			continue
		}
		f.holds(dest, files{"f": want})
		if status := f.git(dest, "status", "--porcelain"); status != "" {
			t.Errorf("%s: git finds changes: %s", fields, status)
		}
	}
	if count := f.git(f.loads(inGit(url, "depth: 1"), files{"f": "third"}), "rev-list", "--count", "HEAD"); count != "1" {
		t.Errorf("a clone of depth 1 has %s commits", count)
	}
	old := inGit(url, "depth: 1, revision: '"+f.first+"'")
	f.fails(f.loadError(old), "see depth")
	f.git("repo", "config", "uploadpack.allowReachableSHA1InWant", "true")
	f.loads(old, files{"f": "first"})

	f.fails(f.loadError(inGit(url, "revision: absent")), `revision "absent"`)
	f.fails(f.loadError(inGit(url, "singleBranch: true")), "needs git.branch")
	f.fails(f.loadError(inGit(url, "fetch: [nonsense]")), "git.fetch")
	f.fails(f.loadError(inGit(base+"/absent", "")), "repository not found")

	f.git("", "init", "empty")
	if remote := f.git(f.loads(inGit(base+"/empty", ""), files{}), "remote"); remote != "origin" {
		t.Errorf("the clone of an empty repository has the remotes %q", remote)
	}
	large := files{"large": noise(2 * gitLargeObject)}
	f.create("large", large)
	large["large"] += "and a delta"
	f.commit("large", large)
	f.loads(inGit(base+"/large", ""), large)
	f.loads(inGit(base+"/large", "revision: HEAD~1"), files{"large": noise(2 * gitLargeObject)})
}

func TestGitSendsCredentialsToSubmodulesOfItsOwnServerAlone(t *testing.T) {
	f := newForge(t)
	var requests atomic.Int32
	private := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "u" || password != "p" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			f.backend()(w, r)
		}
	}))
	defer private.Close()
	public := f.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the credentials reached another server")
		}
		f.backend()(w, r)
	})
	link := func(repository, url, commit string) (files, string) {
		content := files{".gitmodules": fmt.Sprintf("[submodule \"sub\"]\n\tpath = sub\n\turl = %s\n", url)}
		f.git("", "init", "-b", "main", repository)
		f.git(repository, "update-index", "--add", "--cacheinfo", "160000,"+commit+",sub")
		return content, f.commit(repository, content)
	}
	middle, commit := link("middle", public+"/repo", f.first)
	top, _ := link("top", "../middle", commit)
	f.secrets = map[string]string{"user": "u", "password": "p\n"}
	const auth = "insecureSkipTLS: true, usernameSecret: secret(user), passwordSecret: secret(password)"

	dest := f.loads(inGit(private.URL+"/top", auth), files{".gitmodules": top[".gitmodules"], "sub/.gitmodules": middle[".gitmodules"], "sub/sub/f": "first"})
	if head := f.git(dest+"/sub/sub", "rev-parse", "HEAD"); head != f.first {
		t.Errorf("git finds the submodule at %s", head)
	}
	f.loads(inGit(public+"/middle", ""), files{".gitmodules": middle[".gitmodules"], "sub/f": "first"})
	f.loads(inGit(private.URL+"/top", auth+", disableSubmodules: true"), top)
	f.fails(f.loadError(inGit(private.URL+"/top", "insecureSkipTLS: true")), "authentication required")
	f.fails(f.loadError(inGit(private.URL+"/top", "")), "certificate")
	link("local", f.dir+"/repo", f.first)
	f.fails(f.loadError(inGit(public+"/local", "")), "local path")
	if got := f.retries.Load(); got != 1 {
		t.Errorf("there were %d retries, want 1", got)
	}
}

func (f *forge) newKey() (ssh.Signer, string) {
	_, key, err := ed25519.GenerateKey(nil)
	f.must(err)
	signer, err := ssh.NewSignerFromKey(key)
	f.must(err)
	block, err := ssh.MarshalPrivateKey(key, "")
	f.must(err)
	return signer, string(pem.EncodeToMemory(block))
}

// serveSSH gives "repo" to the user git with that key, and returns its address.
func (f *forge) serveSSH(host ssh.Signer, client ssh.PublicKey) string {
	config := &ssh.ServerConfig{PublicKeyCallback: func(meta ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if meta.User() != "git" || !bytes.Equal(key.Marshal(), client.Marshal()) {
			return nil, errors.New("unknown key")
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(host)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	f.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			if _, channels, requests, err := ssh.NewServerConn(connection, config); err == nil {
				go ssh.DiscardRequests(requests)
				for channel := range channels {
					go f.uploadPack(channel)
				}
			}
		}
	}()
	return listener.Addr().String()
}

func (f *forge) uploadPack(offered ssh.NewChannel) {
	channel, requests, err := offered.Accept()
	if err != nil {
		return
	}
	defer func() { _ = channel.Close() }()
	_ = (<-requests).Reply(true, nil)
	command := exec.Command("git", "upload-pack", f.dir+"/repo")
	command.Stdout = channel
	input, _ := command.StdinPipe()
	go func() {
		_, _ = io.Copy(input, channel)
		_ = input.Close()
	}()
	_ = command.Run()
	_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
}

func TestGitOverSSHChecksTheHostKey(t *testing.T) {
	f := newForge(t)
	host, wrongKey := f.newKey()
	client, key := f.newKey()
	address := f.serveSSH(host, client.PublicKey())
	url, want := "ssh://"+address+"/repo", files{"f": "third"}
	f.secrets = map[string]string{"key": key, "wrong": wrongKey}
	const auth = "sshPrivateKeySecret: secret(key)"

	f.fails(f.loadError(inGit(url, "")), "needs git.sshPrivateKeySecret")
	f.fails(f.loadError(inGit(url, auth)), `known_hosts of Secret "s"`)
	f.loads(inGit(url, auth+", insecureIgnoreHostKey: true"), want)
	f.secrets["known_hosts"] = knownhosts.Line([]string{address}, client.PublicKey())
	f.fails(f.loadError(inGit(url, auth)), "key mismatch")
	f.secrets["known_hosts"] = knownhosts.Line([]string{address}, host.PublicKey())
	f.loads(inGit(url, auth), want)
	f.fails(f.loadError(inGit(url, "sshPrivateKeySecret: secret(wrong)")), "unable to authenticate")
}
