package steplog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/download"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// Saved is the copies of one pod's logs that outlast it: those in the built-in history, and those that archiveLogs has made artifacts.
type Saved struct {
	cluster download.Cluster
	wf      *workflow.Workflow
	node    *workflow.Node

	inHistory []storeapi.Log
	// historyErr says why the history could not be asked.
	historyErr error
}

// FindSaved looks for the logs of a node's pod. It finds none in a cluster whose History is nil.
func FindSaved(ctx context.Context, cluster download.Cluster, wf *workflow.Workflow, node *workflow.Node) *Saved {
	s := &Saved{cluster: cluster, wf: wf, node: node}
	if cluster.History == nil {
		return s
	}
	history, err := cluster.History.Client(ctx)
	// A step that a retry from the archive has kept ran under an earlier UID.
	for _, uid := range append([]string{string(wf.UID)}, workflow.RetriedFrom(&wf.ObjectMeta)...) {
		if err == nil && len(s.inHistory) == 0 {
			s.inHistory, err = history.GetLogs(ctx, wf.Namespace, uid, workflow.PodName(&wf.ObjectMeta, node))
		}
	}
	if !client.NoHistory(err) {
		s.historyErr = err
	}
	return s
}

// artifacts returns those that archiveLogs has made, by container.
func (s *Saved) artifacts() map[string]workflow.Artifact {
	logs := map[string]workflow.Artifact{}
	if s.node.Outputs == nil || s.cluster.History == nil {
		return logs
	}
	for _, artifact := range s.node.Outputs.Artifacts {
		if container, isLog := artifact.LogOf(); isLog {
			logs[container] = artifact
		}
	}
	return logs
}

// Containers returns those that have a copy, in the order in which they start. If there are none, the error may say why.
func (s *Saved) Containers() (names []string, err error) {
	for _, log := range s.inHistory {
		names = append(names, log.Container)
	}
	for _, name := range slices.Sorted(maps.Keys(s.artifacts())) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 && s.historyErr != nil {
		return nil, fmt.Errorf("the pod has gone, and the history cannot be asked for its log: %w", s.historyErr)
	}
	return names, nil
}

// Read passes each line of one container's log to line, and reports whether the copy lacks its beginning.
// It returns ErrGone if there is no copy. That of archiveLogs has no times, so it ignores the options that need them.
func (s *Saved) Read(ctx context.Context, opts corev1.PodLogOptions, line func(string)) (truncated bool, err error) {
	i := slices.IndexFunc(s.inHistory, func(log storeapi.Log) bool { return log.Container == opts.Container })
	needsTimes := opts.Timestamps || opts.SinceTime != nil
	if artifact, exists := s.artifacts()[opts.Container]; exists && (i < 0 || s.inHistory[i].Truncated && !needsTimes) {
		if err := s.readArtifact(ctx, artifact, opts, line); err == nil || i < 0 {
			return false, err
		}
	}
	if i < 0 {
		_, err := s.Containers()
		return false, cmp.Or(err, ErrGone)
	}
	return s.inHistory[i].Truncated, scanTail(bytes.NewReader(s.inHistory[i].Data), opts.TailLines, func(stamped string) {
		stamp, text, _ := strings.Cut(stamped, " ")
		at, err := time.Parse(time.RFC3339Nano, stamp)
		switch {
		case err == nil && opts.SinceTime != nil && at.Before(opts.SinceTime.Time):
		case err != nil || opts.Timestamps: // the rest of a long line has no time
			line(stamped)
		default:
			line(text)
		}
	})
}

func (s *Saved) readArtifact(ctx context.Context, artifact workflow.Artifact, opts corev1.PodLogOptions, line func(string)) error {
	dir, err := os.MkdirTemp("", "tiphys-log-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	name := filepath.Join(dir, "log")
	artifact.Archive = &workflow.ArchiveStrategy{None: &workflow.Empty{}}
	if err := s.cluster.Artifact(ctx, s.wf, s.node, artifact, name, nil); err != nil {
		return fmt.Errorf("the pod has gone, and its artifact %s cannot be read: %w", artifact.Name, err)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(scanTail(file, opts.TailLines, line), file.Close())
}

// scanTail is scan for the last count lines, or with nil for all.
func scanTail(log io.Reader, count *int64, line func(string)) error {
	if count == nil {
		return scan(log, line)
	}
	var last []string
	err := scan(log, func(text string) {
		if last = append(last, text); int64(len(last)) > *count {
			last = last[1:]
		}
	})
	for _, text := range last {
		line(text)
	}
	return err
}
