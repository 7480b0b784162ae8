package ui

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/steer"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// An action is something that a person can do from the page.
type action struct {
	// needs are the rights that it takes beyond reading.
	needs []right
	do    effect
}

type effect func(context.Context, steer.Cluster, *order) (outcome, error)

var actions = map[string]action{
	"approve":     {[]right{onWorkflows("update")}, decide(workflow.Succeeded)},
	"reject":      {[]right{onWorkflows("update")}, decide(workflow.Failed)},
	"suspend":     {[]right{onWorkflows("patch")}, onWorkflow(suspend)},
	"resume":      {[]right{onWorkflows("patch")}, onWorkflow(resume)},
	"stop":        {[]right{onWorkflows("patch")}, onWorkflow(stop)},
	"retry":       {[]right{onWorkflows("update"), onPods("list"), onPods("delete")}, retry},
	"revive":      {[]right{onWorkflows("create")}, retry}, // a retry of a workflow that is only in the archive
	"resubmit":    {[]right{onWorkflows("create")}, resubmit},
	"suspendCron": {[]right{onCrons("patch")}, onCron(suspend)},
	"resumeCron":  {[]right{onCrons("patch")}, onCron(resume)},
}

// An order is an action as a person has confirmed it. UID and Started hold it to the very workflow and wait that they saw.
type order struct {
	Action    string    `json:"action"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Step      string    `json:"step"`
	Started   int64     `json:"started"`

	Message string `json:"message"`
	// Values are the outputs of a step that is approved, or the parameters that a retry or a resubmit changes.
	Values   map[string]string `json:"values"`
	Memoized bool              `json:"memoized"`
}

func (o *order) subject() *workflow.Workflow {
	return &workflow.Workflow{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, UID: o.UID}}
}

// An outcome names the workflow that an action has started, if any.
type outcome struct {
	Started string `json:"started,omitempty"`
}

// maxOrder is more than a workflow can hold.
const maxOrder = 2 << 20

// actionTimeout ends an action that the cluster does not answer. A tab that is closed does not,
// since a retry that has deleted the pods must also store the workflow.
const actionTimeout = 5 * time.Minute

func (s *Server) act(w http.ResponseWriter, r *http.Request) {
	var o order
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxOrder)).Decode(&o)
	route(func(ctx context.Context, _ url.Values, out *stream) error {
		if err != nil {
			return apierrors.NewBadRequest("the request cannot be read: " + err.Error())
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), actionTimeout)
		defer cancel()
		done, err := s.carryOut(ctx, &o)
		if err == nil {
			out.send(done)
		}
		return err
	}).ServeHTTP(w, r)
}

func (s *Server) carryOut(ctx context.Context, o *order) (outcome, error) {
	action, known := actions[o.Action]
	switch {
	case s.ReadOnly:
		return outcome{}, errReadOnly
	case !known:
		return outcome{}, apierrors.NewBadRequest(fmt.Sprintf("there is no action %q", o.Action))
	case o.UID == "":
		return outcome{}, apierrors.NewBadRequest("the request names no UID")
	}
	if err := errors.Join(checkName("namespace", o.Namespace), checkName("workflow", o.Name)); err != nil {
		return outcome{}, err
	}
	return action.do(ctx, s.steering(), o)
}

var errNotWaiting = errors.New("the step no longer waits")

// steps returns the ID of the step that an order is about, if that is still the same wait.
func (o *order) steps(wf *workflow.Workflow) ([]string, error) {
	switch node := wf.Status.Nodes[o.Step]; {
	case !slices.Contains(clientedit.Waiting(wf), node):
		return nil, errNotWaiting
	case unix(node.StartedAt.Time) != o.Started:
		return nil, errors.New("the step has begun again since you opened it; look at it once more")
	}
	return []string{o.Step}, nil
}

func decide(phase workflow.Phase) effect {
	return func(ctx context.Context, cluster steer.Cluster, o *order) (outcome, error) {
		return outcome{}, cluster.Decide(ctx, o.subject(), steer.Decision{
			NodeEdit: clientedit.NodeEdit{Phase: phase, Message: o.Message, Outputs: o.Values},
			User:     cluster.User(ctx),
			Choose:   o.steps,
		})
	}
}

// A patch changes an object, of which it is given the summary.
type patch func(context.Context, *client.Objects, *workflow.Workflow, *order) error

func (change patch) apply(ctx context.Context, objects *client.Objects, o *order) (outcome, error) {
	stored, err := objects.Read(ctx, o.Name)
	switch {
	case err != nil:
		return outcome{}, err
	case stored.Summary.UID != o.UID:
		return outcome{}, errors.New("it has been deleted, and another has taken its name")
	case stored.Summary.Status.Phase.Finished():
		return outcome{}, fmt.Errorf("the workflow has already finished (%s)", stored.Summary.Status.Phase)
	}
	return outcome{}, change(ctx, objects, stored.Summary, o)
}

func onWorkflow(change patch) effect {
	return func(ctx context.Context, cluster steer.Cluster, o *order) (outcome, error) {
		return change.apply(ctx, cluster.Workflows.In(o.Namespace), o)
	}
}

func onCron(change patch) effect {
	return func(ctx context.Context, cluster steer.Cluster, o *order) (outcome, error) {
		return change.apply(ctx, cluster.Workflows.In(o.Namespace).Crons(), o)
	}
}

func suspend(ctx context.Context, objects *client.Objects, wf *workflow.Workflow, o *order) error {
	reason := cmp.Or(strings.TrimSpace(o.Message), "true")
	if !steer.Suspends(reason) {
		return fmt.Errorf(`the reason %q would be read as "not suspended"; give another`, reason)
	}
	return steer.Annotate(ctx, objects, wf, workflow.AnnotationSuspended, reason)
}

func resume(ctx context.Context, objects *client.Objects, wf *workflow.Workflow, _ *order) error {
	return steer.Resume(ctx, objects, wf)
}

func stop(ctx context.Context, objects *client.Objects, wf *workflow.Workflow, _ *order) error {
	if wf.Spec.Shutdown == workflow.ShutdownTerminate { // A stop would make its exit handler run.
		return errors.New("the workflow is already being terminated")
	}
	return steer.Shutdown(ctx, objects, wf, workflow.ShutdownStop)
}

func retry(ctx context.Context, cluster steer.Cluster, o *order) (outcome, error) {
	_, err := cluster.Retry(ctx, o.subject(), func(wf *workflow.Workflow) (*workflow.Workflow, []string, error) {
		if wf.DeletionTimestamp != nil {
			return nil, nil, errors.New("the workflow is being deleted; resubmit starts a copy")
		}
		return clientedit.Retry(wf, clientedit.RetryOptions{Parameters: o.Values, Rejected: true}, time.Now())
	})
	return outcome{Started: o.Name}, err
}

func resubmit(ctx context.Context, cluster steer.Cluster, o *order) (outcome, error) {
	stored, wf, err := cluster.Read(ctx, o.subject())
	if err != nil {
		return outcome{}, err
	}
	options := clientedit.ResubmitOptions{Memoized: o.Memoized, Parameters: o.Values, Creator: cluster.User(ctx)}
	if stored, err = cluster.Resubmit(ctx, stored, wf, options); err != nil {
		return outcome{}, err
	}
	return outcome{Started: stored.Summary.Name}, nil
}
