package artifact

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
	"github.com/tiphys-io/tiphys/internal/runtime/pluginrpc"
	"github.com/tiphys-io/tiphys/workflow"
)

const socketPoll = 50 * time.Millisecond

// processStart is when the wait for sockets begins. The kubelet has started the plugins by then, so all artifacts share one wait.
var processStart = time.Now()

// soundsMissing matches how stores say that a key does not exist. The protocol has no field for that.
var soundsMissing = regexp.MustCompile(`(?i)not ?found|(not|n't) exist|no ?such ?(key|file|object|blob)|no key found`)

// plugin is the driver of a key that an artifact plugin keeps. Files pass through the directory of its socket,
// so it never sees the step's volumes, and follows none of their links.
type plugin struct {
	mover    *Mover
	location *workflow.PluginArtifact
	socket   string
}

func (m *Mover) pluginDriver(l *workflow.PluginArtifact) (driver, error) {
	dir := cmp.Or(m.Plugins, os.Getenv(artifactplugin.DirVariable))
	switch {
	case dir == "":
		return nil, fmt.Errorf("the artifact plugin %q can be reached only from a pod that runs it, such as that of Argo's server", l.Name)
	case !filepath.IsLocal(l.Name):
		return nil, fmt.Errorf("%q is not the name of an artifact plugin", l.Name)
	}
	return &plugin{mover: m, location: l, socket: artifactplugin.Socket(dir, l.Name)}, nil
}

func (p *plugin) String() string {
	return fmt.Sprintf("key %q of plugin %q", p.location.Key, p.location.Name)
}

// describe returns an artifact as the protocol has it. Its key already includes any subPath.
func (p *plugin) describe(a *workflow.Artifact) *pluginrpc.Artifact {
	l := p.location
	return &pluginrpc.Artifact{
		Name: a.Name, Path: a.Path, From: a.From, FromExpression: a.FromExpression, SubPath: a.SubPath,
		Mode: ptr.Deref(a.Mode, 0), RecurseMode: a.RecurseMode, Optional: a.Optional,
		Location: pluginrpc.Location{
			Plugin: l.Name, Configuration: l.Configuration, Key: l.Key, ConnectionTimeoutSeconds: l.ConnectionTimeoutSeconds,
		},
	}
}

// call tries again while the plugin is unavailable, as it is when the kubelet restarts it.
func (p *plugin) call(ctx context.Context, try func(*pluginrpc.Client) error) error {
	if err := p.awaitSocket(ctx); err != nil {
		return err
	}
	return p.mover.retry(ctx, func() error {
		client, err := pluginrpc.NewClient(p.socket)
		if err != nil {
			return err
		}
		defer func() { _ = client.Close() }()
		if err = try(client); status.Code(err) == codes.Unavailable {
			return retryableError{err}
		}
		return err
	})
}

func (p *plugin) awaitSocket(ctx context.Context) error {
	limit := cmp.Or(p.mover.RetryFor, defaultRetryFor)
	for {
		switch _, err := os.Stat(p.socket); {
		case !missing(err):
			return err
		case time.Since(processStart) > limit:
			return fmt.Errorf("the plugin has not opened its socket %s within %s: see the log of container %q",
				p.socket, limit, artifactplugin.ContainerPrefix+p.location.Name)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(socketPoll):
		}
	}
}

// exchange gives use a new directory that the plugin sees at the same path, and may write to. The plugin
// could put a link in its place, so the path is only for the plugin, and the agent goes through root.
func (p *plugin) exchange(use func(dir string, root *os.Root) error) error {
	shared, err := os.OpenRoot(filepath.Dir(p.socket))
	if err != nil {
		return err
	}
	defer func() { _ = shared.Close() }()
	name := "transfer-" + rand.Text()
	if err := shared.Mkdir(name, 0o700); err != nil {
		return err
	}
	defer func() { _ = shared.RemoveAll(name) }()
	if err := shared.Chmod(name, 0o777); err != nil { // a loader that is root has a plugin that is not
		return err
	}
	root, err := shared.OpenRoot(name)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return use(filepath.Join(shared.Name(), name), root)
}

// orNotFound returns ErrNotFound for a failure that means that. Words alone may be about a Secret or a
// bucket, so the plugin must also be able to answer another question about the key.
func orNotFound(ctx context.Context, client *pluginrpc.Client, a *pluginrpc.Artifact, err error) error {
	switch code := status.Code(err); {
	case code == codes.NotFound:
	case (code == codes.Unknown || code == codes.Internal) && soundsMissing.MatchString(err.Error()):
		if isDirectory, probeErr := client.IsDirectory(ctx, a); isDirectory || probeErr != nil {
			return err
		}
	default:
		return err
	}
	return fmt.Errorf("%w: %s", ErrNotFound, err.Error())
}

