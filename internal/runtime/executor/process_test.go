package executor

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

func TestSignalReachesAShellsForegroundCommand(t *testing.T) {
	if !processGroupAttributes().Setpgid {
		t.Skip("on a terminal, the command has no process group of its own")
	}
	p := newPod(t)
	s := p.start("main", execapi.Run{}, `trap 'note tidied; exit 7' TERM; (note ready; await quit)`)
	p.awaitEvent("ready")
	check(t, s.Process.Signal(syscall.SIGTERM))
	p.awaitEvent("tidied")
	s.end(s.Wait(), 7)
}

func TestImagesStopSignalStartsTheShutdown(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT} {
		t.Run(signal.String(), func(t *testing.T) {
			s := startServer(t, script(`note command`))
			s.create("leave")
			check(t, s.Process.Signal(signal))
			s.end(s.Wait(), 0)
			s.awaitEvents("ready command term")
		})
	}
}

// startPaused returns a step once it says that it is paused.
func startPaused(p *pod, variable string) *step {
	s := newStep(p.t, execapi.Run{Result: true, Pause: filepath.Join(p.work, "ctr/main"), Command: shell("echo ran | tee events")})
	log, err := os.Create(filepath.Join(p.work, "log"))
	check(p.t, err)
	p.t.Cleanup(func() { _ = log.Close() })
	s.Dir, s.Env, s.Stderr = p.work, append(os.Environ(), variable+"=true"), log
	check(p.t, s.Start())
	p.until("it pauses", func() bool {
		info, err := log.Stat()
		return err == nil && info.Size() > 0
	})
	return s
}

func TestPauseLastsUntilItsMarkerExists(t *testing.T) {
	for variable, tc := range map[string]struct{ marker, events string }{
		execapi.PauseBefore: {"before", ""},
		execapi.PauseAfter:  {"after", "ran"},
	} {
		t.Run(tc.marker, func(t *testing.T) {
			p := newPod(t)
			s := startPaused(p, variable)
			p.wantEvents(tc.events)
			p.touch("ctr/main/" + tc.marker)
			if outputs, _ := s.end(s.Wait(), 0); *outputs.Result != "ran" {
				t.Errorf("result %q", *outputs.Result)
			}
		})
	}
}

func TestStepThatIsStoppedWhilePausedNeverRuns(t *testing.T) {
	p := newPod(t)
	s := startPaused(p, execapi.PauseBefore)
	check(t, s.Process.Signal(syscall.SIGTERM))
	s.end(s.Wait(), exitTerminated)
	p.wantEvents("")
}

func TestProgressIsTheFilesLastLine(t *testing.T) {
	file := filepath.Join(t.TempDir(), "progress")
	for _, want := range []string{"\n", "2/3\n"} {
		got, err := executor(t, execapi.Progress, file).Output()
		if err != nil || string(got) != want {
			t.Errorf("got %q and error %v, want %q", got, err, want)
		}
		check(t, os.WriteFile(file, []byte("1/3\n 2/3 \n\n"), 0o644))
	}
}
