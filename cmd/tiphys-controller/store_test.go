package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/pflag"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

func TestStoreFlags(t *testing.T) {
	describe := func(line string) string {
		set := pflag.NewFlagSet("test", pflag.ContinueOnError)
		flags := addFlags(set)
		if err := set.Parse(strings.Fields(line)); err != nil {
			return err.Error()
		}
		options, err := flags.resolveStore(nil, "own")
		if options == nil {
			return fmt.Sprint("none: ", err)
		}
		return fmt.Sprint(options.URL, " ", options.MaxSize, " ", options.Quota)
	}
	for line, want := range map[string]string{
		"":                 "none: <nil>",
		"--packages-dir d": "https://tiphys-store.own.svc:2747 10737418240 107374182400",
		"--packages-s3 u --store-tls-dir t --store-address :443":                                "https://tiphys-store.own.svc:443",
		"--packages-dir d --store-url https://s --store-max-size 1Ki --store-namespace-quota 0": "https://s 1024 0",
		"--packages-dir d --packages-s3 u":                                                      "not both",
		"--store-tls-dir t":                                                                     "need --packages-dir",
		"--packages-dir d --store-tls-dir t --store-url http://s":                               "want https://",
		"--packages-dir d --store-address 80":                                                   "--store-address",
		"--packages-dir d --store-url http://s":                                                 "http://s",
		"--packages-dir d --store-url http://s --store-plain-http refuse":                       "want https://",
		"--packages-dir d --store-plain-http no":                                                "want auto, allow or refuse",
		"--store-inherit-before yesterday":                                                      "--store-inherit-before",
		"--store-max-size 500m":                                                                 "whole number of bytes",
		"--store-max-size 10GB":                                                                 "such as 500Mi",
	} {
		if got := describe(line); !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestCommandHostsTheStore(t *testing.T) {
	plane := clustertest.Start(t, controlplane.Options{})
	health, address := listen(t), listen(t)
	must(t, health.Close())
	must(t, address.Close())
	command := exec.CommandContext(t.Context(), os.Args[0], "--kubeconfig", plane.Kubeconfig(), "-n", "tiphys", "--metrics-address", "",
		"--health-address", health.Addr().String(), "--store-address", address.Addr().String(), "--packages-dir", t.TempDir())
	command.Env = []string{asController + "=1"}
	must(t, command.Start())
	awaitPage(t, "http://"+health.Addr().String()+"/healthz")

	token := clustertest.Account(t, plane.Config(), "default", "default", storeapi.Audience).BearerToken
	pod, err := client.New(client.Options{URL: "http://" + address.Addr().String(), Token: client.Token(token)})
	must(t, err)
	for namespace, allowed := range map[string]bool{"default": true, "tiphys": false} {
		if _, err := pod.PutArtifact(t.Context(), namespace, "out", strings.NewReader("x"), 1); allowed != (err == nil) {
			t.Errorf("in namespace %s: %v", namespace, err)
		}
	}
	must(t, command.Process.Signal(syscall.SIGTERM))
	must(t, command.Wait())
}

func TestVolumeIsClaimedOnlyIfItMustBe(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can give a directory away")
	}
	for mode, want := range map[os.FileMode]uint32{0o755: 65532, 0o775: 0, 0o707: 0} {
		dir := t.TempDir()
		must(t, os.Chown(dir, 0, 65532))
		must(t, os.Chmod(dir, mode))
		must(t, claimVolume(dir, 65532, 65532))
		info, err := os.Stat(dir)
		must(t, err)
		if got := info.Sys().(*syscall.Stat_t).Uid; got != want {
			t.Errorf("with mode %o the owner is %d, want %d", mode, got, want)
		}
	}
}

func TestVolumeThatCannotBeWrittenComesWithAdvice(t *testing.T) {
	for cause, advised := range map[syscall.Errno]bool{syscall.EACCES: true, syscall.ENOSPC: false} {
		err := withVolumeAdvice(errors.Join(&os.PathError{Op: "openat", Path: "lock", Err: cause}))
		if !errors.Is(err, cause) || strings.Contains(err.Error(), "store-claim-volume") != advised {
			t.Errorf("%v becomes %v", cause, err)
		}
	}
}
