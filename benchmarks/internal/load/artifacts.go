package load

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	inputPath = "/tmp/in"
	line      = "ok\n"
	// appendLine also runs in the floor's pods, which have no input.
	appendLine = "{ cat " + inputPath + " 2>/dev/null; echo ok; } > " + outputPath
)

// artifacts says where a chain's steps save a file each, and whether each first loads that of the step before.
type artifacts struct {
	url   string
	loads bool
}

// withArtifacts runs a chain of steps with artifacts, which the harness serves over HTTP, and checks the last.
func withArtifacts(loads bool) func(*trial, context.Context, int) error {
	return func(t *trial, ctx context.Context, size int) error {
		files := &fileServer{files: map[string]string{"/0": line}}
		url, stop, err := t.serve(ctx, files)
		if err != nil {
			return err
		}
		defer stop()
		chain := shape{chain: true, artifacts: &artifacts{url: url, loads: loads}}
		if err := single(chain)(t, ctx, size); err != nil {
			return err
		}
		if who := t.spec.Contestant; who == report.Floor || who == report.Ledger {
			return nil
		}
		want := line
		if loads {
			want = strings.Repeat(line, size+1)
		}
		if got, _ := files.get("/" + strconv.Itoa(size)); got != want {
			return fmt.Errorf("the last step saved %q, not %q", got, want)
		}
		return nil
	}
}

// serve answers the trial's pods.
func (t *trial) serve(ctx context.Context, handler http.Handler) (url string, stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(t.spec.HostIP, "0"))
	if err != nil {
		return "", nil, fmt.Errorf("--host-ip: %w", err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // a step fails if it ends early
	return "http://" + listener.Addr().String(), func() { _ = server.Close() }, nil
}

// addTo has step N of a chain load the file N and save the file N+1.
func (a *artifacts) addTo(spec *workflow.Spec) {
	parameters := func(n int) []workflow.Parameter {
		return []workflow.Parameter{
			{Name: "in", Value: new(workflow.Text(strconv.Itoa(n)))},
			{Name: "out", Value: new(workflow.Text(strconv.Itoa(n + 1)))},
		}
	}
	file := func(name, path string) []workflow.Artifact {
		artifact := workflow.Artifact{Name: name, Path: path, Archive: &workflow.ArchiveStrategy{None: &workflow.Empty{}}}
		artifact.HTTP = &workflow.HTTPArtifact{URL: a.url + "/{{inputs.parameters." + name + "}}"}
		return []workflow.Artifact{artifact}
	}
	step := &spec.Templates[0]
	step.Inputs.Parameters, step.Outputs.Artifacts = parameters(0), file("out", outputPath)
	if a.loads {
		step.Inputs.Artifacts = file("in", inputPath)
	}
	for _, chain := range spec.Templates[1:] {
		for n, group := range chain.Steps {
			group[0].Arguments.Parameters = parameters(n)
		}
	}
}

// fileServer keeps what is PUT to it in memory.
type fileServer struct {
	mu    sync.Mutex
	files map[string]string
}

func (s *fileServer) get(path string) (content string, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	content, found = s.files[path]
	return content, found
}

func (s *fileServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPut {
		if content, found := s.get(r.URL.Path); found {
			_, _ = io.WriteString(w, content) // the step sees the failure
		} else {
			http.NotFound(w, r)
		}
		return
	}
	content, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[r.URL.Path] = string(content)
}
