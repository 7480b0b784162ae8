// Package podexec runs a command in a container through pods/exec, for which it needs the verb create.
//
// It exists because client-go's executors take a status stream that closes empty for exit code 0,
// which is how a broken connection looks. Here only the runtime's own word counts. That rules out
// WebSocket too: the server translates it with one of those executors, and so reports success
// when its own connection to the runtime breaks. SPDY is passed through from end to end.
package podexec

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

const (
	keptOutput    = 1 << 10
	maxStatusSize = 64 << 10

	// pingPeriod keeps proxies and the runtime from closing the connection of a silent command.
	pingPeriod = 5 * time.Second
)

// Client runs commands. It is safe for concurrent use.
type Client struct {
	core      rest.Interface // Only builds URLs.
	transport http.RoundTripper
}

// Result is how a command ended.
type Result struct {
	ExitCode int
	// Stdout and Stderr are the last 1 KiB of each, which need not be valid UTF-8.
	Stdout, Stderr string
}

// New returns a client that ignores config's timeout and rate limit.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0
	config.NextProtos = []string{"http/1.1"} // HTTP/2 cannot upgrade.
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the transport for pods/exec: %w", err)
	}
	core, err := corev1client.NewForConfigAndClient(config, &http.Client{Transport: transport})
	if err != nil {
		return nil, fmt.Errorf("set up the client for pods/exec: %w", err)
	}
	return &Client{core: core.RESTClient(), transport: transport}, nil
}

// Run returns when the command has ended, with whatever exit code. An error means that it could not
// be run or that its end is unknown: it may still be running, also after ctx has ended. A refusal
// by the server wraps an API status error.
func (c *Client) Run(ctx context.Context, namespace, pod, container string, command []string, stdin string) (Result, error) {
	var input io.Reader
	if stdin != "" {
		input = strings.NewReader(stdin)
	}
	return c.run(ctx, namespace, pod, container, command, input, func(stdout io.Reader) string { return tail(stdout, keptOutput) })
}

// Stream is Run for a command to talk to. If ctx ends, read and a read of stdin may outlast it.
func (c *Client) Stream(
	ctx context.Context, namespace, pod, container string, command []string, stdin io.Reader, read func(stdout io.Reader),
) (Result, error) {
	return c.run(ctx, namespace, pod, container, command, stdin, func(stdout io.Reader) string {
		read(stdout)
		return ""
	})
}

// output reads a command's standard output, and returns what is to be kept of it.
type output func(io.Reader) string

func (c *Client) run(ctx context.Context, namespace, pod, container string, command []string, in io.Reader, read output) (Result, error) {
	opts := &corev1.PodExecOptions{Container: container, Command: command, Stdin: in != nil, Stdout: true, Stderr: true}
	result, err := c.exec(ctx, namespace, pod, opts, in, read)
	if err != nil {
		return Result{}, fmt.Errorf("exec in container %q of pod %s/%s: %w", container, namespace, pod, err)
	}
	return result, nil
}

