package artifact

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/pluginrpc"
)

// diskPlugin keeps artifacts in a directory. It works only with the configuration "good".
type diskPlugin string

func (d diskPlugin) path(a *pluginrpc.Artifact) (string, error) {
	if a.Location.Configuration != "good" {
		return "", errors.New(`secrets "keys" not found`)
	}
	return filepath.Join(string(d), a.Location.Key), nil
}

func copyPath(from, to string) error {
	if isDirectory(from) {
		return os.CopyFS(to, os.DirFS(from))
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.WriteFile(to, data, 0o600))
}

func (d diskPlugin) Load(_ context.Context, a *pluginrpc.Artifact, to string) error {
	from, err := d.path(a)
	if err != nil {
		return err
	}
	return copyPath(from, to)
}

func (d diskPlugin) Save(_ context.Context, a *pluginrpc.Artifact, from string) error {
	to, err := d.path(a)
	if err != nil {
		return err
	}
	return copyPath(from, to)
}

func (d diskPlugin) Delete(_ context.Context, a *pluginrpc.Artifact) error {
	name, err := d.path(a)
	if err != nil || isDirectory(name) {
		return err
	}
	return os.Remove(name)
}

func (d diskPlugin) IsDirectory(_ context.Context, a *pluginrpc.Artifact) (bool, error) {
	name, err := d.path(a)
	return isDirectory(name), err
}

func (d diskPlugin) List(_ context.Context, a *pluginrpc.Artifact) (keys []string, err error) {
	err = fs.WalkDir(os.DirFS(string(d)), a.Location.Key, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			keys = append(keys, name)
		}
		return err
	})
	return keys, err
}

func (diskPlugin) Open(context.Context, *pluginrpc.Artifact) (io.ReadCloser, error) {
	return nil, errors.ErrUnsupported
}

// withPlugin serves the plugin "disk", and returns where it keeps its files.
func (b *bench) withPlugin() (kept string) {
	kept = b.TempDir()
	b.servePlugin(diskPlugin(kept))
	return kept
}

func (b *bench) servePlugin(plugin pluginrpc.Mover) {
	var err error
	b.Plugins, err = os.MkdirTemp("", "plugins") // a test's own directory has too long a name for a socket
	b.must(err)
	b.Cleanup(func() { _ = os.RemoveAll(b.Plugins) })
	b.must(os.Mkdir(b.Plugins+"/disk", 0o777))
	listener, err := net.Listen("unix", artifactplugin.Socket(b.Plugins, "disk"))
	b.must(err)
	server := pluginrpc.NewServer(plugin)
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(server.Stop)
}

// A scriptedPlugin answers Load and Save with a function.
type scriptedPlugin struct {
	diskPlugin
	answer func(a *pluginrpc.Artifact, path string) error
}

func (s scriptedPlugin) Load(_ context.Context, a *pluginrpc.Artifact, to string) error {
	return s.answer(a, to)
}

func (s scriptedPlugin) Save(_ context.Context, a *pluginrpc.Artifact, from string) error {
	return s.answer(a, from)
}

func onDiskPlugin(key string) string {
	return "plugin: {name: disk, configuration: good, key: '" + key + "'}"
}

func TestPluginMovesFilesAndDirectories(t *testing.T) {
	b := newBench(t)
	kept := b.withPlugin()
	for _, strategy := range []string{"", ", archive: {none: {}}", ", archive: {zip: {}}"} {
		for _, content := range []files{oneFile, directory} {
			b.must(os.RemoveAll(kept + "/run"))
			b.must(b.save(onDiskPlugin("run/out")+strategy, content))
			b.loads(onDiskPlugin("run/out")+strategy, content)
		}
	}
	if left, _ := os.ReadDir(b.Plugins + "/disk"); len(left) != 1 {
		t.Errorf("beside the socket are left %v", left)
	}

	b.must(b.save(onDiskPlugin("plain")+", archive: {none: {}}", oneFile))
	if info, err := os.Stat(b.loads(onDiskPlugin("plain"), oneFile)); err != nil || info.Mode() != 0o666 {
		t.Errorf("an input that is one file has %v, %v", info, err)
	}
}

