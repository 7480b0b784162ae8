package dbserver

import (
	"context"
	"io"
	"net"
	"sync"
)

// A Proxy is the network between a Database and its clients, which can fail while the server serves others.
type Proxy struct {
	listener net.Listener
	target   string

	mu     sync.Mutex
	moving *sync.Cond
	cut    bool
	frozen bool
	open   map[net.Conn]bool
}

// Proxy puts one in the way of whoever calls Connection from now on.
func (d *Database) Proxy(ctx context.Context) (*Proxy, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: d.server.address(), open: map[net.Conn]bool{}}
	p.moving = sync.NewCond(&p.mu)
	d.Port = portOf(listener)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(ctx, client)
		}
	}()
	return p, nil
}

// Cut closes every connection, and each new one, until Mend.
func (p *Proxy) Cut() { p.set(true, false) }

// Freeze lets no byte through until Mend, and closes nothing.
func (p *Proxy) Freeze() { p.set(false, true) }

// Mend ends a Cut or a Freeze.
func (p *Proxy) Mend() { p.set(false, false) }

// Close cuts for good.
func (p *Proxy) Close() error {
	p.Cut()
	return p.listener.Close()
}

func (p *Proxy) set(cut, frozen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut, p.frozen = cut, frozen
	if cut {
		for conn := range p.open {
			_ = conn.Close()
		}
		clear(p.open)
	}
	p.moving.Broadcast()
}

func (p *Proxy) serve(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	p.mu.Lock()
	p.open[client] = true
	cut := p.cut
	p.mu.Unlock()
	if cut {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(gate{p, server}, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(gate{p, client}, server)
}

// A gate holds writes back while its Proxy is frozen.
type gate struct {
	proxy *Proxy
	to    io.Writer
}

func (g gate) Write(data []byte) (int, error) {
	g.proxy.mu.Lock()
	for g.proxy.frozen {
		g.proxy.moving.Wait()
	}
	g.proxy.mu.Unlock()
	return g.to.Write(data)
}
