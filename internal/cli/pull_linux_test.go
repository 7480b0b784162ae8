package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/localcluster/images"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/testing/imagetest"
	"github.com/tiphys-io/tiphys/workflow"
)

const nobody = 65534

// A puller is a user with a home directory of their own, who is logged in to the test's registry.
type puller struct {
	*imagetest.Registry
	t    *testing.T
	home string
	// program is set for a user other than ours, who may be unable to reach the test's binary.
	program string
}

func newPuller(t *testing.T) *puller {
	if err := sandbox.Check(); err != nil {
		t.Skip("--pull needs user namespaces:", err)
	}
	home, err := os.MkdirTemp("", "home-") // Unlike t.TempDir, it has no private parent.
	must(t, err)
	t.Cleanup(func() { must(t, sandbox.RemoveAll(home)) })
	u := &puller{Registry: imagetest.NewRegistry(t), t: t, home: home}
	u.logIn(imagetest.Password)
	return u
}

func (u *puller) logIn(password string) {
	must(u.t, os.WriteFile(filepath.Join(u.home, "config.json"), []byte(u.DockerConfig(password)), 0o644))
}

// becomeNobody gives up root for the commands that follow.
func (u *puller) becomeNobody() {
	if os.Geteuid() != 0 || os.Chown(u.home, nobody, nobody) != nil {
		u.t.Skip("only root can run a command as another user")
	}
	self, err := os.Executable()
	must(u.t, err)
	u.program = filepath.Join(u.home, "tiphys")
	if os.Link(self, u.program) != nil {
		content, err := os.ReadFile(self)
		must(u.t, err)
		must(u.t, os.WriteFile(u.program, content, 0o755))
	}
}

// command inherits no variable, so it finds no real credentials or cache. Its proxy is the
// test's registry, so that even a slip in an image's name reaches no other.
func (u *puller) command(stdin string, args ...string) *process {
	p := command(u.t, stdin, append(args, "--pull")...)
	p.cmd.Env = []string{"TMPDIR=" + p.temp, "HOME=" + u.home, "DOCKER_CONFIG=" + u.home, "HTTP_PROXY=" + u.Host, "HTTPS_PROXY=" + u.Host}
	if u.program != "" {
		must(u.t, os.Chown(p.temp, nobody, nobody))
		p.cmd.Path, p.cmd.Dir = u.program, u.home
		p.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return p
}

// pushShip returns the name of an image that has a shell and little else.
func (u *puller) pushShip() string {
	base := append(imagetest.Programs(u.t, "sh"),
		imagetest.File("etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\ntiphys:x:1000:1001::/helm:/bin/sh\n"),
		imagetest.Dir("deck", 0o755).OwnedBy(1000), imagetest.File("deck/ballast", 0o644, ""), imagetest.File("deck/oar", 0o644, ""),
		imagetest.Dir("hull", 0o555), imagetest.File("hull/plank", 0o444, ""))
	top := []imagetest.Entry{
		imagetest.File("deck/.wh.ballast", 0, ""), imagetest.Symlink("bin/steer", "../helm/steer"),
		imagetest.File("helm/steer", 0o755, `#!/bin/sh
while read key id rest; do case $key in Uid:|Gid:) ids="$ids $id";; esac; done </proc/self/status
echo "$1 $SEA$ids $HOME $PWD" * /usr/bin*
echo fleece >prize`),
	}
	config := v1.Config{
		Entrypoint: []string{"steer"}, Cmd: []string{"east"}, Env: []string{"PATH=/bin", "SEA=Euxine"}, User: "tiphys", WorkingDir: "/deck",
	}
	return u.Push("ship:1", imagetest.Image(u.t, config, imagetest.Layer(u.t, base), imagetest.Layer(u.t, top)))
}

// voyage has a step without the executor, and steps whose outputs and artifacts need it.
const voyage = `
  templates:
  - name: main
    steps:
    - - {name: plain, template: plain}
      - {name: fetch, template: fetch}
    - - name: show
        template: show
        arguments:
          parameters: [{name: prize, value: "{{steps.fetch.outputs.parameters.prize}}"}]
          artifacts: [{name: prize, from: "{{steps.fetch.outputs.artifacts.prize}}"}]
  - {name: plain, container: {image: IMAGE}}
  - name: fetch
    container: {image: IMAGE, args: [west], env: [{name: SEA, value: Aegean}]}
    outputs:
      parameters: [{name: prize, valueFrom: {path: prize}}]
      artifacts: [{name: prize, path: /deck/prize}]
  - name: show
    inputs: {parameters: [{name: prize}], artifacts: [{name: prize, path: /hold/prize}]}
    script:
      image: IMAGE
      command: [sh]
      workingDir: /hull
      securityContext: {runAsUser: 0}
      source: read cargo </hold/prize; echo {{inputs.parameters.prize}} $cargo $HOME * /deck/*`

func TestPullRunsStepsInTheirImage(t *testing.T) {
	t.Parallel()
	for user, become := range map[string]func(*puller){"as the tests' user": func(*puller) {}, "as nobody": (*puller).becomeNobody} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			u := newPuller(t)
			become(u)
			image := u.pushShip()
			out := u.command(manifestOf(strings.ReplaceAll(voyage, "IMAGE", image)), "run", "-").start().exits(0).stdout.String()
			inOrder(t, out, "Pulling "+image+" (", "Pulled "+image, "plain | east Euxine 1000 1001 /helm /deck oar /usr/bin*\n")
			inOrder(t, out, "fetch | west Aegean 1000 1001 /helm /deck oar /usr/bin*\n", "show | fleece fleece /root plank /deck/oar\n")
			if strings.Count(out, "Pulling") != 1 || strings.ContainsAny(out, "\r\x1b█░") {
				t.Error("a pipe got more than a plain line for the pull")
			}
		})
	}
}

