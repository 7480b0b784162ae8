// Package logging sets up logrus, and routes into it what the Kubernetes libraries log through klog.
package logging

import (
	"fmt"

	"github.com/go-logr/logr"
	"github.com/sirupsen/logrus"
	"k8s.io/klog/v2"
)

// Configure sets the level (debug, info, warn, error) and format (text, json) of logrus' standard logger.
func Configure(level, format string) error {
	parsed, err := logrus.ParseLevel(level)
	if err != nil {
		return fmt.Errorf("log level %q: want debug, info, warn or error", level)
	}
	switch format {
	case "text":
		logrus.SetFormatter(&logrus.TextFormatter{FullTimestamp: true})
	case "json":
		logrus.SetFormatter(&logrus.JSONFormatter{})
	default:
		return fmt.Errorf("log format %q: want text or json", format)
	}
	logrus.SetLevel(parsed)
	klog.SetLogger(logr.New(sink{logrus.NewEntry(logrus.StandardLogger())}))
	return nil
}

// sink implements logr.LogSink.
type sink struct{ entry *logrus.Entry }

func (sink) Init(logr.RuntimeInfo) {}

func (s sink) Enabled(verbosity int) bool {
	return verbosity == 0 && s.entry.Logger.IsLevelEnabled(logrus.InfoLevel)
}

func (s sink) Info(_ int, message string, pairs ...any) { s.with(pairs).Info(message) }

func (s sink) Error(err error, message string, pairs ...any) {
	entry := s.with(pairs)
	if err != nil {
		entry = entry.WithError(err)
	}
	entry.Error(message)
}

func (s sink) WithValues(pairs ...any) logr.LogSink { return sink{s.with(pairs)} }

func (s sink) WithName(name string) logr.LogSink { return sink{s.entry.WithField("logger", name)} }

func (s sink) with(pairs []any) *logrus.Entry {
	fields := make(logrus.Fields, len(pairs)/2)
	for i := 0; i+1 < len(pairs); i += 2 {
		fields[fmt.Sprint(pairs[i])] = fmt.Sprint(pairs[i+1])
	}
	return s.entry.WithFields(fields)
}
