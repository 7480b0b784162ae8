package agent

import (
	"encoding/pem"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

func TestRootLoaderActsAsTheStepsUserWhereItCan(t *testing.T) {
	p := newPod(t)
	if runtime.GOOS != "linux" || os.Chown(p.inputs, 1000, 1000) != nil {
		t.Skip("needs to be root on Linux")
	}
	for _, dir := range []string{filepath.Dir(p.work), p.access, p.volume} {
		p.must(os.Chmod(dir, 0o755))
	}
	p.put("a", "content")
	p.agent(agenttask.Load, agenttask.Task{User: new(int64(1000)), Inputs: []agenttask.Item{p.item("a", "/a"), p.item("a", p.volume+"/new/a")}}).end(0)
	for path, want := range map[string]uint32{filepath.Join(p.inputs, agenttask.InputName(0)): 1000, p.volume + "/new/a": 0} {
		info, err := os.Stat(path)
		p.must(err)
		same(p, "the owner of "+path, info.Sys().(*syscall.Stat_t).Uid, want)
	}
}

func TestAgentTrustsTheCASecret(t *testing.T) {
	p := newPod(t)
	server := httptest.NewUnstartedServer(p)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	p.url = server.URL
	p.put("a", "content")
	secret := t.TempDir()
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	p.must(os.WriteFile(filepath.Join(secret, "ca.crt"), certificate, 0o644))

	work := agenttask.Task{Inputs: []agenttask.Item{p.item("a", "/a")}}
	variables, err := work.Variables()
	p.must(err)
	p.launch(execapi.AgentExecutable, func(terminationLog string) []string {
		command := agenttask.Command{Verb: agenttask.Load, TerminationLog: terminationLog, Limit: 1000, Access: p.access, Scratch: p.work, Inputs: p.inputs}
		return command.Args()
	}, append(variables, execapi.Variable{Name: agenttask.CAVariable, Value: secret})).end(0)
	same(p, "the input", p.read(p.inputs, agenttask.InputName(0)), "content")
}

func TestOutputMayHoldANameThatIsNotUTF8(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the file system may refuse the name")
	}
	p := newPod(t)
	outputs := []agenttask.Item{packed(p.item("own", "own")), packed(p.item("shared", p.volume+"/shared"))}
	wait := p.agent(agenttask.Save, agenttask.Task{Outputs: outputs})
	p.main(outputs, `umask 022; for dir in own "$VOLUME/shared"; do mkdir "$dir"; printf a >"$dir/$(printf 'caf\351')"; done`).end(0)
	wait.end(0)
	for _, name := range []string{"own", "shared"} {
		same(p, "the archive", p.list(name), []string{name + "/:755:", name + "/caf\xe9:644:a"})
	}
}
