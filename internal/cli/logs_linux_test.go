package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tiphys-io/tiphys/workflow"
)

func logsOfAFailedInit(s *site) {
	s.create("name: wf", `
  templates:
  - name: main
    initContainers: [{name: rig, image: busybox, command: [sh, -c, "echo a lost rope; exit 6"]}]
    containerSet: {containers: [{name: member, image: busybox, command: ["true"]}]}`)
	s.await("wf", workflow.Failed)
	inOrder(s.T, s.succeeds("why", "wf"), "a lost rope")
	inOrder(s.T, s.succeeds("logs", "wf", "member"), "rig | a lost rope\n")
	inOrder(s.T, s.start("logs", "wf", "-c", "member").exits(0).stderr.String(), "The container member has not started")
}

// behindProxy returns the site as seen through a proxy that may change each reply.
func (s *site) behindProxy(change func(*http.Response) error) *site {
	s.Helper()
	admin, _ := connect(s.T, s.kubeconfig)
	target, err := url.Parse(admin.Host)
	must(s.T, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse, proxy.FlushInterval = change, -1
	proxy.Transport, err = rest.TransportFor(admin)
	must(s.T, err)
	server := httptest.NewServer(proxy)
	s.Cleanup(server.Close)

	behind := *s
	behind.kubeconfig = filepath.Join(s.TempDir(), "kubeconfig")
	must(s.T, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"proxy": {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"proxy": {Cluster: "proxy"}},
		CurrentContext: "proxy",
	}, behind.kubeconfig))
	return &behind
}

// cutLog ends with err, once it has passed on a text.
type cutLog struct {
	io.ReadCloser
	after, passed string
	err           error
}

func (c *cutLog) Read(p []byte) (int, error) {
	if strings.HasSuffix(c.passed, c.after) {
		return 0, c.err
	}
	n, err := c.ReadCloser.Read(p[:1])
	c.passed += string(p[:n])
	return n, err
}

func logsThatAreCut(s *site) {
	// The first stream is closed between two lines that were written together, and the second breaks within a line.
	cuts := []cutLog{{after: "oar\n", err: io.EOF}, {after: "sa", err: io.ErrUnexpectedEOF}}
	for name, command := range map[string][]string{"logs": {"logs", "-f"}, "watch": {"watch", "--log"}} {
		var streams atomic.Int32
		behind := s.behindProxy(func(reply *http.Response) error {
			if strings.HasSuffix(reply.Request.URL.Path, "/log") {
				if i := int(streams.Add(1)) - 1; i < len(cuts) {
					reply.Body = &cutLog{ReadCloser: reply.Body, after: cuts[i].after, err: cuts[i].err}
				}
			}
			return nil
		})
		s.create("name: "+name, shellSpec(`printf 'oar\noar\nsail\nland\n'; sleep 600`))
		p := behind.start(append(command, name)...).awaitOutput("land\n")
		s.succeeds("terminate", name)
		s.await(name, workflow.Failed)
		var lines []string
		for line := range strings.Lines(p.exits(map[string]int{"watch": 1}[name]).stdout.String()) {
			if _, text, ok := strings.Cut(line, name+" | "); ok {
				lines = append(lines, text)
			}
		}
		if got := strings.Join(lines, ""); got != "oar\noar\nsail\nland\n" || streams.Load() <= 2 {
			s.Errorf("%s printed %q from %d streams", name, got, streams.Load())
		}
	}
}
