package agent

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
)

// installRoots makes every client in this process trust the public roots, any mounted certificates and agenttask.CASecret.
// The image has no bundle, and by Go's rules one private CA would replace the public roots.
func installRoots() error {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return fmt.Errorf("read the mounted certificates: %w", err)
	}
	for root := range bundle.Roots() {
		certificate, err := x509.ParseCertificate(root.Certificate)
		if err != nil {
			return fmt.Errorf("read the public roots: %w", err)
		}
		roots.AddCertWithConstraint(certificate, root.Constraint)
	}
	dir := os.Getenv(agenttask.CAVariable)
	entries, _ := os.ReadDir(dir) // there may be no such Secret
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err == nil && !roots.AppendCertsFromPEM(data) { // the kubelet's own entries are directories
			fmt.Fprintf(os.Stderr, "warning: key %s of Secret %s holds no PEM certificate\n", entry.Name(), agenttask.CASecret)
		}
	}
	if err := os.Setenv("GODEBUG", os.Getenv("GODEBUG")+",x509usefallbackroots=1"); err != nil {
		return err
	}
	x509.SetFallbackRoots(roots)
	return nil
}
