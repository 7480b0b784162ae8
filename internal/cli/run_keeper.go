//go:build linux

package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/base/filetree"
	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/keptrun"
	"github.com/tiphys-io/tiphys/internal/cli/localrun"
	"github.com/tiphys-io/tiphys/internal/localcluster/standin"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// A keeper keeps a run that has failed, and lets --retry go on from it.
type keeper struct {
	slot keptrun.Slot
	// noSlot says why this user has no directory for it.
	noSlot error
	limit  int64
	// args are the command's own.
	args []string
	// earlier is the run that is retried, or nil.
	earlier *runRecord
}

// A runRecord is what a retry needs besides the cluster's snapshot.
type runRecord struct {
	// Name is the workflow's.
	Name          string           `json:"name"`
	ScheduledTime time.Time        `json:"scheduledTime"`
	Results       localrun.Results `json:"results"`
	// Command is a digest of the arguments, and Loaded has one of each object of the files.
	Command string   `json:"command"`
	Loaded  []string `json:"loaded"`
}

// read returns nil if no run is kept.
func (k *keeper) read() (record *runRecord, err error) {
	if k.noSlot != nil {
		return nil, nil //nolint:nilerr // Then none can have been kept.
	}
	data, err := k.slot.Read()
	if data != nil {
		err = json.Unmarshal(data, &record)
	}
	if err != nil {
		return nil, fmt.Errorf("read the failed run in %s: %w; run without --retry to start afresh", k.slot.Dir, err)
	}
	return record, nil
}

func (k *keeper) commandDigest() string { return standin.Digest(withFlags(k.args, nil)) }

// newKeeper gives the submission what an earlier run has left, if it is to be retried.
func (o *runOptions) newKeeper(s *submission, notes io.Writer) (k *keeper, err error) {
	file, err := filepath.Abs(s.source.File)
	if err != nil {
		return nil, err
	}
	k = &keeper{limit: o.keep.Value(), args: os.Args[1:]}
	if k.slot, k.noSlot = keptrun.For(file, s.source.Kind, s.namespace, s.source.Name, o.entrypoint); k.noSlot == nil {
		k.slot.Expire()
	}
	if !o.retry && len(o.standIns.Rerun) == 0 {
		return k, nil
	}
	if k.earlier, err = k.read(); err != nil {
		return nil, err
	}
	if k.earlier == nil {
		note(notes, s.source.Problem("", "no failed run of this is kept, so every step runs"))
		return k, nil
	}
	s.plan.Earlier = k.earlier.Results
	if s.scheduledTime.IsZero() {
		s.scheduledTime = k.earlier.ScheduledTime
	}
	return k, nil
}

// snapshot returns the directory that the cluster starts from, or "".
func (k *keeper) snapshot() string {
	if k.earlier == nil {
		return ""
	}
	return k.slot.Dir
}

func (c *companion) digest() string { return standin.Digest(c.namespace, c.manifest) }

// load leaves an object as the earlier run's steps have left it, unless its file has changed.
func (k *keeper) load(ctx context.Context, core corev1client.CoreV1Interface, c *companion) error {
	if k.earlier != nil && slices.Contains(k.earlier.Loaded, c.digest()) {
		if version, err := c.storedVersion(ctx, core); err != nil || version != "" {
			return err
		}
	}
	return c.load(ctx, core)
}

// start creates a workflow, or writes it over the earlier run's.
func (k *keeper) start(ctx context.Context, workflows *client.Objects, wf *workflow.Workflow) (*client.Stored, error) {
	if k.earlier != nil {
		old, err := workflows.Read(ctx, k.earlier.Name)
		if err != nil {
			return nil, fmt.Errorf("read the failed run's workflow: %w", err)
		}
		wf.Name, wf.UID, wf.ResourceVersion = old.Summary.Name, old.Summary.UID, old.Summary.ResourceVersion
	}
	manifest, err := json.Marshal(wf)
	switch {
	case err != nil:
		return nil, err
	case k.earlier != nil:
		return workflows.Replace(ctx, wf.Name, manifest, false)
	}
	return workflows.Submit(ctx, manifest, false)
}

// forget removes the kept run once it is of no more use: when its retry, or the same command, has succeeded.
// So a quick try with other flags does not cost the results of a long run.
func (k *keeper) forget() {
	if kept, _ := k.read(); kept != nil && (k.earlier != nil || kept.Command == k.commandDigest()) {
		_ = k.slot.Remove() // What is left expires.
	}
}

