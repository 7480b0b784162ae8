package store

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// PlainHTTP says who may speak plain HTTP to a store that has issued its own certificate.
type PlainHTTP string

const (
	// PlainAuto serves loopback, and everyone if the store once had no TLS: running pods may have that URL.
	PlainAuto   PlainHTTP = "auto"
	PlainAllow  PlainHTTP = "allow"
	PlainRefuse PlainHTTP = "refuse"
)

// tlsHandshake is the first byte that a TLS client sends. No HTTP request starts with it.
const tlsHandshake = 0x16

// eitherListener takes TLS and plain HTTP on one port.
type eitherListener struct {
	net.Listener

	config *tls.Config
}

func (l eitherListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &eitherConn{Conn: conn, config: l.config}, nil
}

// eitherConn learns its protocol at its first Read, so that a silent client holds up no other.
type eitherConn struct {
	net.Conn

	config *tls.Config
	chosen atomic.Pointer[net.Conn]
}

func (c *eitherConn) Read(p []byte) (int, error) {
	if c.chosen.Load() == nil {
		first := make([]byte, 1)
		if _, err := io.ReadFull(c.Conn, first); err != nil {
			return 0, err
		}
		var chosen net.Conn = replayConn{Conn: c.Conn, reader: io.MultiReader(bytes.NewReader(first), c.Conn)}
		if first[0] == tlsHandshake {
			chosen = tls.Server(chosen, c.config)
		}
		c.chosen.Store(&chosen)
	}
	return c.current().Read(p)
}

func (c *eitherConn) Write(p []byte) (int, error) { return c.current().Write(p) }
func (c *eitherConn) Close() error                { return c.current().Close() }

func (c *eitherConn) current() net.Conn {
	if chosen := c.chosen.Load(); chosen != nil {
		return *chosen
	}
	return c.Conn
}

// replayConn gives back the byte that was looked at.
type replayConn struct {
	net.Conn

	reader io.Reader
}

func (c replayConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// checkTransport refuses a request that should have come over TLS.
func (s *Server) checkTransport(r *http.Request) error {
	conn, either := r.Context().Value(connKey{}).(*eitherConn)
	if !either || s.plain == PlainAllow {
		return nil
	}
	if _, secure := conn.current().(*tls.Conn); secure {
		return nil
	}
	peer, _ := conn.RemoteAddr().(*net.TCPAddr)
	if s.plain == PlainAuto && (s.catalog != nil && s.catalog.origin.Upgraded || peer != nil && peer.IP.IsLoopback()) {
		return nil
	}
	return storeapi.Errorf(storeapi.Forbidden,
		"the store speaks TLS: use https://, or start the controller with --store-plain-http=allow")
}
