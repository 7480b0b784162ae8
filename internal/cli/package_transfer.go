package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
	storeclient "github.com/tiphys-io/tiphys/internal/store/client"
)

// standardStream is the path that means stdin or stdout.
const standardStream = "-"

func newUploadCommand(cluster *storeFlags) *cobra.Command {
	var upload storeclient.Upload
	cmd := &cobra.Command{
		Use:   "upload NAME@VERSION PATH",
		Short: "Publish a file or a directory as a version of a package",
		Long: `Publish a file, a directory or, with "-", standard input. A version never changes:
the same content succeeds again, and other content is a conflict.`,
		Example: `  tiphys package upload model@1.2.0 ./model.onnx --description "Ranks search results" -p f1=0.93`,
		Args: cobra.MatchAll(argumentCount(2, 2), func(_ *cobra.Command, args []string) error {
			if !hasVersion(args[0]) {
				return fmt.Errorf("%q: give the upload a version, as in model@1.2.0", args[0])
			}
			return upload.Check()
		}),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, args []string) error {
			return call.upload(ctx, args[1], upload)
		}),
	}
	addMetadataFlags(cmd, &upload.Metadata)
	return cmd
}

func (c *storeCall) upload(ctx context.Context, path string, upload storeclient.Upload) error {
	content, err := c.openContent(path, &upload)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	defer context.AfterFunc(ctx, func() { _ = content.Close() })()
	meter := display.NewMeter(c.cmd.ErrOrStderr(), "Uploading "+c.ref.String(), upload.Size, time.Now)
	p, err := c.store.PutPackage(ctx, c.ref, io.TeeReader(content, meter), upload)
	meter.Close()
	if err != nil {
		return err
	}
	given := upload.Description != "" || upload.Contact != "" || len(upload.Properties) > 0
	differs := p.Description != upload.Description || p.Contact != upload.Contact || !maps.Equal(p.Properties, upload.Properties)
	if given && differs {
		c.note("This version was there already and keeps its metadata, which tiphys package update-metadata changes.")
	}
	return c.write(fmt.Sprintf("%s uploaded: %s, SHA-256 %s", c.ref, storeapi.FormatSize(p.Size), display.Clean(p.SHA256)))
}

// openContent sets the upload's format, and its size if that is known. A directory gives
// the same bytes as when a step publishes it.
func (c *storeCall) openContent(path string, upload *storeclient.Upload) (io.ReadCloser, error) {
	if path == standardStream {
		return piped(func(w io.Writer) error {
			_, err := io.Copy(w, c.cmd.InOrStdin())
			return err
		}), nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		upload.Format = storeapi.FormatTar
		source := archive.Source{FS: os.DirFS(path), Name: ".", Top: c.ref.Name, Reproducible: true}
		return piped(func(w io.Writer) error { return source.WriteTar(w, archive.DefaultLevel) }), nil
	}
	if info.Mode().IsRegular() {
		upload.Size = info.Size()
	}
	return os.Open(path)
}

// piped reads what produce writes. Closing it unblocks a read.
func piped(produce func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(produce(w)) }()
	return r
}

type downloadOptions struct{ raw, force bool }

func newDownloadCommand(cluster *storeFlags) *cobra.Command {
	var opts downloadOptions
	cmd := &cobra.Command{
		Use:   "download NAME[@VERSION] [PATH]",
		Short: "Fetch a version of a package, and verify its checksum",
		Long: `Fetch a package to PATH, or under its own name into PATH if that is a directory, which is
the current one by default. Nothing appears there unless the checksum matches. With "-",
the stored bytes go to standard output, and the exit code tells whether they matched.`,
		Example: `  tiphys package download model@1.2.0 ./model.onnx
  tiphys package download code    # the latest version, to ./code`,
		Args: argumentCount(1, 2),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, args []string) error {
			return call.download(ctx, append(args, ".")[1], opts)
		}),
	}
	cmd.Flags().BoolVar(&opts.raw, "raw", false, "keep a directory's archive as it is stored")
	cmd.Flags().BoolVar(&opts.force, "force", false, "replace a file that is there, though never a directory")
	return cmd
}

func (c *storeCall) download(ctx context.Context, dest string, opts downloadOptions) (err error) {
	if dest != standardStream {
		if dest, err = destination(dest, c.ref.Name, opts.force); err != nil {
			return err
		}
	}
	download, err := c.store.GetPackage(ctx, c.ref)
	if err != nil {
		return err
	}
	defer func() { _ = download.Close() }()
	c.ref.Version = download.Version
	meter := display.NewMeter(c.cmd.ErrOrStderr(), "Downloading "+c.ref.String(), download.Size, time.Now)
	content := io.TeeReader(download, meter)
	if opts.raw {
		download.Format = storeapi.FormatFile
	}
	if dest == standardStream {
		_, err = io.Copy(c.cmd.OutOrStdout(), content)
	} else {
		err = save(content, download.Format, dest)
	}
	meter.Close()
	if err != nil || dest == standardStream {
		return err
	}
	return c.write(display.Clean(fmt.Sprintf("%s downloaded to %s: %s, SHA-256 %s verified",
		c.ref, dest, storeapi.FormatSize(download.Size), download.SHA256)))
}

// destination returns the path to download to, or an error if something is in the way.
func destination(path, name string, force bool) (string, error) {
	if path == "" {
		return "", errors.New("the path to download to is empty")
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() || os.IsPathSeparator(path[len(path)-1]) {
		path = filepath.Join(path, name)
	}
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return path, nil
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s exists and is not a plain file: choose another path", path)
	case !force:
		return "", fmt.Errorf("%s exists: choose another path, or pass --force", path)
	}
	return path, nil
}

// save writes content to a temporary directory beside dest, and moves it to dest once all is read and verified.
func save(content io.Reader, format storeapi.Format, dest string) error {
	if err := os.MkdirAll(filepath.Dir(dest), 0o777); err != nil {
		return err
	}
	stage, err := os.MkdirTemp(filepath.Dir(dest), ".tiphys-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(stage) }()
	// An archive too is verified before anything is unpacked.
	result := filepath.Join(stage, "stored")
	file, err := os.Create(result)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := cmp.Or(err, file.Close()); err != nil {
		return err
	}
	if format == storeapi.FormatTar || format == storeapi.FormatZip {
		if result, err = unpack(result, format, filepath.Join(stage, "unpacked")); err != nil {
			return fmt.Errorf("unpack it as a %s archive (--raw would not): %w", format, err)
		}
	}
	return os.Rename(result, dest)
}

// unpack returns the path, in or at dir, of what the archive stands for.
func unpack(stored string, format storeapi.Format, dir string) (string, error) {
	file, err := os.Open(stored)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	if format == storeapi.FormatZip {
		err = archive.ExtractZip(stored, dir)
	} else {
		err = archive.ExtractTar(file, dir)
	}
	if err != nil {
		return "", err
	}
	return archive.Unwrap(dir)
}
