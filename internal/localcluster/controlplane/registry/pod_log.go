package registry

import (
	"context"
	"errors"
	"io"
	"net/url"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"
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
	obj, err := l.pods.Get(ctx, name, &metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pod, opts := obj.(*corev1.Pod), options.(*corev1.PodLogOptions)
	if err := completeLogOptions(pod, opts); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if l.source == nil {
		return nil, apierrors.NewBadRequest("this cluster has no node to read logs from")
	}
	return &logStream{source: l.source, pod: pod, opts: opts}, nil
}

func completeLogOptions(pod *corev1.Pod, opts *corev1.PodLogOptions) (err error) {
	opts.Container, err = chooseContainer(pod, opts.Container)
	switch {
	case err != nil:
		return err
	case opts.TailLines != nil && *opts.TailLines < 0:
		return errors.New("tailLines must not be negative")
	case opts.LimitBytes != nil && *opts.LimitBytes < 1:
		return errors.New("limitBytes must be greater than 0")
	}
	return nil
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

func addLogOptionsConversion(scheme *runtime.Scheme) error {
	convert := func(in, out any, _ conversion.Scope) error {
		query, opts := *in.(*url.Values), out.(*corev1.PodLogOptions)
		return errors.Join(
			parseQuery(query, "container", &opts.Container, runtime.Convert_Slice_string_To_string),
			parseQuery(query, "follow", &opts.Follow, runtime.Convert_Slice_string_To_bool),
			parseQuery(query, "previous", &opts.Previous, runtime.Convert_Slice_string_To_bool),
			parseQuery(query, "timestamps", &opts.Timestamps, runtime.Convert_Slice_string_To_bool),
			parseQuery(query, "sinceSeconds", &opts.SinceSeconds, runtime.Convert_Slice_string_To_Pointer_int64),
			parseQuery(query, "sinceTime", &opts.SinceTime, metav1.Convert_Slice_string_To_Pointer_v1_Time),
			parseQuery(query, "tailLines", &opts.TailLines, runtime.Convert_Slice_string_To_Pointer_int64),
			parseQuery(query, "limitBytes", &opts.LimitBytes, runtime.Convert_Slice_string_To_Pointer_int64),
		)
	}
	return scheme.AddConversionFunc((*url.Values)(nil), (*corev1.PodLogOptions)(nil), convert)
}
