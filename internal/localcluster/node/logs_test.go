package node

import (
	"bufio"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// openLog returns a node that is not running, with one pod whose log the test writes.
func openLog(t *testing.T) (*cluster, *corev1.Pod, *logFile) {
	node, err := New(Options{Dir: t.TempDir()})
	must(t, err)
	pod := newPod("p", shell("main", ""))
	pod.UID = "uid"
	log, err := node.logs.create(node.podDir(pod.UID).log("main"))
	must(t, err)
	return &cluster{t: t, node: node}, pod, log
}

func write(t *testing.T, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	must(t, err)
}

func TestLogOptions(t *testing.T) {
	c, pod, log := openLog(t)
	write(t, &log.stdout, "one\ntw")
	write(t, &log.stderr, "error\n")
	write(t, &log.stdout, "o\n\nlast")
	must(t, log.close())

	const all = "one\nerror\ntwo\n\nlast"
	for name, test := range map[string]struct {
		opts corev1.PodLogOptions
		want string
	}{
		"whole lines":     {corev1.PodLogOptions{}, all},
		"follow finished": {corev1.PodLogOptions{Follow: true}, all},
		"tail":            {corev1.PodLogOptions{TailLines: ptr.To[int64](3)}, "two\n\nlast"},
		"tail of none":    {corev1.PodLogOptions{TailLines: ptr.To[int64](0)}, ""},
		"tail of more":    {corev1.PodLogOptions{TailLines: ptr.To[int64](9)}, all},
		"limit":           {corev1.PodLogOptions{LimitBytes: ptr.To[int64](5)}, "one\ne"},
		"since the past":  {corev1.PodLogOptions{SinceSeconds: ptr.To[int64](3600)}, all},
		"since later":     {corev1.PodLogOptions{SinceTime: ptr.To(metav1.NewTime(time.Now().Add(time.Hour)))}, ""},
	} {
		expect(t, name, c.logs(pod, test.opts), test.want)
	}
	stamped := c.logs(pod, corev1.PodLogOptions{Timestamps: true})
	expect(t, "timestamps", regexp.MustCompile(`(?m)^\d{4}-\S+Z `).ReplaceAllString(stamped, ">"), ">one\n>error\n>two\n>\n>last")

	if _, err := c.node.Logs(t.Context(), pod, &corev1.PodLogOptions{Container: "main", Previous: true}); !apierrors.IsBadRequest(err) {
		t.Errorf("an earlier run of the container gave %v", err)
	}
}

func TestLineLongerThanARecordArrivesWhole(t *testing.T) {
	c, pod, log := openLog(t)
	piece := strings.Repeat("x\xff\r", maxRecordText/4)
	for range 5 {
		write(t, &log.stdout, piece)
	}
	must(t, log.close())
	expect(t, "unchanged", c.logs(pod, corev1.PodLogOptions{}) == strings.Repeat(piece, 5), true)
}

func TestFollowDeliversLinesUntilTheContainerEnds(t *testing.T) {
	c, pod, log := openLog(t)
	stream, err := c.node.Logs(t.Context(), pod, &corev1.PodLogOptions{Container: "main", Follow: true})
	must(t, err)
	lines := bufio.NewReader(stream)
	for _, want := range []string{"one\n", "two\n"} {
		write(t, &log.stdout, want)
		got, err := lines.ReadString('\n')
		must(t, err)
		expect(t, "line", got, want)
	}
	write(t, &log.stderr, "end")
	must(t, log.close())
	rest, err := io.ReadAll(lines)
	must(t, err)
	expect(t, "rest", string(rest), "end")
	must(t, stream.Close())
}