func TestPluginIsGivenNoLink(t *testing.T) {
	b := newBench(t)
	kept, dir := b.withPlugin(), t.TempDir()
	b.write(dir, files{"out/a": "1", "token": "the plugin's own"})
	b.must(os.Symlink(dir+"/token", dir+"/out/link"))
	b.must(b.Save(t.Context(), b.artifact(onDiskPlugin("k")+", archive: {none: {}}"), os.DirFS(dir), "out", nil))
	if entries, _ := os.ReadDir(kept + "/k"); len(entries) != 1 {
		t.Errorf("the plugin got %v", entries)
	}
}

func TestPluginIsToldWhichOutputItSaves(t *testing.T) {
	b := newBench(t)
	told := make(chan []string, 1)
	b.servePlugin(scriptedPlugin{answer: func(a *pluginrpc.Artifact, _ string) error {
		told <- []string{a.Name, a.Path, a.Location.Key}
		return nil
	}})
	b.must(b.save(onDiskPlugin("k")+", path: /out", oneFile))
	b.same("the name, path and key", <-told, []string{"a", "/out", "k"})
}

func TestNoLinkOfAPluginLeadsToTheAgentsFiles(t *testing.T) {
	own := t.TempDir()
	for name, link := range map[string]func(to string) error{
		"the file": func(to string) error { return os.Symlink(own+"/content", to) },
		"its directory": func(to string) error {
			return errors.Join(os.Remove(filepath.Dir(to)), os.Symlink(own, filepath.Dir(to)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.write(own, files{"content": "the agent's own"})
			b.servePlugin(scriptedPlugin{answer: func(_ *pluginrpc.Artifact, to string) error { return link(to) }})
			if dest, err := b.load(onDiskPlugin("k")); err == nil {
				t.Errorf("the input is %v", b.read(dest))
			}
		})
	}
}

func TestOnlyAMissingKeyOfAPluginIsNotFound(t *testing.T) {
	b := newBench(t)
	b.withPlugin()
	b.notFound(b.loadError(onDiskPlugin("absent")))
	b.fails(b.loadError("plugin: {name: disk, configuration: bad, key: absent}"), `key "absent" of plugin "disk": secrets "keys" not found`)
	b.fails(b.loadError(onDiskPlugin("")), "plugin.key is empty")
}

func TestPluginThatDoesNotAnswerIsNamed(t *testing.T) {
	b := newBench(t)
	b.withPlugin()
	b.RetryFor = 10 * time.Millisecond
	socket := artifactplugin.Socket(b.Plugins, "disk")
	b.must(os.Remove(socket))
	b.fails(b.loadError(onDiskPlugin("k")), `has not opened its socket `+socket+` within 10ms: see the log of container "artifact-plugin-disk"`)

	b.must(os.WriteFile(socket, nil, 0o600)) // as one that died leaves it
	b.fails(b.save(onDiskPlugin("k"), oneFile), "gave up after")
}

func TestPluginListsAndDeletes(t *testing.T) {
	b := newBench(t)
	kept := b.withPlugin()
	b.write(kept, files{"own/a": "1", "own/sub/b": "2", "owner": "3", "shared/c": "4", "file": "5"})
	d, err := b.driverFor(&b.artifact(onDiskPlugin("own")).ArtifactLocation)
	b.must(err)
	keys, err := d.(lister).list(t.Context())
	b.must(err)
	b.same("the keys", keys, []string{"own/a", "own/sub/b"})

	bucket := &b.artifact(onDiskPlugin("")).ArtifactLocation
	for _, deletion := range []storeapi.Deletion{{Key: "own", Loose: true, Private: true}, {Key: "shared", Loose: true}, {Key: "file"}, {Key: "gone"}} {
		b.must(b.Delete(t.Context(), bucket, deletion))
	}
	b.fails(b.Delete(t.Context(), bucket, storeapi.Deletion{Key: "./"}), "never deleted")
	b.holds(kept, files{"owner": "3", "shared/c": "4"})
}
