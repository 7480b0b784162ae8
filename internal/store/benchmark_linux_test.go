package store_test

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/tiphys-io/tiphys/internal/runtime/artifact"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
	"github.com/tiphys-io/tiphys/workflow"
)

const benchmarkSize = 1 << 30

// asMover makes the test binary a pod's mover of artifacts, and holds its childMover.
const asMover = "TIPHYS_TEST_AS_MOVER"

type childMover struct {
	URL, TokenFile, Dir string
	Archive             *workflow.ArchiveStrategy
}

// moveAsChild saves Dir/source, loads it as Dir/copy or deletes it, as each line of its input says.
func moveAsChild() error {
	var c childMover
	if err := json.Unmarshal([]byte(os.Getenv(asMover)), &c); err != nil {
		return err
	}
	mover := &artifact.Mover{StoreURL: c.URL, StoreTokenFile: c.TokenFile, Namespace: namespace, Scratch: c.Dir}
	a := &workflow.Artifact{Name: "data", Archive: c.Archive}
	a.Plugin = &workflow.PluginArtifact{Name: workflow.StoreName, Key: "data"}
	token, err := client.TokenFile(c.TokenFile)(context.Background())
	if err != nil {
		return err
	}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); fmt.Println("done") {
		var err error
		switch orders.Text() {
		case "save":
			err = mover.Save(context.Background(), a, os.DirFS(c.Dir), "source", nil)
		case "load":
			err = mover.Load(context.Background(), a, filepath.Join(c.Dir, "copy"))
		case "delete":
			err = deleteKey(context.Background(), c.URL, token, a.Key())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *child) order(b *testing.B, what string) time.Duration {
	began := time.Now()
	_, err := fmt.Fprintln(c.input, what)
	if reply := c.line(); reply != "done" {
		b.Fatalf("%s: %s (%v)", what, reply, err)
	}
	return time.Since(began)
}

// memory returns the resident size and its peak, in MB.
func (c *child) memory(b *testing.B) (now, peak float64) {
	process, err := procfs.NewProc(c.Process.Pid)
	must(b, err)
	status, err := process.NewStatus()
	must(b, err)
	return float64(status.VmRSS) / 1e6, float64(status.VmHWM) / 1e6
}

// copyAndHash reads a file once, into a SHA-256 and into dest.
func copyAndHash(b *testing.B, source string, dest io.Writer) [sha256.Size]byte {
	file, err := os.Open(source)
	must(b, err)
	hash := sha256.New()
	_, err = io.CopyBuffer(io.MultiWriter(dest, hash), struct{ io.Reader }{file}, make([]byte, 128<<10))
	must(b, errors.Join(err, file.Close()))
	return [sha256.Size]byte(hash.Sum(nil))
}

// copyLocally times a copy that hashes, and apart from that the wait for the disk.
func copyLocally(b *testing.B, source, dest string, sync bool) (sum [sha256.Size]byte, copying, syncing time.Duration) {
	began := time.Now()
	file, err := os.Create(dest)
	must(b, err)
	sum = copyAndHash(b, source, file)
	copying = time.Since(began)
	if sync {
		err = file.Sync()
	}
	must(b, errors.Join(err, file.Close()))
	return sum, copying, time.Since(began) - copying
}

// BenchmarkTransfer moves 1 GiB of noise into a durable store and out again, between two
// processes, and compares that with copying and hashing it there and back. The store waits
// for the disk on the way in: of-synced has the local copy wait too, and of-local does not.
func BenchmarkTransfer(b *testing.B) {
	dir := b.TempDir()
	source, kept, copied := filepath.Join(dir, "source"), filepath.Join(dir, "kept"), filepath.Join(dir, "copy")
	file, err := os.Create(source)
	must(b, err)
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), benchmarkSize)
	must(b, errors.Join(err, file.Sync(), file.Close()))

	for _, kind := range []struct{ name, archive string }{{"none", `{"none": {}}`}, {"tar", "null"}} {
		b.Run("archive="+kind.name, func(b *testing.B) {
			server, url := startStore(b, childStore{Dir: b.TempDir()})
			settings := childMover{URL: url, TokenFile: new(storetest.Store).TokenFile(b, namespace), Dir: dir}
			must(b, json.Unmarshal([]byte(kind.archive), &settings.Archive))
			mover, err := startChild(b, asMover, settings, nil)
			must(b, err)
			mover.order(b, "nothing")
			serverIdle, _ := server.memory(b)
			moverIdle, _ := mover.memory(b)

			var local, syncing, in, out time.Duration
			for b.Loop() {
				want, there, synced := copyLocally(b, source, kept, true)
				_, back, _ := copyLocally(b, kept, copied, false)
				local, syncing = local+there+back, syncing+synced
				must(b, errors.Join(os.Remove(kept), os.Remove(copied)))

				in += mover.order(b, "save")
				out += mover.order(b, "load")
				if copyAndHash(b, copied, io.Discard) != want {
					b.Fatal("what came out is not what went in")
				}
				must(b, os.Remove(copied))
				mover.order(b, "delete")
			}

			_, serverPeak := server.memory(b)
			_, moverPeak := mover.memory(b)
			megabytes := float64(b.N) * benchmarkSize / 1e6
			for unit, value := range map[string]float64{
				"ns/op": 0, "local-MB/s": 2 * megabytes / local.Seconds(), "in-MB/s": megabytes / in.Seconds(), "out-MB/s": megabytes / out.Seconds(),
				"of-local": local.Seconds() / (in + out).Seconds(), "of-synced": (local + syncing).Seconds() / (in + out).Seconds(),
				"store-added-MB": serverPeak - serverIdle, "mover-added-MB": moverPeak - moverIdle,
			} {
				b.ReportMetric(value, unit)
			}
		})
	}
}
