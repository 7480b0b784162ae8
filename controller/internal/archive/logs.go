package archive

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/databases"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	logTimeout = 30 * time.Second
	// LogPatience is how long a pod's release waits for logs that cannot be read or stored. Its Node may be dead.
	LogPatience = 2 * time.Minute
)

// LogSaver copies the logs of pods into the built-in history. It asks the kubelet, so a step needs no container for that.
type LogSaver struct {
	Core      corev1client.PodsGetter
	Databases *databases.Set
	Metrics   *metrics.Metrics
	Clock     clock.PassiveClock
	Log       logrus.FieldLogger

	// failing maps a pod's UID to the time of its first failure.
	failing *utilcache.Expiring
}

// NewLogSaver completes one.
func NewLogSaver(saver LogSaver) *LogSaver {
	saver.failing = utilcache.NewExpiring()
	return &saver
}

// Save is for a pod that is about to be released, and so before pod GC can have it. After an error, it is to be called again.
func (s *LogSaver) Save(ctx context.Context, pod *corev1.Pod) error {
	logs := database.PodLogs{Namespace: pod.Namespace, UID: string(workflow.OwnerUID(pod)), Pod: pod.Name, SavedAt: s.Clock.Now()}
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	containers := containersToSave(pod)
	var err error
	// A pod that never started replaces the logs of an earlier one of its name with none. One that has gone leaves what was saved.
	if logs.Containers, err = s.readAll(ctx, pod, containers); err == nil && (len(logs.Containers) > 0 || len(containers) == 0) {
		err = s.Databases.Logs.Put(ctx, logs)
	}
	if err == nil {
		return nil
	}
	since, known := s.failing.Get(pod.UID)
	if !known {
		since = s.Clock.Now()
		s.failing.Set(pod.UID, since, 3*LogPatience)
	}
	if s.Clock.Since(since.(time.Time)) < LogPatience {
		return fmt.Errorf("saving the pod's logs: %w", err)
	}
	s.Metrics.LogsLost.WithLabelValues("unreadable").Inc()
	s.Log.WithFields(logrus.Fields{"namespace": pod.Namespace, "pod": pod.Name}).WithError(err).Warn("Releasing a pod without its logs")
	return nil
}

func (s *LogSaver) readAll(ctx context.Context, pod *corev1.Pod, containers []string) (logs []storeapi.Log, err error) {
	for _, container := range containers {
		log, err := s.read(ctx, pod, container)
		// A kubelet that has just restarted says "not found" too, until it has heard of its pods again.
		if apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) && s.hasGone(ctx, pod) {
			continue
		}
		if err != nil {
			return nil, err
		}
		logs = append(logs, log)
	}
	return logs, nil
}

func (s *LogSaver) hasGone(ctx context.Context, pod *corev1.Pod) bool {
	if pod.DeletionTimestamp != nil {
		return true
	}
	live, err := s.Core.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	return apierrors.IsNotFound(err) || err == nil && (live.UID != pod.UID || live.DeletionTimestamp != nil)
}

func containersToSave(pod *corev1.Pod) (names []string) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if worthSaving(&status) {
			names = append(names, status.Name)
		}
	}
	return names
}

// worthSaving leaves out the containers that Tiphys adds, unless they have failed.
func worthSaving(status *corev1.ContainerStatus) bool {
	end := status.State.Terminated
	if status.Name == workflow.CourierContainer || end == nil && status.State.Running == nil {
		return false
	}
	return !workflow.IsHelperContainer(status.Name) || end != nil && end.ExitCode != 0
}

func (s *LogSaver) read(ctx context.Context, pod *corev1.Pod, container string) (storeapi.Log, error) {
	options := &corev1.PodLogOptions{Container: container, Timestamps: true}
	stream, err := s.Core.Pods(pod.Namespace).GetLogs(pod.Name, options).Stream(ctx)
	if err != nil {
		return storeapi.Log{}, err
	}
	defer func() { _ = stream.Close() }()
	end := &tail{size: int(s.Databases.History.LogSize)}
	if _, err := io.Copy(end, stream); err != nil {
		return storeapi.Log{}, err
	}
	data, truncated := end.lines()
	return storeapi.Log{Container: container, Data: data, Truncated: truncated}, nil
}

// tail keeps the end of what is written to it, in at most about twice that much memory.
type tail struct {
	size int
	data []byte
}

func (t *tail) Write(p []byte) (int, error) {
	if kept := t.size + 1; len(t.data) > 2*kept { // one byte more tells whether the first line is whole
		t.data = t.data[:copy(t.data, t.data[len(t.data)-kept:])]
	}
	t.data = append(t.data, p...)
	return len(p), nil
}

// lines begins with a whole line, unless the last one alone is too long.
func (t *tail) lines() (data []byte, truncated bool) {
	if len(t.data) <= t.size {
		return t.data, false
	}
	data = t.data[len(t.data)-t.size-1:]
	if _, rest, _ := bytes.Cut(data, []byte("\n")); len(rest) > 0 {
		return rest, true
	}
	return data[1:], true
}
