package store_test

import (
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
)

// releasedStore returns a copy of a store that the first release wrote.
func releasedStore(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	return dir
}

func TestStoreOfTheFirstReleaseOpensWhole(t *testing.T) {
	t.Run("directory", func(t *testing.T) { checkReleasedContent(onDisk(t, store.Options{Dir: releasedStore(t)})) })
	t.Run("s3", func(t *testing.T) {
		b, dir := newBucket(t), releasedStore(t)
		for _, name := range append(filesIn(t, dir), "format-version") {
			content, err := os.ReadFile(dir + "/" + name)
			must(t, err)
			b.Put("store/"+name, string(content))
		}
		checkReleasedContent(inBucket(t, b, store.Options{}))
	})
}

func checkReleasedContent(h *harness) {
	h.holds("model@2.0", "second\n")
	h.holds("model@latest", "uploaded last\n")
	p, err := h.admin.GetMetadata(h.Context(), ref("model@2.0"))
	if err != nil || p.Description != "ranks" || p.Contact != "ops" || p.Properties["f1"] != "0.93" || p.Uploader != "admin" {
		h.Errorf("the metadata is %+v (%v)", p, err)
	}
	_, err = h.tryUpload("model@2.0", "other")
	fails(h, err, client.ErrConflict, "immutable")
	h.upload("model@3", "after the upgrade")
	if got := h.names(h.admin.ListVersions(h.Context(), namespace, "model")); got != "model@3 model@1.0+b model@2.0" {
		h.Errorf("the versions are %s", got)
	}

	keys := h.keys("")
	if !slices.Equal(keys, []string{"wf/wf/dir/é a", "wf/wf/main.log"}) {
		h.Errorf("the artifacts are %q", keys)
	}
	for _, key := range keys {
		if got, err := h.get(key); got != key+"\n" {
			h.Errorf("%s holds %q (%v)", key, got, err)
		}
	}
	must(h, h.DeleteArtifact(h.Context(), namespace, storeapi.Deletion{
		Key: "wf/wf/dir", Loose: true, Private: true, UnmarkedUntil: time.Now().AddDate(100, 0, 0),
	}))
	if keys := h.keys(""); !slices.Equal(keys, []string{"wf/wf/main.log"}) {
		h.Errorf("after a collection the artifacts are %q", keys)
	}
}

// podNetwork makes the callers on loopback look as if they came over a network.
type podNetwork struct{ net.Listener }

type podConn struct{ net.Conn }

func (podConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

func (l podNetwork) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return podConn{conn}, err
}

func TestWhoMaySpeakPlainHTTP(t *testing.T) {
	for name, c := range map[string]struct {
		upgraded, loopback bool
		plain              store.PlainHTTP
		served             bool
	}{
		"nobody, to a new store":      {},
		"a port-forward":              {loopback: true, served: true},
		"a pod of the first release":  {upgraded: true, served: true},
		"anyone, if that is allowed":  {plain: store.PlainAllow, served: true},
		"nobody, if that is demanded": {upgraded: true, loopback: true, plain: store.PlainRefuse},
	} {
		t.Run(name, func(t *testing.T) {
			options := store.Options{Dir: t.TempDir(), Volatile: true, SelfSigned: true, PlainHTTP: c.plain}
			if c.upgraded {
				options.Dir = releasedStore(t)
			}
			must(t, storetest.Start(t, options).Close()) // what holds must hold after a restart too
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			if options.Listener = listener; !c.loopback {
				options.Listener = podNetwork{listener}
			}
			h := onDisk(t, options)
			must(t, h.tryPut("in", "over TLS"))

			h.URL, h.CA = strings.Replace(h.URL, "https://", "http://", 1), ""
			h.admin = h.Client(t, h.PodToken(namespace))
			if !c.served {
				fails(t, h.tryPut("out", "x"), client.ErrRefused, "speaks TLS")
				return
			}
			must(t, h.tryPut("out", "x"))
			if got, err := h.get("in"); got != "over TLS" {
				t.Errorf("got %q (%v)", got, err)
			}
		})
	}
}

func TestOwnCertificateIsTrustedAcrossRestartsAndReplicas(t *testing.T) {
	options := store.Options{Dir: t.TempDir(), SelfSigned: true}
	before := onDisk(t, options)
	must(t, before.Close())
	b := newBucket(t)
	for _, pair := range [][2]*harness{
		{before, onDisk(t, options)},
		{inBucket(t, b, store.Options{SelfSigned: true}), inBucket(t, b, store.Options{SelfSigned: true})},
	} {
		given, h := pair[0].CA, pair[1]
		if !strings.HasPrefix(h.URL, "https://") || strings.Contains(given, "PRIVATE") {
			t.Fatalf("pods are given %s and %s", h.URL, given)
		}
		silent, err := net.Dial("tcp", strings.TrimPrefix(h.URL, "https://")) // it must hold up nobody
		must(t, err)
		h.CA = given
		h.admin = h.Client(t, storetest.AdminToken)
		h.upload("model@1", noise(1<<20))
		h.holds("model@1", noise(1<<20))
		must(t, silent.Close())

		h.CA = ""
		_, err = h.Client(t, storetest.AdminToken).ListPackages(t.Context(), namespace)
		fails(t, err, client.ErrRefused, "certificate")
		h.URL = strings.Replace(h.URL, "https://", "http://", 1)
		if status, reply := h.send(http.MethodGet, "/v1/ca.crt", ""); status != http.StatusOK || reply != strings.TrimSpace(given) {
			t.Errorf("the CA is served as %d %s", status, reply)
		}
	}
}
