//go:build linux

package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/localcluster/images"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// confinement holds the flags of run and up that say how steps are isolated from this machine.
type confinement struct {
	pull            bool
	allowUnconfined bool
	unconfined      bool
}

func (c *confinement) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.pull, "pull", false,
		"run each step in its own image, pulled with your registry credentials and cached")
	cmd.Flags().BoolVar(&c.allowUnconfined, "allow-unconfined", false,
		"if Linux namespaces are not available, run steps as plain processes, which can change your files")
}

// decide takes the result of sandbox.Check, and returns a line that tells the user how steps will run.
func (c *confinement) decide(unavailable error) (notice string, err error) {
	const standIn = "This machine's programs stand in for images"
	switch {
	case unavailable == nil && c.pull:
		return "Steps run in their own images, on this machine's network.", nil
	case unavailable == nil:
		return standIn + "; steps cannot change its files.", nil
	case c.pull:
		return "", fmt.Errorf("--pull needs Linux 5.12 with user namespaces, which this machine withholds: %w\n"+
			"Allow them (a container must be privileged), or replace "+
			"--pull by --allow-unconfined to run this machine's programs",
			unavailable)
	case !c.allowUnconfined:
		return "", fmt.Errorf("cannot confine steps on this machine: %w\n"+
			"Pass --allow-unconfined to run them as plain processes, which can change your files", unavailable)
	}
	c.unconfined = true
	return fmt.Sprintf("%s, and steps run unconfined and can change its files (%v).", standIn, unavailable), nil
}

const (
	barWidth    = 20
	barInterval = 100 * time.Millisecond
)

// openImages opens the user's image cache. Its pulls show on console, and those that fail go to failed.
func openImages(console *display.Console, pin bool, failed func(error)) (*images.Store, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("choose a directory for the image cache: %w", err)
	}
	progress := &pullProgress{console: console}
	return images.Open(images.Options{Dir: filepath.Join(base, "tiphys", "images"), Pin: pin, Notify: func(e images.Event) {
		if e.Stage == images.Failed {
			failed(e.Err)
		}
		progress.show(e)
	}})
}

// pullProgress shows pulls: as a bar on a terminal, and otherwise as a line at each start and end.
type pullProgress struct {
	console *display.Console

	mu     sync.Mutex
	active []pullState // Oldest first.
	drawn  time.Time
}

type pullState struct {
	images.Event
	began time.Time
}

func (p *pullProgress) show(e images.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	image := display.Clean(e.Image)
	say := func(phase workflow.Phase, text string) { p.console.Print(p.console.Mark(phase) + " " + text) }
	i := slices.IndexFunc(p.active, func(s pullState) bool { return s.Image == e.Image })
	switch {
	case e.Stage == images.Offline:
		say(workflow.Pending, "Using the cached "+image+": "+display.Clean(e.Err.Error()))
	case e.Stage == images.Failed || e.Stage == images.Pulled:
		if i < 0 {
			return
		}
		if e.Stage == images.Pulled {
			say(workflow.Succeeded, fmt.Sprintf("Pulled %s in %s", image, time.Since(p.active[i].began).Round(barInterval)))
		}
		p.active = slices.Delete(p.active, i, i+1)
	case i < 0:
		p.active = append(p.active, pullState{e, time.Now()})
		if !p.console.Live {
			say(workflow.Running, fmt.Sprintf("Pulling %s (%s)", image, storeapi.FormatSize(e.Total)))
		}
	default:
		p.active[i].Event = e
		if time.Since(p.drawn) < barInterval {
			return
		}
	}
	p.drawn = time.Now()
	p.console.SetTransfer(p.bar())
}

// bar shows the oldest pull, with its name last, where a narrow terminal cuts the line.
func (p *pullProgress) bar() string {
	if len(p.active) == 0 {
		return ""
	}
	first, verb := p.active[0], "Pulling"
	if first.Stage == images.Unpacking {
		verb = "Unpacking"
	}
	filled := int(barWidth * min(first.Done, first.Total) / max(first.Total, 1))
	filled = max(0, min(filled, barWidth)) // A registry can report any size.
	line := fmt.Sprintf("%s%s %s of %s  %s %s",
		strings.Repeat("█", filled), p.console.Faint(strings.Repeat("░", barWidth-filled)),
		storeapi.FormatSize(first.Done), storeapi.FormatSize(first.Total), verb, display.Clean(first.Image))
	if more := len(p.active) - 1; more > 0 {
		line += fmt.Sprintf(" and %d more", more)
	}
	return line
}
