package lookup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/kube/podexec"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// errNoLogs means that a report is only in a log, which the controller may not read.
var errNoLogs = errors.New("the container that held it has ended, and the controller lacks the right to get pods/log")

// Reports reads the reports that are too large for a termination message.
type Reports struct {
	Core corev1client.PodsGetter
	Exec *podexec.Client
}

// Read also says whether its answer is final. If not, the report is still being written, or is out of reach for now.
func (r Reports) Read(ctx context.Context, namespace string, need facts.LogNeed, pod *corev1.Pod) (log facts.Log, final bool) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	data, err := r.read(ctx, namespace, need)
	// A kubelet that has just restarted says "not found" too, until it has heard of its pods again.
	lost := errors.Is(err, errNoLogs) || apierrors.IsBadRequest(err) ||
		apierrors.IsNotFound(err) && (pod == nil || pod.DeletionTimestamp != nil)
	whole := err == nil && (!need.Growing || int64(bytes.Count(data, []byte("\n"))) >= need.Lines)
	return facts.Log{Data: data, Err: err}, lost || whole
}

// read asks the courier itself if it may not read its log. Argo's roles allow pods/exec, and not pods/log.
func (r Reports) read(ctx context.Context, namespace string, need facts.LogNeed) ([]byte, error) {
	reply := r.Core.Pods(namespace).GetLogs(need.Pod, &corev1.PodLogOptions{
		Container: need.Container, TailLines: &need.Lines, LimitBytes: new(int64(maxLogBytes)),
	}).Do(ctx)
	data, _ := reply.Raw()
	if err := reply.Error(); !apierrors.IsForbidden(err) {
		return data, err
	}
	data, err := r.ask(ctx, namespace, need)
	if err != nil && !need.Growing {
		return nil, errNoLogs
	}
	return data, err
}

func (r Reports) ask(ctx context.Context, namespace string, need facts.LogNeed) ([]byte, error) {
	var report bytes.Buffer
	result, err := r.Exec.Stream(ctx, namespace, need.Pod, need.Container, engine.PrintCommand(), nil, func(stdout io.Reader) {
		_, _ = io.CopyN(&report, stdout, maxLogBytes) // a report that is cut short fails its checksum
		_, _ = io.Copy(io.Discard, stdout)
	})
	switch {
	case err != nil:
		return nil, err
	case result.ExitCode != 0:
		return nil, fmt.Errorf("container %q exited with code %d when it was asked: %s", need.Container, result.ExitCode, result.Stderr)
	}
	return report.Bytes(), nil
}
