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
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"
	utilexec "k8s.io/utils/exec"
)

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
	obj, err := e.pods.Get(ctx, name, &metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pod, opts := obj.(*corev1.Pod), options.(*corev1.PodExecOptions)
	if err := completeExecOptions(pod, opts); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if e.runner == nil {
		return nil, apierrors.NewBadRequest("this cluster has no node to run commands on")
	}
	if err := e.runner.CheckRunning(pod, opts.Container); err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	return &execSession{runner: e.runner, pod: pod, opts: opts, responder: responder}, nil
}

func completeExecOptions(pod *corev1.Pod, opts *corev1.PodExecOptions) (err error) {
	opts.Container, err = chooseContainer(pod, opts.Container)
	switch {
	case err != nil:
		return err
	case opts.TTY:
		return errors.New("the local cluster has no terminals: run the command without --tty (-t)")
	case len(opts.Command) == 0:
		return errors.New("you must specify at least one command for the container")
	case !opts.Stdin && !opts.Stdout && !opts.Stderr:
		return errors.New("you must specify at least 1 of stdin, stdout, stderr")
	case pod.Spec.NodeName == "":
		return fmt.Errorf("pod %s does not have a host assigned", pod.Name)
	}
	return nil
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

func addExecOptionsConversion(scheme *runtime.Scheme) error {
	convert := func(in, out any, _ conversion.Scope) error {
		query, opts := *in.(*url.Values), out.(*corev1.PodExecOptions)
		opts.Command = query["command"]
		return errors.Join(
			parseQuery(query, "container", &opts.Container, runtime.Convert_Slice_string_To_string),
			parseQuery(query, "stdin", &opts.Stdin, runtime.Convert_Slice_string_To_bool),
			parseQuery(query, "stdout", &opts.Stdout, runtime.Convert_Slice_string_To_bool),
			parseQuery(query, "stderr", &opts.Stderr, runtime.Convert_Slice_string_To_bool),
			parseQuery(query, "tty", &opts.TTY, runtime.Convert_Slice_string_To_bool),
		)
	}
	return scheme.AddConversionFunc((*url.Values)(nil), (*corev1.PodExecOptions)(nil), convert)
}