var errNoResults = errors.New("no step has a result to reuse")

// keep stores a run that has failed, and so closes its cluster, or else says why it does not.
func (k *keeper) keep(ctx context.Context, e *execution, wf *workflow.Workflow) (whyNot error) {
	record := &runRecord{Name: wf.Name, ScheduledTime: e.submission.scheduledTime, Results: e.decider.Results(), Command: k.commandDigest()}
	switch stored, err := e.workflows.Read(ctx, wf.Name); {
	case k.noSlot != nil:
		return k.noSlot
	case err != nil || stored.Summary.DeletionTimestamp != nil: // A cleanup may have undone an earlier run's work too.
		return errors.Join(errors.New("the workflow was deleted, for its cleanup or by its ttlStrategy"), k.slot.Remove())
	case k.limit == 0:
		return errors.New("--keep is 0")
	case len(record.Results) == 0 && k.earlier != nil: // Whatever that one has, this run has done again.
		return errors.Join(errNoResults, k.slot.Remove())
	case len(record.Results) == 0:
		return errNoResults
	}
	if err := e.unload(ctx, record); err != nil {
		return err
	}
	if size := e.local.SnapshotSize(); size > k.limit {
		return fmt.Errorf("its files take %s, and --keep allows %s", storeapi.FormatSize(size), storeapi.FormatSize(k.limit))
	}
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return k.slot.Write(data, k.limit, func(dir string) error { return e.local.Snapshot(ctx, dir) })
}

// memoCaches selects the ConfigMaps of memoization. A hit would reuse a step even if a mend had changed it.
const memoCaches = workflow.LabelConfigMapType + "=Cache"

// unload takes out of the cluster what a retry gets from the files again, so that no Secret of theirs is kept.
func (e *execution) unload(ctx context.Context, record *runRecord) error {
	for _, c := range e.submission.list {
		record.Loaded = append(record.Loaded, c.digest())
		if c.document.Kind == "PersistentVolumeClaim" {
			continue
		}
		if err := c.unload(ctx, e.core); err != nil {
			return err
		}
	}
	caches, err := e.core.ConfigMaps(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: memoCaches})
	for i := 0; err == nil && i < len(caches.Items); i++ {
		err = e.core.ConfigMaps(caches.Items[i].Namespace).Delete(ctx, caches.Items[i].Name, metav1.DeleteOptions{})
	}
	return cmp.Or(err, e.store.Withdraw(ctx, e.submission.inputs))
}

// advice says what to type after a failure. Its cause is nil if a step has failed.
func (k *keeper) advice(cause, whyNot error) []string {
	what, flags := "After a mend, this runs", []string(nil)
	if unanswered, ok := errors.AsType[*localrun.Unanswered](cause); ok {
		what, flags = "With that answer, this runs", unanswered.Flags
	}
	command := func(flags ...string) string {
		return "    " + display.Clean(display.Program()+" "+localrun.Quote(withFlags(k.args, flags)))
	}
	retry := command(append(flags, "--retry")...)
	switch earlier, _ := k.read(); {
	case whyNot == nil:
		size := storeapi.FormatSize(filetree.Size(k.slot.Dir))
		kept := fmt.Sprintf("The run is kept for up to a week in %s (%s), which you may delete.", k.slot.Dir, size)
		return []string{display.Clean(kept), what + " only the steps that have failed, changed or yet to run:", retry}
	case earlier != nil:
		return []string{notKept(whyNot), what + " what an earlier failed run has left to do:", retry}
	}
	return []string{notKept(whyNot), what + " every step:", command(flags...)}
}

func notKept(why error) string { return display.Clean("The run is not kept: " + why.Error() + ".") }

// withFlags returns a run's arguments with more flags, and without those that were for one retry.
func withFlags(args, flags []string) (words []string) {
	for i := 0; i < len(args); i++ {
		switch name, _, hasValue := strings.Cut(args[i], "="); {
		case args[i] == "--":
			return slices.Concat(words, flags, args[i:])
		case name == "--rerun" && !hasValue:
			i++
		case name != "--retry" && name != "--rerun":
			words = append(words, args[i])
		}
	}
	return append(words, flags...)
}
