// Package pluginrpc speaks Argo's protocol for artifact plugins, gRPC over a Unix socket, as a caller and as a plugin.
package pluginrpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	service = "artifact.ArtifactService"
	// maxReply has room for a listing of about a million keys.
	maxReply = 128 << 20
)

// Client calls a plugin. An error is the plugin's own words, or else has a gRPC status.
type Client struct{ conn *grpc.ClientConn }

// NewClient connects at the first call, which fails as Unavailable if the plugin does not answer.
func NewClient(socket string) (*Client, error) {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(codec{}), grpc.MaxCallRecvMsgSize(maxReply)))
	return &Client{conn}, err
}

// Close ends the calls in progress.
func (c *Client) Close() error { return c.conn.Close() }

func method(name string) string { return "/" + service + "/" + name }

// Load has the plugin write a file or a directory at a path.
func (c *Client) Load(ctx context.Context, a *Artifact, path string) error {
	return c.perform(ctx, "Load", loadRequest(a, &path))
}

// Save has the plugin store the file or directory at a path.
func (c *Client) Save(ctx context.Context, a *Artifact, path string) error {
	return c.perform(ctx, "Save", saveRequest(a, &path))
}

// Delete has the plugin remove an artifact.
func (c *Client) Delete(ctx context.Context, a *Artifact) error {
	return c.perform(ctx, "Delete", aboutArtifact(a))
}

func (c *Client) perform(ctx context.Context, name string, request message) error {
	var succeeded bool
	var failure string
	if err := c.conn.Invoke(ctx, method(name), request, verdict(&succeeded, &failure)); err != nil || succeeded {
		return err
	}
	return errors.New(cmp.Or(failure, "the plugin failed, and gave no reason"))
}

// List returns the whole keys below an artifact's.
func (c *Client) List(ctx context.Context, a *Artifact) (keys []string, err error) {
	var failure string
	err = c.conn.Invoke(ctx, method("ListObjects"), aboutArtifact(a), listing(&keys, &failure))
	return keys, cmp.Or(err, asError(failure))
}

// IsDirectory reports whether there are keys below an artifact's.
func (c *Client) IsDirectory(ctx context.Context, a *Artifact) (is bool, err error) {
	var failure string
	err = c.conn.Invoke(ctx, method("IsDirectory"), aboutArtifact(a), verdict(&is, &failure))
	return is, cmp.Or(err, asError(failure))
}

// Stream copies a file's content from the plugin.
func (c *Client) Stream(ctx context.Context, a *Artifact, to io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method("OpenStream"))
	if err == nil {
		err = stream.SendMsg(aboutArtifact(a))
	}
	for last := false; err == nil && !last; {
		var data []byte
		var failure string
		if err = stream.RecvMsg(chunk(&data, &last, &failure)); err == nil {
			_, err = to.Write(data)
			err = cmp.Or(asError(failure), err)
		}
	}
	return err
}

func asError(failure string) error {
	if failure == "" {
		return nil
	}
	return errors.New(failure)
}
