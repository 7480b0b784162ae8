package store

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// authorityFile holds the certificate and the key of the store's own CA. It is kept with the content, so that
// all replicas share it and a pod that was given it still trusts the store after a restart.
const authorityFile = "authority.pem"

// issueKeys returns a certificate for the host of the store's URL, signed by the store's own CA.
// With no content, the CA lasts only for this process: no pod is given it.
func (s *Server) issueKeys(ctx context.Context, storeURL string) (*keys, error) {
	address, err := url.Parse(storeURL)
	if err != nil {
		return nil, fmt.Errorf("the store's URL: %w", err)
	}
	var stored []byte
	if s.catalog == nil {
		stored, err = newAuthority()
	} else {
		stored, err = s.catalog.readOrCreate(ctx, authorityFile, newAuthority)
	}
	var authority tls.Certificate
	if err == nil {
		authority, err = tls.X509KeyPair(stored, stored)
	}
	if err != nil {
		return nil, fmt.Errorf("the store's file %s: %w", authorityFile, err)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: storeapi.Audience}, NotBefore: authority.Leaf.NotBefore, NotAfter: authority.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, // for a port-forward
	}
	switch host := address.Hostname(); {
	case net.ParseIP(host) != nil:
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(host))
	case strings.HasSuffix(host, ".svc"):
		template.DNSNames = append(template.DNSNames, host, strings.TrimSuffix(host, ".svc"), host+".cluster.local")
	default:
		template.DNSNames = append(template.DNSNames, host)
	}
	leaf, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("issue the store's certificate: %w", err)
	}
	return &keys{
		certificate: tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: key},
		ca:          string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Leaf.Raw})),
	}, nil
}

// newAuthority makes a CA that in practice never expires, since nothing could renew it in a pod that runs.
func newAuthority() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: storeapi.Audience + " CA"},
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(100, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	encoded := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	return append(encoded, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...), nil
}