func TestPullCachesImagesAndSaysWhyOneCannotBeHad(t *testing.T) {
	t.Parallel()
	u := newPuller(t)
	image, missing := u.pushShip(), u.Host+"/wreck:1"
	data := filepath.Join(u.home, "data")
	u.logIn("forgotten")
	up := u.command("", "up", "--dir", data).start().awaitOutput("\n")
	config, workflows := connect(t, filepath.Join(data, "kubeconfig"))
	submit := func(name, settings string) (wf *workflow.Workflow) {
		spec := fmt.Sprintf("%s\n  templates: [{name: main, container: {image: %q, command: [steer]}}]", settings, image)
		manifest, err := yaml.YAMLToJSON([]byte(strings.Replace(manifestOf(spec), "name: wf", "name: "+name, 1)))
		must(t, err)
		_, err = workflows.Create(t.Context(), manifest)
		must(t, err)
		eventually(t, name+" ends", func() bool {
			wf, err = workflows.Get(t.Context(), name)
			must(t, err)
			return wf.Status.Phase.Finished()
		})
		return wf
	}

	refusal := fmt.Sprintf(`cannot pull image %q: the registry refused access (401 Unauthorized); check the name, and run "docker login %s"`, image, u.Host)
	inOrder(t, submit("refused", "").Status.Message, refusal)

	core, err := corev1client.NewForConfig(config)
	must(t, err)
	_, err = core.Secrets("default").Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "login"}, Type: corev1.SecretTypeDockerConfigJson,
		StringData: map[string]string{corev1.DockerConfigJsonKey: u.DockerConfig(imagetest.Password)},
	}, metav1.CreateOptions{})
	must(t, err)
	if wf := submit("admitted", "\n  imagePullSecrets: [{name: login}]"); wf.Status.Phase != workflow.Succeeded {
		t.Errorf("with a pull secret, the workflow is %s: %s", wf.Status.Phase, wf.Status.Message)
	}
	inOrder(t, up.signal(syscall.SIGINT).exits(0).stderr.String(), refusal, "Pulled "+image)

	u.logIn(imagetest.Password)
	fresh := u.Push("skiff:1", imagetest.Image(t, v1.Config{Cmd: []string{"sh", "-c", ":"}}, imagetest.Layer(t, imagetest.Programs(t, "sh"))))
	run := u.command(manifestOf(fmt.Sprintf(`
  templates:
  - {name: main, steps: [[{name: cached, template: cached}, {name: fresh, template: fresh}], [{name: missing, template: missing}]]}
  - {name: cached, container: {image: %q}}
  - {name: fresh, container: {image: %q}}
  - {name: missing, container: {image: %q}}`, image, fresh, missing)), "run", "-")
	screen := run.onTerminal()
	inOrder(t, run.exits(1).stderr.String(), fmt.Sprintf("tiphys: cannot pull image %q: the registry %s does not have it\n", missing, u.Host))
	inOrder(t, screen(), "░", "Pulling "+fresh, "Pulled "+fresh)
	if again := u.Count("GET", "/ship/"); again > 0 || strings.Contains(screen(), image) {
		t.Errorf("the cached image took %d more requests, or was announced", again)
	}
}

