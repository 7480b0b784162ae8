package store

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
)

// keysFreshFor is how long a renewed certificate may go unnoticed.
const keysFreshFor = 10 * time.Second

// keyPair follows the files of a mounted TLS Secret. With no dir, its keys are the store's own and never change.
type keyPair struct {
	dir string
	log logrus.FieldLogger

	mu   sync.Mutex
	keys *keys
	read time.Time
}

type keys struct {
	certificate tls.Certificate
	ca          string
}

func loadKeyPair(dir string, log logrus.FieldLogger) (*keyPair, error) {
	keys, err := readKeys(dir)
	return &keyPair{dir: dir, log: log, keys: keys, read: time.Now()}, err
}

func readKeys(dir string) (*keys, error) {
	certificate, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	if err != nil {
		return nil, fmt.Errorf("the store's certificate in %s: %w", dir, err)
	}
	ca, err := os.ReadFile(filepath.Join(dir, "ca.crt"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the store's CA: %w", err)
	}
	return &keys{certificate: certificate, ca: string(ca)}, nil
}

func (k *keyPair) current() *keys {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.dir != "" && time.Since(k.read) > keysFreshFor {
		k.read = time.Now()
		if keys, err := readKeys(k.dir); err != nil {
			k.log.WithError(err).Warn("Keeping the store's last good certificate")
		} else {
			k.keys = keys
		}
	}
	return k.keys
}

// secure puts TLS on the listener if the options ask for it, and sets the store's URL.
func (s *Server) secure(ctx context.Context, listener net.Listener, options Options) (net.Listener, error) {
	if options.TLSDir == "" && !options.SelfSigned {
		s.url = cmp.Or(options.URL, "http://"+listener.Addr().String())
		return listener, nil
	}
	s.url = cmp.Or(options.URL, "https://"+listener.Addr().String())
	if options.TLSDir != "" {
		var err error
		s.keys, err = loadKeyPair(options.TLSDir, s.log)
		return tls.NewListener(listener, s.keys.config()), err
	}
	issued, err := s.issueKeys(ctx, s.url)
	s.keys = &keyPair{keys: issued}
	return eitherListener{Listener: listener, config: s.keys.config()}, err
}

// config does not offer HTTP/2, which is slower for bulk and gains nothing here.
func (k *keyPair) config() *tls.Config {
	current := func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &k.current().certificate, nil }
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: current}
}
