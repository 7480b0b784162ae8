package registry

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"
	utilexec "k8s.io/utils/exec"
)

// LogSource streams the output of a container. opts.Container always names one of the
// pod's containers. An API status error reaches the client as it is.
type LogSource interface {
	Logs(ctx context.Context, pod *corev1.Pod, opts *corev1.PodLogOptions) (io.ReadCloser, error)
}

// podLogs is the pods/log subresource.
type podLogs struct {
	pods   rest.Getter
	source LogSource
}

func (*podLogs) New() runtime.Object               { return &corev1.Pod{} }
func (*podLogs) Destroy()                          {}
func (*podLogs) ProducesMIMETypes(string) []string { return []string{"text/plain"} }
func (*podLogs) ProducesObject(string) any         { return "" }

func (*podLogs) NewGetOptions() (runtime.Object, bool, string) {
	return &corev1.PodLogOptions{}, false, ""
}

func (l *podLogs) Get(ctx context.Context, name string, options runtime.Object) (runtime.Object, error) {
	opts := options.(*corev1.PodLogOptions)
	pod, err := findContainer(ctx, l.pods, name, &opts.Container)
	switch {
	case err != nil:
		return nil, err
	case opts.TailLines != nil && *opts.TailLines < 0:
		return nil, apierrors.NewBadRequest("tailLines must not be negative")
	case opts.LimitBytes != nil && *opts.LimitBytes < 1:
		return nil, apierrors.NewBadRequest("limitBytes must be greater than 0")
	case l.source == nil:
		return nil, apierrors.NewBadRequest("this cluster has no node to read logs from")
	}
	return &logStream{source: l.source, pod: pod, opts: opts}, nil
}

// logStream is a rest.ResourceStreamer.
type logStream struct {
	source LogSource
	pod    *corev1.Pod
	opts   *corev1.PodLogOptions
}

func (*logStream) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (s *logStream) DeepCopyObject() runtime.Object {
	return &logStream{source: s.source, pod: s.pod.DeepCopy(), opts: s.opts.DeepCopy()}
}

func (s *logStream) InputStream(
	ctx context.Context, _, _ string,
) (stream io.ReadCloser, flush bool, mimeType string, err error) {
	logs, err := s.source.Logs(ctx, s.pod, s.opts)
	if err != nil {
		return nil, false, "", err
	}
	// Closing ends a blocked read, so an idle log cannot outlast its request.
	closeLogs := sync.OnceValue(logs.Close)
	context.AfterFunc(ctx, func() { _ = closeLogs() })
	return readCloser{logs, closeLogs}, s.opts.Follow, "text/plain", nil
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }

const (
	noIdleTimeout = 0
	// streamCreationTimeout is also how long a client that left halfway can delay the server's stop.
	streamCreationTimeout = 10 * time.Second
)

// CommandRunner runs commands in containers. It is only asked about containers that the pod has.
type CommandRunner interface {
	// CheckRunning is called before the connection is upgraded, and refuses it with an error.
	CheckRunning(pod *corev1.Pod, container string) error
	// Exec returns the command's exit code, or an error when ctx ends. Any stream may be nil.
	Exec(
		ctx context.Context, pod *corev1.Pod, opts *corev1.PodExecOptions, stdin io.Reader, stdout, stderr io.Writer,
	) (int, error)
}

// podExec is the pods/exec subresource.
type podExec struct {
	pods   rest.Getter
	runner CommandRunner
}

func (*podExec) New() runtime.Object      { return &corev1.PodExecOptions{} }
func (*podExec) Destroy()                 {}
func (*podExec) ConnectMethods() []string { return []string{http.MethodGet, http.MethodPost} }

func (*podExec) NewConnectOptions() (runtime.Object, bool, string) {
	return &corev1.PodExecOptions{}, false, ""
}