func (c *Client) exec(ctx context.Context, namespace, pod string, opts *corev1.PodExecOptions, in io.Reader, read output) (Result, error) {
	request := c.core.Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(opts, scheme.ParameterCodec)
	if err := request.Error(); err != nil {
		return Result{}, err
	}
	conn, err := c.upgrade(ctx, request.URL())
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = conn.Close() }()

	// Opening a stream can outlast its connection, so ctx is watched from outside.
	var result Result
	done := make(chan error, 1)
	go func() {
		streams, err := spdy.NewClientConnectionWithPings(conn, pingPeriod)
		if err == nil {
			defer func() { _ = streams.Close() }() // It can block on unread input until conn is closed.
			result, err = converse(streams, in, read)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
}

// converse opens the streams, the last of which starts the command, and reads them to their ends.
func converse(conn httpstream.Connection, stdin io.Reader, read output) (Result, error) {
	kinds := []string{corev1.StreamTypeError, corev1.StreamTypeStdout, corev1.StreamTypeStderr}
	if stdin != nil {
		kinds = append(kinds, corev1.StreamTypeStdin)
	}
	streams := map[string]httpstream.Stream{}
	for _, kind := range kinds {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		stream, err := conn.CreateStream(headers)
		if err != nil {
			return Result{}, fmt.Errorf("open the %s stream: %w", kind, err)
		}
		streams[kind] = stream
	}
	if input, ok := streams[corev1.StreamTypeStdin]; ok {
		go send(input, stdin)
	}

	var result Result
	var readers sync.WaitGroup
	readers.Go(func() { result.Stdout = read(streams[corev1.StreamTypeStdout]) })
	readers.Go(func() { result.Stderr = tail(streams[corev1.StreamTypeStderr], keptOutput) })
	status := tail(streams[corev1.StreamTypeError], maxStatusSize)
	readers.Wait()
	var err error
	result.ExitCode, err = exitCode(status)
	return result, err
}

// send stops at an error: the command need not read its input, and the status tells the rest.
func send(stream io.WriteCloser, stdin io.Reader) {
	// Hidden, a reader's WriteTo cannot put all of the input in one frame.
	if _, err := io.Copy(stream, struct{ io.Reader }{stdin}); err == nil {
		_ = stream.Close()
	}
}

// tail reads a stream to its end, which is also how one breaks, and returns its last bytes.
func tail(stream io.Reader, limit int) string {
	var kept []byte
	for chunk := make([]byte, 32<<10); ; {
		n, err := stream.Read(chunk)
		kept = append(kept, chunk[:n]...)
		kept = kept[max(0, len(kept)-limit):]
		if err != nil {
			return string(kept)
		}
	}
}

func exitCode(message string) (int, error) {
	if message == "" {
		return 0, errors.New("the connection closed before the command's end was reported")
	}
	var status metav1.Status
	if err := json.Unmarshal([]byte(message), &status); err != nil {
		return 0, fmt.Errorf("read the report of the command's end: %w", err)
	}
	if status.Status == metav1.StatusSuccess {
		return 0, nil
	}
	if status.Reason == remotecommand.NonZeroExitCodeReason && status.Details != nil {
		for _, cause := range status.Details.Causes {
			if code, err := strconv.Atoi(cause.Message); cause.Type == remotecommand.ExitCodeCauseType && err == nil && code != 0 {
				return code, nil
			}
		}
	}
	if status.Message == "" {
		return 0, fmt.Errorf("the command's end was reported as %q", message)
	}
	return 0, errors.New(status.Message)
}

// upgrade goes through net/http because client-go's SPDY transport ignores ctx while it awaits the
// response, and turns a refusal into plain text.
func (c *Client) upgrade(ctx context.Context, target *url.URL) (net.Conn, error) {
	var conn net.Conn
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { conn = got.Conn }})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(httpstream.HeaderConnection, httpstream.HeaderUpgrade)
	request.Header.Set(httpstream.HeaderUpgrade, spdy.HeaderSpdy31)
	request.Header.Set(httpstream.HeaderProtocolVersion, remotecommand.StreamProtocolV4Name) // The first with exit codes.
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusSwitchingProtocols || conn == nil {
		defer func() { _ = response.Body.Close() }()
		return nil, refusal(response)
	}
	return upgradedConn{conn, response.Body}, nil
}

// upgradedConn reads through the response's body, which holds what arrived with the headers.
type upgradedConn struct {
	net.Conn
	body io.ReadCloser
}

func (c upgradedConn) Read(p []byte) (int, error) { return c.body.Read(p) }
func (c upgradedConn) Close() error               { return c.body.Close() }

// refusal reads a Status from the API server, or the plain text that it passes on from a kubelet.
func refusal(response *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(response.Body, maxStatusSize))
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil || status.Status != metav1.StatusFailure {
		message := strings.TrimSpace(fmt.Sprintf("%s: %s", response.Status, body))
		status = metav1.Status{Status: metav1.StatusFailure, Code: int32(response.StatusCode), Message: message}
	}
	return errors.Join(&apierrors.StatusError{ErrStatus: status}, err)
}
