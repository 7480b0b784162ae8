package node

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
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

// numbered returns the lines from one number up to another, each of four bytes.
func numbered(from, to int) string {
	var lines strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&lines, "%03d\n", i)
	}
	return lines.String()
}

// openSmallLog is openLog with files of three numbered lines, and a function that writes those one by one.
func openSmallLog(t *testing.T) (*cluster, *corev1.Pod, *logFile, func(from, to int)) {
	c, pod, log := openLog(t)
	expect(t, "a file's size", log.out.maxSize, maxLogSize)
	log.out.maxSize = 3 * (len(timeLayout) + 1 + len(numbered(0, 1)))
	return c, pod, log, func(from, to int) {
		for line := range strings.Lines(numbered(from, to)) {
			write(t, &log.stdout, line)
		}
	}
}

func TestRotationKeepsTheLastFilesAndServesThemAsOne(t *testing.T) {
	c, pod, log, emit := openSmallLog(t)
	emit(0, 40)
	must(t, log.close())

	files, err := os.ReadDir(filepath.Dir(log.out.path))
	must(t, err)
	expect(t, "files", len(files), maxLogFiles)
	const oldest = 27
	expect(t, "log", c.logs(pod, corev1.PodLogOptions{}), numbered(oldest, 40))
	for n := range 16 {
		got := c.logs(pod, corev1.PodLogOptions{TailLines: new(int64(n))})
		expect(t, fmt.Sprint("tail of ", n), got, numbered(max(oldest, 40-n), 40))
	}
	expect(t, "termination message", string(logTail(log.out.path)), numbered(oldest, 40))
}

func TestFollowCrossesRotations(t *testing.T) {
	c, pod, log, emit := openSmallLog(t)
	stream, err := c.node.Logs(t.Context(), pod, &corev1.PodLogOptions{Container: "main", Follow: true})
	must(t, err)
	for from := 0; from < 100; from += 10 {
		emit(from, from+10)
		got := make([]byte, len(numbered(0, 10)))
		_, err := io.ReadFull(stream, got)
		must(t, err)
		expect(t, "lines", string(got), numbered(from, from+10))
	}

	// A follower that is left behind goes on with what is still kept.
	emit(100, 200)
	must(t, log.close())
	rest, err := io.ReadAll(stream)
	must(t, err)
	expect(t, "begins where it was", strings.HasPrefix(string(rest), numbered(100, 102)), true)
	expect(t, "ends with all five files", strings.HasSuffix(string(rest), numbered(186, 200)), true)
	must(t, stream.Close())
}

func TestWholeLogsAreNotRotated(t *testing.T) {
	node, err := New(Options{Dir: t.TempDir(), WholeLogs: true})
	must(t, err)
	log, err := node.logs.create(node.podDir("uid").log("main"))
	must(t, err)
	for range 2 {
		write(t, &log.stdout, strings.Repeat("x", maxLogSize/2)+"\n")
	}
	must(t, log.close())
	info, err := os.Stat(log.out.path)
	must(t, err)
	expect(t, "in one file", info.Size() > maxLogSize, true)
}

func TestReclaimRemovesOnlyWhatLastsWhileAPodRuns(t *testing.T) {
	c, pod, log := openLog(t)
	write(t, &log.stdout, "kept\n")
	must(t, log.close())
	volume, claim := c.node.podDir(pod.UID).volume("scratch"), c.node.claimDir("claim")
	for _, dir := range []string{volume, claim} {
		must(t, os.MkdirAll(dir, 0o700))
		must(t, os.WriteFile(filepath.Join(dir, "data"), make([]byte, 1000), 0o600))
	}
	used := Reclaim(c.node.opts.Dir)
	_, err := os.Stat(volume)
	expect(t, "the emptyDir is gone", os.IsNotExist(err), true)
	expect(t, "bytes in claims", used.Claims, 1000)
	expect(t, "bytes in logs", int(used.Logs), len(timeLayout)+1+len("kept\n"))
	expect(t, "log", c.logs(pod, corev1.PodLogOptions{}), "kept\n")
}
