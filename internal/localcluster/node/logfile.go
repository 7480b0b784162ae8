package node

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// A log file has one record to a line: a time of fixed width, a tag and the text.
const (
	timeLayout = "2006-01-02T15:04:05.000000000Z"
	tagLine    = 'F' // The text ended in a newline.
	tagPartial = 'P' // It did not: the stream ended, or the line is longer than maxRecordText.

	maxRecordText = 1 << 20
)

// logStore knows which log files are still being written.
type logStore struct {
	// maxSize is the size at which a log is rotated, or 0 for never.
	maxSize int

	mu   sync.Mutex
	open map[string]*logFile
}

func (s *logStore) create(path string) (*logFile, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// Under the lock, so that no reader finds the file and takes it for finished.
	s.mu.Lock()
	defer s.mu.Unlock()
	log := &logFile{store: s, out: rotatingWriter{path: path, maxSize: s.maxSize}, grown: make(chan struct{})}
	if err := log.out.create(0); err != nil {
		return nil, err
	}
	log.stdout.log, log.stderr.log = log, log
	s.open[path] = log
	return log, nil
}

// changed returns a channel that closes at the log's next change, or nil if the log is finished.
func (s *logStore) changed(path string) <-chan struct{} {
	s.mu.Lock()
	log := s.open[path]
	s.mu.Unlock()
	if log == nil {
		return nil
	}
	log.mu.Lock()
	defer log.mu.Unlock()
	return log.grown
}

// logFile merges a container's two streams.
type logFile struct {
	store          *logStore
	stdout, stderr logStream

	mu    sync.Mutex
	out   rotatingWriter
	grown chan struct{}
	err   error
}

func (l *logFile) append(records []byte) {
	if len(records) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = l.out.write(records)
	}
	close(l.grown)
	l.grown = make(chan struct{})
}

// close must follow the streams' last writes. It reports any write that failed.
func (l *logFile) close() error {
	l.stdout.flush()
	l.stderr.flush()
	l.store.mu.Lock()
	delete(l.store.open, l.out.path)
	l.store.mu.Unlock()

	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.grown)
	l.grown = nil
	return errors.Join(l.err, l.out.file.Close())
}

// A logStream buffers an unfinished line, so that the other stream cannot break into it.
type logStream struct {
	log     *logFile
	pending []byte
}

// Write never fails: a full disk must not hit the container as a broken pipe.
func (s *logStream) Write(p []byte) (int, error) {
	var records []byte
	now := timestamp()
	for line := range bytes.Lines(p) {
		text, complete := bytes.CutSuffix(line, []byte("\n"))
		s.pending = append(s.pending, text...)
		if complete {
			records = s.takeRecord(records, now, tagLine)
		}
	}
	s.log.append(records)
	if len(s.pending) >= maxRecordText {
		s.flush()
	}
	return len(p), nil
}

func (s *logStream) flush() {
	if len(s.pending) > 0 {
		s.log.append(s.takeRecord(nil, timestamp(), tagPartial))
	}
}

// takeRecord moves the pending text to the end of records.
func (s *logStream) takeRecord(records []byte, now string, tag byte) []byte {
	records = append(append(records, now...), tag)
	records = append(append(records, s.pending...), '\n')
	s.pending = s.pending[:0]
	return records
}

func timestamp() string { return time.Now().UTC().Format(timeLayout) }
