package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tiphys-io/tiphys/internal/testing/doctest"
	"github.com/tiphys-io/tiphys/workflow"
)

// A scene prepares the namespace in which one of the manual's commands is to succeed.
type scene func(*site, *cobra.Command)

// onlyParsed are the commands that serve until they are interrupted, or need a cluster with no controller.
var onlyParsed = []string{"up", "ui", "release-pods"}

// scenes is keyed by the word after tiphys, which the bare program lacks.
var scenes = map[string]scene{
	"run": nil, "lint": nil, "test": nil, "check": nil, "version": nil, "completion": nil, "help": nil, "": nil,

	"list": waitingWorkflows, "get": waitingWorkflows, "suspend": waitingWorkflows, "resume": waitingWorkflows, "delete": waitingWorkflows,
	"why": waitingWorkflows, "approve": waitingWorkflows, "reject": waitingWorkflows, "stop": waitingWorkflows, "terminate": waitingWorkflows,
	"watch": finishedWorkflows, "wait": finishedWorkflows, "logs": finishedWorkflows, "resubmit": finishedWorkflows,

	"graph": func(s *site, cmd *cobra.Command) {
		if !namesFile(cmd.Flags().Arg(0)) {
			waitingWorkflows(s, cmd)
		}
	},

	"submit": func(s *site, _ *cobra.Command) {
		s.store(workflow.TemplateKind, "build", "\n  entrypoint: main"+shellSpec("true"))
	},
	"retry": func(s *site, cmd *cobra.Command) {
		s.stage(cmd, "\n  arguments: {parameters: [{name: region, value: us}]}"+shellSpec("test {{workflow.parameters.region}} != us"), workflow.Failed)
	},

	"package": func(s *site, _ *cobra.Command) {
		s.succeeds("package", "upload", "model@1.0.0", filepath.Join(repositoryRoot, "LICENSE"))
	},
}

// readersFiles are the files that the manual supposes its reader to have, and the examples that stand in for them.
var readersFiles = map[string]string{
	"my-workflow.yaml": "hello.yaml", "nightly.yaml": "hello.yaml", "nightly/nightly.yaml": "hello.yaml",
	"templates/other.yaml": "hello.yaml", "model.onnx": "hello.yaml", "my-workflow.test.yaml": "hello.test.yaml",
}

var placeholderWord = regexp.MustCompile(`^[A-Z]{3,}\b`)

func TestManualsCommandsRun(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	up := command(t, "", "up", "--allow-unconfined", "--dir", data).start().awaitOutput("\n")
	kubeconfig := filepath.Join(data, "kubeconfig")
	config, _ := connect(t, kubeconfig)

	ran := map[string]bool{}
	for i, c := range doctest.Read(t, repositoryRoot).Commands(t) {
		args, ok := argumentsOf(c)
		if !ok || ran[c.Text] {
			continue
		}
		cmd, err := resolveLine(args, true)
		if err != nil {
			continue // TestManualNamesRealCommandsAndFlags says why
		}
		word := strings.Split(cmd.CommandPath()+" ", " ")[1]
		if slices.Contains(onlyParsed, word) || !canRun(c, cmd) {
			t.Logf("%s: not run: %s", c.Place(), c.Text)
			continue
		}
		prepare, ok := scenes[word]
		if !ok {
			t.Errorf("%s: %s has no scene to run in", c.Place(), word)
			continue
		}
		ran[c.Text] = true
		t.Run(c.Place(), func(t *testing.T) {
			t.Log(c.Text)
			s := newSite(t, config, kubeconfig, fmt.Sprint("manual-", i))
			if prepare != nil {
				prepare(s, cmd)
			}
			s.typeIn(c, cmd, args)
		})
	}
	if len(ran) == 0 {
		t.Error("ran none of the manual's commands")
	}
	up.signal(syscall.SIGINT).exits(0)
}

func canRun(c doctest.Command, cmd *cobra.Command) bool {
	args := cmd.Flags().Args()
	return c.Language != "console" && // a transcript shows another cluster
		!cmd.Flags().Changed("pull") && // tests contact no registry
		!slices.ContainsFunc(args, placeholderWord.MatchString) && (c.Stdin != "" || !slices.Contains(args, "-"))
}

// typeIn runs a command in a directory of the reader's.
func (s *site) typeIn(c doctest.Command, cmd *cobra.Command, args []string) {
	dir, examples := s.TempDir(), os.DirFS(filepath.Join(repositoryRoot, "examples"))
	must(s.T, os.CopyFS(filepath.Join(dir, "examples"), examples))
	for file, example := range readersFiles {
		top, _, _ := strings.Cut(file, "/")
		if strings.Contains(c.Text, top) || strings.Contains(c.Text, strings.Replace(top, ".yaml", ".test.yaml", 1)) {
			must(s.T, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o700))
			must(s.T, os.Link(filepath.Join(dir, "examples", example), filepath.Join(dir, file)))
		}
	}
	must(s.T, os.WriteFile(filepath.Join(dir, "values.yaml"), []byte("who: Argonauts\n"), 0o600))
	var stdin []byte
	if c.Stdin != "" {
		var err error
		stdin, err = os.ReadFile(filepath.Join(dir, c.Stdin))
		must(s.T, err)
	}
	if cmd.Flags().Lookup("allow-unconfined") != nil {
		args = append(slices.Clip(args), "--allow-unconfined")
	}
	if cmd.Flags().Lookup("namespace") != nil {
		args = append(slices.Clip(args), "-n", s.namespace)
	}
	p := command(s.T, string(stdin), args...)
	p.cmd.Dir, p.cmd.Env = dir, append(p.cmd.Env, "KUBECONFIG="+s.kubeconfig)
	p.start().exits(0)
}

func waitingWorkflows(s *site, cmd *cobra.Command) { s.stage(cmd, waitingSpec, workflow.Running) }

func finishedWorkflows(s *site, cmd *cobra.Command) {
	s.stage(cmd, shellSpec("echo done"), workflow.Succeeded)
}

// stage makes the workflow that a command names or selects, and waits for its phase.
func (s *site) stage(cmd *cobra.Command, spec string, phase workflow.Phase) {
	var selected labels.Set
	if flag := cmd.Flags().Lookup("selector"); flag != nil {
		var err error
		selected, err = labels.ConvertSelectorToLabelsMap(flag.Value.String())
		must(s.T, err)
	}
	name := "nightly"
	if first := cmd.Flags().Arg(0); first != "" && first != "@latest" {
		name = first
	}
	if name, named := strings.CutPrefix(name, "cron/"); named || cmd.Flags().Changed("cron") {
		s.stageCron(name)
		return
	}
	s.create(fmt.Sprintf("name: %s, labels: %s", name, encoded(selected)), spec)
	s.await(name, phase)
}

func (s *site) stageCron(name string) {
	s.store(workflow.CronKind, name, `{schedules: ["@yearly"], workflowSpec: {entrypoint: main, templates: [{name: main, suspend: {}}]}}`)
}
