package node

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Logs streams the output of one of pod's containers. With opts.Follow, the stream ends when the container does.
func (n *Node) Logs(ctx context.Context, pod *corev1.Pod, opts *corev1.PodLogOptions) (io.ReadCloser, error) {
	name := opts.Container
	if opts.Previous {
		return nil, badRequest("previous terminated container %q in pod %q not found", name, pod.Name)
	}
	log, err := openRotated(n.podDir(pod.UID).log(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, noLogError(pod, name)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	pipe, out := io.Pipe()
	go func() {
		defer log.close()
		_ = out.CloseWithError(n.copyLog(ctx, out, log, opts))
	}()
	stream := &logReader{Reader: pipe, pipe: pipe, cancel: cancel}
	if opts.LimitBytes != nil {
		stream.Reader = io.LimitReader(pipe, *opts.LimitBytes)
	}
	return stream, nil
}

type logReader struct {
	io.Reader
	pipe   *io.PipeReader
	cancel context.CancelFunc
}

func (r *logReader) Close() error {
	r.cancel()
	return r.pipe.Close()
}

func noLogError(pod *corev1.Pod, name string) error {
	reason := "ContainerCreating"
	if state := storedState(pod, name); state.Waiting != nil {
		reason = state.Waiting.Reason
	} else if state.Terminated != nil {
		return badRequest("container %q in pod %q is terminated", name, pod.Name)
	}
	return badRequest("container %q in pod %q is waiting to start: %s", name, pod.Name, reason)
}

func badRequest(format string, args ...any) error {
	return apierrors.NewBadRequest(fmt.Sprintf(format, args...))
}

func (n *Node) copyLog(ctx context.Context, out io.Writer, log *rotatedReader, opts *corev1.PodLogOptions) error {
	if opts.TailLines != nil {
		if err := log.seekToLastLines(*opts.TailLines); err != nil {
			return err
		}
	}
	printer := newLogPrinter(log, out)
	printer.timestamps = opts.Timestamps
	if opts.SinceSeconds != nil {
		printer.since = time.Now().Add(-seconds(*opts.SinceSeconds)).UTC().Format(timeLayout)
	} else if opts.SinceTime != nil {
		printer.since = opts.SinceTime.UTC().Format(timeLayout)
	}
	for {
		changed := n.logs.changed(log.path) // Before reading, so that no write goes unnoticed.
		if err := printer.printAvailable(); err != nil || !opts.Follow {
			return err
		}
		rotated, err := log.openNewer()
		switch {
		case rotated:
			continue
		case err != nil || changed == nil:
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A logPrinter turns records back into a container's output.
type logPrinter struct {
	in         *bufio.Reader
	out        *bufio.Writer
	timestamps bool
	since      string // In timeLayout, which sorts as text.

	record  []byte // As much of the next record as is written.
	midLine bool
}

func newLogPrinter(in io.Reader, out io.Writer) *logPrinter {
	return &logPrinter{in: bufio.NewReader(in), out: bufio.NewWriterSize(out, 32<<10)}
}

// printAvailable prints every record written so far.
func (p *logPrinter) printAvailable() error {
	for {
		piece, err := p.in.ReadBytes('\n')
		p.record = append(p.record, piece...)
		if errors.Is(err, io.EOF) {
			return p.out.Flush()
		} else if err != nil {
			return err
		}
		if err := p.print(p.record); err != nil {
			return err
		}
		p.record = p.record[:0]
	}
}

func (p *logPrinter) print(record []byte) error {
	const tagAt = len(timeLayout)
	if len(record) <= tagAt+1 {
		return fmt.Errorf("the log holds the damaged record %q", record)
	}
	stamp, tag, text := record[:tagAt], record[tagAt], record[tagAt+1:]
	if string(stamp) < p.since {
		return nil
	}
	if p.timestamps && !p.midLine {
		if _, err := fmt.Fprintf(p.out, "%s ", stamp); err != nil {
			return err
		}
	}
	p.midLine = tag == tagPartial
	if p.midLine {
		text = text[:len(text)-1]
	}
	_, err := p.out.Write(text)
	return err
}
