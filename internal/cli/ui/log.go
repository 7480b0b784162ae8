package ui

import (
	"cmp"
	"context"
	"net/url"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/steplog"
)

const (
	// logTail is as many lines as the page keeps.
	logTail = 5000
	// maxLogLine is in bytes.
	maxLogLine     = 8 << 10
	minLogInterval = 50 * time.Millisecond
)

// A logStart comes before the lines.
type logStart struct {
	Containers []string `json:"containers,omitempty"`
	// Container is the one that is read.
	Container string `json:"container,omitempty"`
	Tail      int    `json:"tail"`
}

type logLines struct {
	Lines []string `json:"lines"`
}

// A logSender sends lines in batches, and drops those that the page would not keep, so that no step can flood it.
type logSender struct {
	out    *stream
	mu     sync.Mutex
	unsent []string
}

func (l *logSender) add(line string) {
	// A progress bar redraws itself after each carriage return. Keep the last, as a terminal would.
	line = strings.TrimRight(line, "\r")
	line = line[strings.LastIndexByte(line, '\r')+1:]
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsent = append(l.unsent, display.Clean(shorten(line, maxLogLine)))
	l.unsent = l.unsent[max(0, len(l.unsent)-logTail):]
}

func (l *logSender) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unsent) > 0 {
		l.out.send(logLines{l.unsent})
		l.unsent = nil
	}
}

func (s *Server) followLog(ctx context.Context, query url.Values, out *stream) error {
	wf, node, err := s.readNode(ctx, query)
	if err != nil {
		return err
	} else if node == nil {
		return steplog.ErrNotStarted
	}
	log, err := steplog.Find(ctx, s.core.Pods(wf.Namespace), s.downloads(), wf, node)
	if err != nil {
		return err
	}
	opts := corev1.PodLogOptions{Container: query.Get("container"), Follow: true, TailLines: new(int64(logTail))}
	out.send(logStart{Containers: log.Containers, Container: cmp.Or(opts.Container, log.Default), Tail: logTail})
	sender := &logSender{out: out}
	defer sender.flush()
	added := out.whenFired(ctx, minLogInterval, sender.flush)
	return log.Read(ctx, opts, func(line string) {
		sender.add(line)
		added.fire()
	})
}
