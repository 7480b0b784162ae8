package store_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
)

// asStore makes the test binary a store, and holds its childStore.
const asStore = "TIPHYS_TEST_AS_STORE"

type childStore struct {
	Dir, Cluster string
	// Disk, if set, is the size of a file system to mount on Dir.
	Disk string
}

func TestMain(m *testing.M) {
	var err error
	switch {
	case os.Getenv(asStore) != "":
		err = serveAsChild()
	case os.Getenv(asMover) != "":
		err = moveAsChild()
	default:
		m.Run()
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// serveAsChild prints the store's URL, and serves until its input ends.
func serveAsChild() error {
	var c childStore
	if err := json.Unmarshal([]byte(os.Getenv(asStore)), &c); err != nil {
		return err
	}
	if c.Disk != "" {
		if err := syscall.Mount("tmpfs", c.Dir, "tmpfs", 0, "size="+c.Disk); err != nil {
			return fmt.Errorf("mount: %w", err)
		}
	}
	server, err := store.Start(context.Background(), store.Options{Dir: c.Dir, Cluster: &rest.Config{Host: c.Cluster}})
	if err != nil {
		return err
	}
	url, _ := server.Endpoint()
	fmt.Println(url)
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, server.Close())
}

// A child is the test binary in another role. It is killed when its test ends.
type child struct {
	*exec.Cmd
	input  io.Writer
	output *bufio.Reader
}

func startChild[T any](t testing.TB, role string, settings T, attributes *syscall.SysProcAttr) (*child, error) {
	encoded, err := json.Marshal(settings)
	must(t, err)
	c := &child{Cmd: exec.Command(os.Args[0])}
	c.Env, c.SysProcAttr = []string{role + "=" + string(encoded)}, attributes
	c.input, err = c.StdinPipe()
	must(t, err)
	output, err := c.StdoutPipe()
	must(t, err)
	c.output = bufio.NewReader(output)
	if err := c.Start(); err != nil {
		return nil, err
	}
	t.Cleanup(c.kill)
	return c, nil
}

func (c *child) kill() {
	_ = c.Process.Kill() // it may be gone
	_ = c.Wait()
}

func (c *child) line() string {
	line, _ := c.output.ReadString('\n') // the caller sees a line that is missing
	return strings.TrimSpace(line)
}

// startStore runs a store in a process of its own, and returns its URL.
func startStore(t testing.TB, settings childStore) (*child, string) {
	cluster := httptest.NewServer(storetest.Reviews())
	t.Cleanup(cluster.Close)
	settings.Cluster = cluster.URL
	attributes := &syscall.SysProcAttr{}
	if settings.Disk != "" {
		attributes.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	c, err := startChild(t, asStore, settings, attributes)
	var url string
	if err == nil {
		url = c.line()
	}
	if settings.Disk != "" && (err != nil || strings.HasPrefix(url, "mount:")) {
		t.Skipf("this machine gives a test no small file system of its own: %v %s", err, url)
	}
	if !strings.HasPrefix(url, "http://") {
		t.Fatalf("the store did not start: %v %s", err, url)
	}
	return c, url
}

func inProcess(t *testing.T, settings childStore) (*child, *harness) {
	c, url := startStore(t, settings)
	// This is the directory as the child sees it, with what it has mounted.
	h := &harness{T: t, Store: &storetest.Store{URL: url, Dir: fmt.Sprintf("/proc/%d/root%s", c.Process.Pid, settings.Dir)}}
	h.admin, h.files = h.Client(t, storetest.AdminToken), func() []string { return filesIn(t, h.Dir) }
	return c, h
}

func TestKillDuringAnUploadPublishesNothing(t *testing.T) {
	dir := t.TempDir()
	process, h := inProcess(t, childStore{Dir: dir})
	h.upload("model@1", "acknowledged")
	upload := beginUpload(t, h.admin, "model@2", noise(1<<20))
	eventually(t, "the upload arrives", func() bool { return receiving(t, dir) > 0 })
	refusesToStart(t, store.Options{Dir: dir}, "another process is using it")
	process.kill()
	fails(t, upload.finish(nil), client.ErrRetryable, "reaching the store")

	_, h = inProcess(t, childStore{Dir: dir})
	h.holds("model@latest", "acknowledged")
	h.hasFiles(2)
	h.upload("model@2", "other content")
}

func TestKillBetweenBlobAndRecordPublishesNothing(t *testing.T) {
	dir := t.TempDir()
	process, h := inProcess(t, childStore{Dir: dir})
	h.upload("model@1", "acknowledged")
	upload := beginUpload(t, h.admin, "model@2", noise(1<<20))
	eventually(t, "the upload arrives", func() bool { return receiving(t, dir) > 0 })
	// The store reads the record once more before it publishes, and hangs on a pipe in its place.
	record := filepath.Join(dir, "namespaces/team/packages/model/2.json")
	must(t, syscall.Mkfifo(record, 0o600))
	must(t, upload.Close())
	eventually(t, "the blob is in place", func() bool {
		blobs, _ := filepath.Glob(filepath.Join(filepath.Dir(record), "2~*.blob"))
		return len(blobs) == 1
	})
	process.kill()
	fails(t, <-upload.result, client.ErrRetryable, "reaching the store")
	must(t, os.Remove(record))

	_, h = inProcess(t, childStore{Dir: dir})
	h.holds("model@latest", "acknowledged")
	h.upload("model@2", "other content")
	h.hasFiles(4)
}

func TestSweepKeepsTheBlobThatARecordNames(t *testing.T) {
	options := store.Options{Dir: t.TempDir()}
	h := onDisk(t, options)
	must(t, h.tryPut("out", "current"))
	must(t, h.Close())
	// A kill during a replacement leaves the earlier blob or the later one.
	stem := strings.TrimSuffix(h.file(".json"), ".json")
	for _, id := range []string{"0", "ZZZZZZZZ"} {
		must(t, os.WriteFile(stem+"~"+id+".blob", []byte("stray"), 0o600))
	}
	h = onDisk(t, options)
	must(t, h.deleteKey("another"))
	if got, err := h.get("out"); got != "current" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	h.hasFiles(2)
}

func TestFullDiskRefusesAndLosesNothing(t *testing.T) {
	const disk = 1 << 20
	_, h := inProcess(t, childStore{Dir: t.TempDir(), Disk: fmt.Sprint(disk)})
	must(t, h.tryPut("out", "earlier"))
	// The store's four files and the artifact's two take a page each, so the second size leaves no room for a record.
	for _, size := range []int{8 * disk, disk - 6*os.Getpagesize()} {
		_, err := h.tryUpload("model@1", noise(size))
		fails(t, err, client.ErrRefused, "the store has no room")
		fails(t, h.tryPut("out", noise(size)), client.ErrRefused, "the store has no room")
		h.hasFiles(2)
	}
	if got, err := h.get("out"); got != "earlier" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	h.upload("model@1", noise(disk-7*os.Getpagesize()))
	fails(t, h.tryPut("more", "x"), client.ErrRefused, "the store has no room")
	must(t, h.admin.DeletePackage(t.Context(), ref("model@1")))
	must(t, h.tryPut("more", "x"))
}
