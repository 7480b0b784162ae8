package steplog

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// resumeAfter is how long a container may seem to run after the end of its log, before the log is opened again.
const resumeAfter = time.Second

// Read is ReadPod for a container that the Follower is printing. With opts.Follow it goes on where a stream was cut,
// as a kubelet or a proxy may do at any time, until it has read the log once after the container's end.
func (f *Follower) Read(ctx context.Context, pod *corev1.Pod, opts corev1.PodLogOptions, line func(string)) error {
	if !opts.Follow || f.Retain != nil { // nothing stands between us and a throwaway cluster
		return ReadPod(ctx, f.pods, pod, opts, line)
	}
	life := f.lifeOf(containerID{pod.UID, opts.Container})
	mark := &bookmark{line: line, timestamps: opts.Timestamps}
	opts.Timestamps = true
	var earlier error
	for {
		last := life.Err() != nil
		err := ReadPod(ctx, f.pods, pod, opts, mark.pass)
		switch unavailable := errors.Is(err, ErrGone) || errors.Is(err, ErrNotStarted); {
		case unavailable && mark.resumed:
			return earlier
		case unavailable || last || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
			return err
		}
		select {
		case <-life.Done():
		case <-time.After(resumeAfter):
		case <-ctx.Done():
			return err
		}
		if errors.Is(context.Cause(life), ErrGone) { // another pod may have its name by now
			return err
		}
		earlier = err
		mark.resume(&opts)
	}
}

// A bookmark passes on the lines of a log that have times, each once, over several streams.
type bookmark struct {
	line       func(string)
	timestamps bool

	// last is the time of the last line that was passed on, and count how many in a row had that time.
	// Those of stdout and stderr may be out of order, so latest may be later.
	last, latest time.Time
	count        int
	// A stream that is resumed begins up to a second early. It is repeating until its first new line,
	// which comes after another toRepeat lines of the last time.
	resumed, repeating bool
	toRepeat           int
}

func (b *bookmark) resume(opts *corev1.PodLogOptions) {
	b.resumed, b.repeating, b.toRepeat = true, true, b.count
	if b.count > 0 {
		opts.SinceTime, opts.TailLines = new(metav1.NewTime(b.last)), nil
	}
}

func (b *bookmark) pass(stamped string) {
	stamp, text, _ := strings.Cut(stamped, " ")
	at, err := time.Parse(time.RFC3339Nano, stamp)
	if err != nil { // the rest of a long line
		if !b.repeating {
			b.line(stamped)
		}
		return
	}
	switch {
	case at.After(b.latest): // it is new, even if rotation has taken the last line
		b.latest, b.toRepeat = at, 0
	case b.toRepeat > 0:
		if at.Equal(b.last) {
			b.toRepeat--
		}
		return
	}
	if !at.Equal(b.last) {
		b.last, b.count = at, 0
	}
	b.count++
	b.repeating = false
	if b.timestamps {
		text = stamped
	}
	b.line(text)
}
