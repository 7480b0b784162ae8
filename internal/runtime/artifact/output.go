package artifact

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"sync/atomic"
	"syscall"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
	"github.com/tiphys-io/tiphys/workflow"
)

const pipeBuffer = 256 << 10

// An output is a file or directory that is about to be saved.
type output struct {
	source archive.Source
	info   fs.FileInfo
	// format is the one that the artifact names, or "".
	format storeapi.Format
	level  int
}

func missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func newOutput(a *workflow.Artifact, fsys fs.FS, name string) (*output, error) {
	shown := cmp.Or(a.Path, name)
	info, err := fs.Stat(fsys, name)
	switch {
	case missing(err):
		return nil, fmt.Errorf("%s: %w", shown, ErrNotFound)
	case err != nil:
		return nil, err
	case !info.IsDir() && !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file or a directory", shown)
	}
	top := path.Base(shown)
	if top == "/" || top == "." || top == ".." {
		top = a.Name
	}
	o := &output{
		source: archive.Source{FS: fsys, Name: name, Top: top}, info: info, format: formatOf(a.Archive),
		level: archive.DefaultLevel,
	}
	if o.format == storeapi.FormatTar && a.Archive.Tar.CompressionLevel != nil {
		o.level = int(*a.Archive.Tar.CompressionLevel)
	}
	return o, nil
}

// savedFileByFile reports whether the output is a directory whose files are stored unpacked.
func (o *output) savedFileByFile() bool { return o.format == storeapi.FormatFile && o.info.IsDir() }

// packed returns the output as one file, which is a tar archive if the format is "".
func (o *output) packed(format storeapi.Format) (payload, error) {
	switch {
	case format == storeapi.FormatFile && o.info.IsDir():
		return payload{}, errors.New("it takes one file, so a directory needs `archive: tar` or `archive: zip`")
	case format == storeapi.FormatFile:
		return o.file(o.source.Name, o.info.Size()), nil
	case format == storeapi.FormatZip:
		return produced(o.source.WriteZip), nil
	}
	return produced(func(w io.Writer) error { return o.source.WriteTar(w, o.level) }), nil
}

// A payload is bytes that can be read once for each try.
type payload struct {
	open func() (io.ReadCloser, error)
	// size is negative if it is not known beforehand.
	size int64
}

func (o *output) file(name string, size int64) payload {
	return payload{size: size, open: func() (io.ReadCloser, error) {
		file, err := o.source.FS.Open(name)
		if err != nil {
			return nil, err
		}
		return struct {
			io.Reader
			io.Closer
		}{io.LimitReader(file, size), file}, nil
	}}
}

func produced(write func(io.Writer) error) payload {
	return payload{size: -1, open: func() (io.ReadCloser, error) {
		reader, writer := io.Pipe()
		go func() {
			buffered := bufio.NewWriterSize(writer, pipeBuffer)
			err := write(buffered)
			if err == nil {
				err = buffered.Flush()
			}
			writer.CloseWithError(err)
		}()
		return reader, nil
	}}
}

// send opens the payload and passes it to use. An error in reading it takes precedence over the error of use.
func (p payload) send(use func(io.Reader) error) error {
	content, err := p.open()
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	watched := &watchedReader{reader: content}
	err = use(watched)
	if failure := watched.failure.Load(); failure != nil {
		return *failure
	}
	return err
}

// watchedReader may be read by an HTTP transport even after its request has returned.
type watchedReader struct {
	reader  io.Reader
	failure atomic.Pointer[error]
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.failure.Store(new(err))
	}
	return n, err
}