func TestPullSaysThatItNeedsUserNamespaces(t *testing.T) {
	t.Parallel()
	u := newPuller(t)
	p := u.command(manifestOf(fmt.Sprintf("\n  templates: [{name: main, container: {image: %s/ship}}]", u.Host)), "run", "--allow-unconfined", "-")
	// A process whose user has no ID in its namespace may create no other.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	inOrder(t, p.start().exits(1).stderr.String(), "--pull needs", "user namespaces", "operation not permitted", "--allow-unconfined")
}

func TestMissingProgramSuggestsPull(t *testing.T) {
	t.Parallel()
	const outputs = "outputs: {parameters: [{name: p, valueFrom: {path: /tmp/p, default: none}}]}" // They call for the executor.
	p := runSpec(t, `
  templates:
  - name: main
    steps:
    - - {name: direct, inline: {container: {image: none.invalid/a, command: [no-such-program]}}}
      - {name: shell, inline: {container: {image: none.invalid/a, command: [sh, -c, no-such-program]}}}
      - {name: entrypoint, inline: {container: {image: none.invalid/a}}}
      - {name: direct-executor, inline: {container: {image: none.invalid/a, command: [no-such-program]}, `+outputs+`}}
      - {name: shell-executor, inline: {container: {image: none.invalid/a, command: [sh, -c, no-such-program]}, `+outputs+`}}
      - {name: entrypoint-executor, inline: {container: {image: none.invalid/a}, `+outputs+`}}
      - {name: other, inline: {container: {image: none.invalid/a, command: [sh, -c, exit 1]}}}`).start().exits(1)
	failures := 0
	for line := range strings.Lines(p.stdout.String()) {
		if step, _, failed := strings.Cut(line, " Failed after "); failed && !strings.HasSuffix(step, "wf") {
			failures++
			if strings.Contains(line, "pass --pull") == strings.HasSuffix(step, "other") {
				t.Errorf("the advice is missing or out of place in %q", line)
			}
		}
	}
	if failures != 7 {
		t.Errorf("%d steps failed", failures)
	}
}

func TestTerminalShowsABarUntilThePullsEnd(t *testing.T) {
	var screen strings.Builder
	progress := pullProgress{console: display.NewConsole(&screen, nil)}
	progress.console.Live = true
	for _, step := range []struct {
		event images.Event
		want  string
	}{
		{images.Event{Image: "a", Done: 500, Total: 1000}, strings.Repeat("█", 10) + strings.Repeat("░", 10) + " 500 B of 1000 B  Pulling a"},
		{images.Event{Image: "b\x1b", Stage: images.Unpacking, Done: 9, Total: -1}, "Pulling a and 1 more"},
		{images.Event{Image: "a", Stage: images.Pulled}, `Unpacking b\x1b`},
		{images.Event{Image: "c", Stage: images.Offline, Err: errors.New("no answer")}, "Using the cached c: no answer\n"},
	} {
		screen.Reset()
		if progress.show(step.event); !strings.Contains(screen.String(), step.want) {
			t.Errorf("%+v draws %q, want %q", step.event, &screen, step.want)
		}
	}
	screen.Reset()
	if progress.show(images.Event{Image: "b\x1b", Stage: images.Failed}); screen.String() != "\r\x1b[K" {
		t.Errorf("the last pull's end draws %q, and should only erase the bar", &screen)
	}
}
