package store

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"k8s.io/client-go/util/cert"
)

func TestRenewedCertificateIsTakenAndABadOneIsNot(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, content []byte) {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	issue := func(host string) {
		certificate, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		write("tls.crt", certificate)
		write("tls.key", key)
	}
	issue("first")
	log, logged := test.NewNullLogger()
	pair, err := loadKeyPair(dir, log)
	if err != nil {
		t.Fatal(err)
	}
	for _, change := range []func(){func() { issue("second") }, func() { write("tls.key", nil) }} {
		change()
		pair.read = time.Time{}
		if err := pair.current().certificate.Leaf.VerifyHostname("second"); err != nil {
			t.Error(err)
		}
	}
	if len(logged.Entries) != 1 {
		t.Errorf("logged %v, want one warning", logged.Entries)
	}
}