func (p *plugin) load(ctx context.Context, into *stagedInput) error {
	if p.location.Key == "" {
		return errNoKey
	}
	a := p.describe(into.artifact)
	return p.call(ctx, func(client *pluginrpc.Client) error {
		return p.exchange(func(dir string, root *os.Root) error {
			if err := client.Load(ctx, a, filepath.Join(dir, "content")); err != nil {
				return orNotFound(ctx, client, a, err)
			}
			return takeLoaded(archive.RootFS(root), "content", into)
		})
	})
}

// takeLoaded stages what a plugin has written. As under Argo, any user may edit an input that is one file.
func takeLoaded(fsys fs.FS, name string, into *stagedInput) error {
	switch info, err := fs.Stat(fsys, name); {
	case missing(err):
		return errors.New("the plugin reported success, and wrote nothing")
	case err != nil:
		return err
	case info.IsDir():
		dir, err := into.restart()
		if err != nil {
			return err
		}
		return archive.Fill(dir, func(tree *archive.Tree) error { return copyFiles(fsys, name, tree, ".") })
	case !info.Mode().IsRegular():
		return errors.New("the plugin wrote neither a regular file nor a directory")
	}
	file, err := fsys.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := into.receive(file, ""); err != nil {
		return err
	}
	info, err := os.Lstat(into.content)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return os.Chmod(into.content, info.Mode().Perm()|0o666)
}

// copyFiles copies a directory as a bucket would keep it: without links, modes or empty directories.
func copyFiles(fsys fs.FS, top string, tree *archive.Tree, to string) error {
	return fs.WalkDir(fsys, top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := fsys.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		return tree.WriteFile(path.Join(to, archive.Below(top, name)), file)
	})
}

func (p *plugin) save(ctx context.Context, from *output) error {
	a := p.describe(from.artifact)
	return p.exchange(func(dir string, root *os.Root) error {
		// A plugin may take the content's type from the file's name.
		name := strings.TrimLeft(path.Base(path.Join("/", p.location.Key)), "/")
		name = cmp.Or(name[max(0, len(name)-100):], "content")
		if err := handOver(from, root, name); err != nil {
			return err
		}
		return p.call(ctx, func(client *pluginrpc.Client) error { return client.Save(ctx, a, filepath.Join(dir, name)) })
	})
}

// handOver writes an output as it is to be stored.
func handOver(from *output, root *os.Root, name string) error {
	tree := archive.TreeIn(root)
	if from.savedFileByFile() {
		if err := root.Mkdir(name, 0o755); err != nil { // it may have no files
			return err
		}
		return copyFiles(from.source.FS, from.source.Name, tree, name)
	}
	content, err := from.packed(from.format)
	if err != nil {
		return err
	}
	return content.send(func(r io.Reader) error { return tree.WriteFile(name, r) })
}

func (p *plugin) list(ctx context.Context) (keys []string, err error) {
	a := p.describe(&workflow.Artifact{})
	err = p.call(ctx, func(client *pluginrpc.Client) (err error) {
		keys, err = client.List(ctx, a)
		return orNotFound(ctx, client, a, err)
	})
	return keys, err
}

// delete cannot ask who wrote a file, as a plugin keeps no marks. So it looks below the key only in a folder of the workflow's own.
func (p *plugin) delete(ctx context.Context, deletion storeapi.Deletion) error {
	folder := path.Join("/", p.location.Key)
	if folder == "/" {
		return errors.New("its key stands for everything that the plugin keeps, which is never deleted")
	}
	return p.call(ctx, func(client *pluginrpc.Client) error {
		a := p.describe(&workflow.Artifact{})
		keys := []string{p.location.Key}
		if deletion.Loose && deletion.Private {
			below, err := keysBelow(ctx, client, a)
			if err != nil {
				return err
			}
			for _, key := range below {
				if strings.HasPrefix(path.Join("/", key), folder+"/") {
					keys = append(keys, key)
				}
			}
		}
		for _, a.Location.Key = range keys {
			if err := orNotFound(ctx, client, a, client.Delete(ctx, a)); err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
		return nil
	})
}

// keysBelow returns none for a file, and for a plugin that knows no directories.
func keysBelow(ctx context.Context, client *pluginrpc.Client, a *pluginrpc.Artifact) ([]string, error) {
	switch isDirectory, err := client.IsDirectory(ctx, a); {
	case status.Code(err) == codes.Unimplemented:
		return nil, nil
	case err != nil || !isDirectory:
		return nil, err
	}
	return client.List(ctx, a)
}
