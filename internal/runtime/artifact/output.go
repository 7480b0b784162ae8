package artifact

import (
	"bufio"
	"cmp"
	"context"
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
	artifact *workflow.Artifact
	source   archive.Source
	info     fs.FileInfo
	// format is the one that the artifact names, or "".
	format storeapi.Format
	level  int
}

func missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func newOutput(a *workflow.Artifact, source archive.Source) (*output, error) {
	shown := cmp.Or(a.Path, source.Name)
	info, err := fs.Stat(source.FS, source.Name)
	switch {
	case missing(err):
		return nil, fmt.Errorf("%s: %w", shown, ErrNotFound)
	case err != nil:
		return nil, err
	case !info.IsDir() && !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file or a directory", shown)
	}
	source.Top = path.Base(shown)
	if source.Top == "/" || source.Top == "." || source.Top == ".." {
		source.Top = a.Name
	}
	o := &output{artifact: a, source: source, info: info, format: formatOf(a.Archive), level: archive.DefaultLevel}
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
	watched := &stickyReader{reader: content}
	err = use(watched)
	return cmp.Or(watched.failure(), err)
}

// upload sends the payload afresh for each try.
func (m *Mover) upload(ctx context.Context, content payload, put func(io.Reader) error) error {
	return m.retry(ctx, func() error { return content.send(put) })
}

// stickyReader repeats its first error, and keeps it for whoever must tell a broken source from the failure that it caused.
// An HTTP transport may read it even after its request has returned.
type stickyReader struct {
	reader io.Reader
	err    atomic.Pointer[error]
}

func (s *stickyReader) Read(p []byte) (int, error) {
	if err := s.err.Load(); err != nil {
		return 0, *err
	}
	n, err := s.reader.Read(p)
	if err != nil {
		s.err.Store(new(err))
	}
	return n, err
}

func (s *stickyReader) failure() error {
	if err := s.err.Load(); err != nil && !errors.Is(*err, io.EOF) {
		return *err
	}
	return nil
}
