package sandbox

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// bareSpec has an image with no program or library, and the host's shell beside it.
func bareSpec(t *testing.T) Spec {
	t.Helper()
	spec := newSpec(t, false)
	sh, err := exec.LookPath("sh")
	must(t, err)
	loader, err := NewLoader(sh, "sh")
	must(t, err)
	spec.Image = &Image{Root: t.TempDir(), Loader: loader}
	must(t, os.Chmod(spec.Image.Root, 0o755))
	spec.Env, spec.Mounts = []string{"PATH=/host"}, []Mount{{Source: sh, Target: "/host/sh", ReadOnly: true}}
	return spec
}

func inImage(t *testing.T, spec Spec, script string) string {
	t.Helper()
	spec.Args = []string{"/host/sh", "-ec", script}
	var out bytes.Buffer
	p, err := Start(spec, &out, &out)
	must(t, err)
	if code := p.Wait(); code != 0 {
		t.Fatalf("exit code %d: %s", code, &out)
	}
	return out.String()
}

func TestDynamicProgramRunsInAnImageWithOtherLibraries(t *testing.T) {
	spec := bareSpec(t)
	if spec.Image.Loader == nil {
		t.Skip("this machine's shell is static")
	}
	// The image has files of the same names wherever a loader would look, and all are useless.
	for _, m := range spec.Image.Loader.Mounts {
		for _, path := range []string{m.Source, "/own/" + filepath.Base(m.Target), "/own/preloaded.so"} {
			must(t, os.MkdirAll(filepath.Dir(spec.Image.Root+path), 0o755))
			must(t, os.WriteFile(spec.Image.Root+path, []byte("not a library"), 0o755))
		}
	}
	spec.Env = append(spec.Env, "LD_LIBRARY_PATH=/own", "LD_PRELOAD=/own/preloaded.so")
	spec.Args = []string{"/host/sh", "-c", "while :; do kill -STOP $$; done"}
	var out bytes.Buffer
	p, err := Start(spec, &out, &out)
	must(t, err)
	var execProcess, complaints bytes.Buffer
	code, err := p.Exec(t.Context(), []string{"/host/sh", "-c", "echo $0 $LD_LIBRARY_PATH $" + hiddenPrefix + preloadVariable}, nil, &execProcess, &complaints)
	p.Signal(syscall.SIGKILL)
	p.Wait()
	if got := out.String() + execProcess.String() + complaints.String(); got != "/host/sh /own /own/preloaded.so\n" || code != 0 || err != nil {
		t.Errorf("got %q, exit code %d, %v", got, code, err)
	}

	spec.Image.Loader, spec.Scratch = nil, filepath.Join(spec.Scratch, "second")
	if p, err := Start(spec, nil, nil); err == nil {
		p.Signal(syscall.SIGKILL)
		p.Wait()
		t.Error("the program starts without the loader, so this test shows nothing")
	}
}

func TestHiddenVariableComesBack(t *testing.T) {
	t.Setenv(preloadVariable, "")
	t.Setenv(hiddenPrefix+preloadVariable, "/own.so")
	RestoreEnvironment()
	if _, left := os.LookupEnv(hiddenPrefix + preloadVariable); left || os.Getenv(preloadVariable) != "/own.so" {
		t.Errorf("%s is %q", preloadVariable, os.Getenv(preloadVariable))
	}
}

func TestImageIsFurnishedAndNeverWritten(t *testing.T) {
	spec, outside, volume := bareSpec(t), t.TempDir(), t.TempDir()
	root := spec.Image.Root
	must(t, os.WriteFile(root+"/top", []byte("image\n"), 0o644))
	for name, link := range map[string]string{"dev": outside, "proc": outside, "etc": outside, "var": "/missing/var"} {
		must(t, os.Symlink(link, filepath.Join(root, name)))
	}
	spec.Image.Files = map[string][]byte{"/etc/hosts": []byte("ours\n")}
	spec.Mounts = append(spec.Mounts, Mount{Source: volume, Target: "/var/run/box"})
	spec.WorkingDir = "/var/work"
	got := inImage(t, spec, `read a </top; echo step >/top; read b </top; read c </etc/hosts; read d </proc/sys/kernel/hostname
		echo >/tmp/f >/dev/null >/var/run/box/f; echo $a $b $c $d $PWD /usr*`)
	if got != "image step ours box /missing/var/work /usr*\n" {
		t.Errorf("got %q", got)
	}
	content, _ := os.ReadFile(root + "/top")
	if leaked, _ := os.ReadDir(outside); string(content) != "image\n" || exists(root+"/tmp") || len(leaked) > 0 || !exists(volume+"/f") {
		t.Errorf("the image's file holds %q, and the host got %v", content, leaked)
	}
}

func TestOtherUserHasNoCapabilities(t *testing.T) {
	spec := bareSpec(t)
	spec.User = &User{UID: 1234, GID: 5678}
	got := inImage(t, spec, `echo >/tmp/f; while read a b c; do echo "$a$b"; done </proc/self/status >/dev/stdout`)
	for _, want := range []string{"\nUid:1234\n", "\nGid:5678\n", "\nCapEff:0000000000000000\n", "\nCapAmb:0000000000000000\n"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from %s", want, got)
		}
	}
}
