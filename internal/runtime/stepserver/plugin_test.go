package stepserver

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// replying returns a plugin that gives the replies in turn, each a status and a body, and then repeats the last.
func replying(t *testing.T, dir, name string, replies ...string) (agentapi.Plugin, *atomic.Int64) {
	calls := &atomic.Int64{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		const want = `{"workflow":{"metadata":{"name":"wf","namespace":"ns","uid":"u"}},"template":{"name":"t"}}`
		if string(request) != want || r.URL.Path != "/api/v1/template.execute" || r.Header.Get("Authorization") != "Bearer of-"+name {
			t.Errorf("%s got %s %v %s", name, r.URL, r.Header, request)
		}
		var status int
		reply := replies[min(int(calls.Add(1)), len(replies))-1]
		_, _ = fmt.Sscan(reply, &status)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, reply[len("200"):])
	}))
	t.Cleanup(server.Close)
	if err := os.Mkdir(filepath.Join(dir, name), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, name, tokenFile), []byte("of-"+name), 0o644); err != nil {
		t.Fatal(err)
	}
	return agentapi.Plugin{Container: name, Port: int32(server.Listener.Addr().(*net.TCPAddr).Port)}, calls
}

func TestAPluginsRepliesDecideItsStep(t *testing.T) {
	const done = `200{"node":{"phase":"Succeeded","message":"done"}}`
	for name, c := range map[string]struct {
		first       []string
		want        string
		callsOfNext int64
	}{
		"the first takes it":    {[]string{done}, "Succeeded done", 0},
		"it has nulls":          {[]string{`200{"node":{"phase":"Succeeded","message":null,"outputs":null},"requeue":null}`}, "Succeeded ", 0},
		"it has too many parts": {[]string{`200{"node":{"outputs":{"artifacts":[` + strings.Repeat("{},", 20_000) + `{}]}}}`}, "Failed plugin first: its reply: it has more", 0},
		"its text has many":     {[]string{`200{"node":{"phase":"Succeeded","message":"\"` + strings.Repeat("{", 20_000) + `"}}`}, `Succeeded "{{`, 0},
		"it passes":             {[]string{"200{}"}, "Succeeded next", 1},
		"it passes with null":   {[]string{"200null"}, "Succeeded next", 1},
		"it has no such call":   {[]string{"404"}, "Succeeded next", 1},
		"it is starting":        {[]string{"503", "503", done}, "Succeeded done", 0},
		"it asks to be asked":   {[]string{`200{"node":{"phase":"Running","message":"a"},"requeue":"1ms"}`, done}, "Running a, Succeeded done", 0},
		"it asks for nothing":   {[]string{`200{"node":{"phase":"Running","message":"a"}}`, done}, "Running a", 0},
		"a failure is final":    {[]string{`200{"node":{"phase":"Failed","message":"no"},"requeue":"1ms"}`, done}, "Failed no", 0},
		"it refuses":            {[]string{"403wrong token"}, "Failed plugin first: 403 Forbidden: wrong token", 0},
		"it is not JSON":        {[]string{"200<html>"}, "Failed plugin first: its reply: invalid character", 0},
		"an unknown phase":      {[]string{`200{"node":{"phase":"Done"}}`}, `Failed plugin first: its reply has the phase "Done"`, 0},
		"it is too large":       {[]string{"200" + strings.Repeat(" ", agentapi.MaxOutputs+1)}, "Failed plugin first: its reply is larger than 4 MiB", 0},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			first, _ := replying(t, dir, "first", c.first...)
			next, callsOfNext := replying(t, dir, "next", `200{"node":{"phase":"Succeeded","message":"next"}}`)
			setup := &agentapi.Setup{Workflow: agentapi.WorkflowMeta{Name: "wf", Namespace: "ns", UID: "u"}, Plugins: []agentapi.Plugin{first, next}}
			r, err := newRunner(setup, dir, "", io.Discard)
			if err != nil {
				t.Fatal(err)
			}
			var answers []string
			r.runPlugin(t.Context(), &workflow.Template{Name: "t"}, func(a agentapi.Answer) { answers = append(answers, string(a.Phase)+" "+a.Message) })
			got := strings.Join(answers, ", ")
			if !strings.HasPrefix(got, c.want) || len(answers) != strings.Count(c.want, ", ")+1 || callsOfNext.Load() != c.callsOfNext {
				t.Errorf("got %q after %d calls of the next plugin, want %q after %d", got, callsOfNext.Load(), c.want, c.callsOfNext)
			}
		})
	}
}
