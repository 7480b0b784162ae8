package pluginrpc

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

const (
	chunkSize = 256 << 10
	// maxIdle closes the connections that Argo's server opens for each download, and never closes.
	maxIdle = time.Minute
)

// A Reader is a plugin that serves what Argo's server needs for downloads.
type Reader interface {
	Open(ctx context.Context, a *Artifact) (io.ReadCloser, error)
	List(ctx context.Context, a *Artifact) ([]string, error)
	IsDirectory(ctx context.Context, a *Artifact) (bool, error)
}

// A Mover is a plugin that serves steps too.
type Mover interface {
	Reader
	Load(ctx context.Context, a *Artifact, path string) error
	Save(ctx context.Context, a *Artifact, path string) error
	Delete(ctx context.Context, a *Artifact) error
}

// NewServer serves a plugin. Unless that is a Mover, the calls that write are unimplemented.
func NewServer(plugin Reader) *grpc.Server {
	description := grpc.ServiceDesc{
		ServiceName: service,
		Streams: []grpc.StreamDesc{{
			StreamName: "OpenStream", ServerStreams: true,
			Handler: func(_ any, stream grpc.ServerStream) error { return sendFile(plugin, stream) },
		}},
		Methods: []grpc.MethodDesc{
			unary("ListObjects", withoutPath, func(ctx context.Context, a *Artifact, _ string) message {
				keys, err := plugin.List(ctx, a)
				return listing(&keys, describe(err))
			}),
			unary("IsDirectory", withoutPath, func(ctx context.Context, a *Artifact, _ string) message {
				is, err := plugin.IsDirectory(ctx, a)
				return verdict(&is, describe(err))
			}),
		},
	}
	if mover, moves := plugin.(Mover); moves {
		remove := func(ctx context.Context, a *Artifact, _ string) error { return mover.Delete(ctx, a) }
		description.Methods = append(description.Methods,
			action("Load", loadRequest, mover.Load), action("Save", saveRequest, mover.Save), action("Delete", withoutPath, remove))
	}
	server := grpc.NewServer(grpc.ForceServerCodec(codec{}), grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: maxIdle}))
	server.RegisterService(&description, nil)
	return server
}

// A request binds the fields of a call's request.
type request func(a *Artifact, path *string) shape

func withoutPath(a *Artifact, _ *string) shape { return aboutArtifact(a) }

func unary(name string, bind request, answer func(ctx context.Context, a *Artifact, path string) message) grpc.MethodDesc {
	handle := func(_ any, ctx context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var a Artifact
		var path string
		if err := receive(bind(&a, &path)); err != nil {
			return nil, err
		}
		return answer(ctx, &a, path), nil
	}
	return grpc.MethodDesc{MethodName: name, Handler: handle}
}

func action(name string, bind request, perform func(ctx context.Context, a *Artifact, path string) error) grpc.MethodDesc {
	return unary(name, bind, func(ctx context.Context, a *Artifact, path string) message {
		err := perform(ctx, a, path)
		return verdict(new(err == nil), describe(err))
	})
}

func describe(err error) *string {
	if err == nil {
		return new("")
	}
	return new(err.Error())
}

// sendFile marks the end only if all of the file was read.
func sendFile(plugin Reader, stream grpc.ServerStream) error {
	var a Artifact
	if err := stream.RecvMsg(aboutArtifact(&a)); err != nil {
		return err
	}
	content, err := plugin.Open(stream.Context(), &a)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	for buffer := make([]byte, chunkSize); ; {
		n, err := content.Read(buffer)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := stream.SendMsg(chunk(new(buffer[:n]), new(false), new(""))); err != nil {
			return err
		}
		if err != nil { // Argo's server drops any data that comes with the mark
			return stream.SendMsg(chunk(new([]byte), new(true), new("")))
		}
	}
}