func (e *podExec) Connect(
	ctx context.Context, name string, options runtime.Object, responder rest.Responder,
) (http.Handler, error) {
	opts := options.(*corev1.PodExecOptions)
	pod, err := findContainer(ctx, e.pods, name, &opts.Container)
	switch {
	case err != nil:
		return nil, err
	case opts.TTY:
		return nil, apierrors.NewBadRequest("the local cluster has no terminals: run the command without --tty (-t)")
	case len(opts.Command) == 0:
		return nil, apierrors.NewBadRequest("you must specify at least one command for the container")
	case !opts.Stdin && !opts.Stdout && !opts.Stderr:
		return nil, apierrors.NewBadRequest("you must specify at least 1 of stdin, stdout, stderr")
	case pod.Spec.NodeName == "":
		return nil, apierrors.NewBadRequest("pod " + pod.Name + " does not have a host assigned")
	case e.runner == nil:
		return nil, apierrors.NewBadRequest("this cluster has no node to run commands on")
	}
	if err := e.runner.CheckRunning(pod, opts.Container); err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	return &execSession{runner: e.runner, pod: pod, opts: opts, responder: responder}, nil
}

// execSession serves one request, and is its remotecommand.Executor.
type execSession struct {
	runner    CommandRunner
	pod       *corev1.Pod
	opts      *corev1.PodExecOptions
	responder rest.Responder
}

func (s *execSession) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The library would refuse this too, but log an error. kubectl then falls back to SPDY.
	if wsstream.IsWebSocketRequestWithStreamCloseProtocol(r) {
		s.responder.Error(apierrors.NewBadRequest("version 5 of the WebSocket protocol is not served: use SPDY or version 4"))
		return
	}
	streams := &remotecommand.Options{Stdin: s.opts.Stdin, Stdout: s.opts.Stdout, Stderr: s.opts.Stderr}
	remotecommand.ServeExec(boundHijacker{w, r}, r, s, s.pod.Name, string(s.pod.UID), s.opts.Container, s.opts.Command,
		streams, noIdleTimeout, streamCreationTimeout, remotecommand.SupportedStreamingProtocols)
}

func (s *execSession) ExecInContainer(ctx context.Context, _, _, _ string, _ []string,
	stdin io.Reader, stdout, stderr io.WriteCloser, _ bool, _ <-chan remotecommand.TerminalSize, _ time.Duration,
) error {
	code, err := s.runner.Exec(ctx, s.pod, s.opts, stdin, stdout, stderr)
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: code}
	}
	return err
}

// boundHijacker ends a hijacked connection with its request. The HTTP server forgets such a
// connection, so a client that has stopped reading could otherwise keep the server from stopping.
type boundHijacker struct {
	http.ResponseWriter
	request *http.Request
}

func (h boundHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err == nil {
		context.AfterFunc(h.request.Context(), func() { _ = conn.Close() })
	}
	return conn, buffer, err
}

// findContainer reads a pod and checks the name of a container, which it fills in for a pod that has only one.
func findContainer(ctx context.Context, pods rest.Getter, podName string, name *string) (*corev1.Pod, error) {
	obj, err := pods.Get(ctx, podName, &metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pod := obj.(*corev1.Pod)
	var names []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		names = append(names, c.Name)
	}
	switch {
	case *name == "" && len(pod.Spec.Containers) == 1:
		*name = pod.Spec.Containers[0].Name
	case *name == "":
		return nil, apierrors.NewBadRequest(
			fmt.Sprintf("a container name must be specified for pod %s, choose one of: %v", pod.Name, names))
	case !slices.Contains(names, *name):
		return nil, apierrors.NewBadRequest(fmt.Sprintf("container %s is not valid for pod %s", *name, pod.Name))
	}
	return pod, nil
}

// decodeQuery is a conversion from a query to the options of a subresource, whose fields are named by their JSON tags.
func decodeQuery(query, options any, _ conversion.Scope) error {
	var errs []error
	for field, value := range reflect.ValueOf(options).Elem().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		given, ok := (*query.(*url.Values))[name]
		if !ok {
			continue
		}
		var err error
		switch out := value.Addr().Interface().(type) {
		case *[]string:
			*out = given
		case *string:
			err = runtime.Convert_Slice_string_To_string(&given, out, nil)
		case *bool:
			err = runtime.Convert_Slice_string_To_bool(&given, out, nil)
		case **int64:
			err = runtime.Convert_Slice_string_To_Pointer_int64(&given, out, nil)
		case **metav1.Time:
			err = metav1.Convert_Slice_string_To_Pointer_v1_Time(&given, out, nil)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}
