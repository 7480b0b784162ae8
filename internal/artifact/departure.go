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

	"github.com/tiphys-io/tiphys/internal/artifact/archive"
	"github.com/tiphys-io/tiphys/internal/store/api"
	"github.com/tiphys-io/tiphys/workflow"
)

const pipeBuffer = 256 << 10

// A departure is an output on its way.
type departure struct {
	source archive.Source
	info   fs.FileInfo
	// asked is the format that the artifact names, if it does.
	asked api.Format
	level int
}

func missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func newDeparture(a *workflow.Artifact, fsys fs.FS, name string) (*departure, error) {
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
	d := &departure{source: archive.Source{FS: fsys, Name: name, Top: top}, info: info, asked: formatOf(a.Archive), level: archive.DefaultLevel}
	if d.asked == api.FormatTar && a.Archive.Tar.CompressionLevel != nil {
		d.level = int(*a.Archive.Tar.CompressionLevel)
	}
	return d, nil
}

// loose reports whether the output is a directory whose files go one by one.
func (d *departure) loose() bool { return d.asked == api.FormatFile && d.info.IsDir() }

// packed returns the output as one file, which is a tar archive if the format is "".
func (d *departure) packed(format api.Format) (payload, error) {
	switch {
	case format == api.FormatFile && d.info.IsDir():
		return payload{}, errors.New("it takes one file, so a directory needs `archive: tar` or `archive: zip`")
	case format == api.FormatFile:
		return d.file(d.source.Name, d.info.Size()), nil
	case format == api.FormatZip:
		return produced(d.source.WriteZip), nil
	}
	return produced(func(w io.Writer) error { return d.source.WriteTar(w, d.level) }), nil
}

// A payload is bytes that can be read once for each try.
type payload struct {
	open func() (io.ReadCloser, error)
	// size is negative if it is not known beforehand.
	size int64
}

func (d *departure) file(name string, size int64) payload {
	return payload{size: size, open: func() (io.ReadCloser, error) {
		file, err := d.source.FS.Open(name)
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

// send has use read the payload once. If that reading fails, its error is the result, whatever use made of it.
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
