// Package apistep carries out the steps that call an API: resource and HTTP steps. It runs in the step's own pod,
// with that pod's credentials, and needs no program, no writable directory and no file but those credentials.
//
// Every error that it returns is the step's failure, worded for the node's message.
package apistep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/protocol/kubectlflags"
	"github.com/tiphys-io/tiphys/workflow"
)

// object is an API object of any kind.
type object = unstructured.Unstructured

// Resource is a resource step with its variables expanded.
type Resource struct {
	// Step has its manifest in Manifest, wherever that came from.
	Step *workflow.ResourceAction
	// Outputs are the template's output parameters. Those with a jsonPath or a jqFilter are reported.
	Outputs []workflow.Parameter
	// Owner refers to the workflow, for setOwnerReference.
	Owner metav1.OwnerReference
	// Log receives a line for each thing that is done.
	Log io.Writer
}

// Run acts on the step's objects, waits for its conditions and returns its outputs. A mistake
// that can be found without acting is reported before anything has changed.
func (r *Resource) Run(ctx context.Context, cluster Cluster) (*execapi.Report, error) {
	s, err := newSession(r, cluster)
	if err != nil {
		return nil, err
	}
	targets, err := s.findTargets(ctx)
	if err != nil {
		return nil, err
	}
	if r.Step.Action == kubectlflags.Delete {
		return &execapi.Report{}, s.delete(ctx, targets)
	}
	act := actions[r.Step.Action]
	if r.Step.Action == kubectlflags.Replace && s.flags.Force {
		act = action{(*session).recreate, "created"}
	}
	var present []*target
	for _, t := range targets {
		if t.live, err = act.do(s, ctx, t); err != nil {
			return nil, fmt.Errorf("%s %s: %w", r.Step.Action, t, withoutPatch(err))
		}
		if t.live == nil {
			s.logf("%s not found", t)
			continue
		}
		t.name = cmp.Or(t.live.GetName(), t.name) // it may have been generated
		s.logf("%s %s", t, act.done)
		present = append(present, t)
	}
	if err := s.awaitConditions(ctx, present); err != nil {
		return nil, err
	}
	return s.extract(ctx, present)
}

// An action implements a verb other than delete. It returns the object that the server sent, or nil for none.
type action struct {
	do   func(*session, context.Context, *target) (*object, error)
	done string
}

var actions = map[string]action{
	kubectlflags.Get:     {(*session).get, "found"},
	kubectlflags.Create:  {(*session).create, "created"},
	kubectlflags.Apply:   {(*session).apply, "applied"},
	kubectlflags.Replace: {(*session).replace, "replaced"},
	kubectlflags.Patch:   {(*session).patch, "patched"},
}

// A session is one run of a resource step.
type session struct {
	*Resource
	flags      *kubectlflags.Flags
	conditions conditions
	extractors []extractor

	namespace string
	client    dynamic.Interface
	discovery *discovery.DiscoveryClient

	logMu sync.Mutex
}

func newSession(r *Resource, cluster Cluster) (s *session, err error) {
	s = &session{Resource: r, namespace: cluster.Namespace}
	if s.flags, err = kubectlflags.Parse(r.Step.Action, r.Step.Flags); err != nil {
		return nil, fmt.Errorf("resource: %w", err)
	}
	if s.conditions, err = parseConditions(r.Step); err != nil {
		return nil, err
	}
	if s.extractors, err = compileOutputs(r.Outputs); err != nil {
		return nil, err
	}
	if r.Step.Action == kubectlflags.Delete && (s.conditions.isSet() || len(s.extractors) > 0) {
		return nil, errors.New("delete leaves no object for successCondition, failureCondition or output parameters")
	}
	if s.flags.DryRun != nil && s.conditions.isSet() {
		return nil, errors.New("--dry-run leaves nothing for successCondition or failureCondition to wait for")
	}
	return s, s.connect(cluster.Config)
}

func (s *session) connect(config *rest.Config) (err error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "tiphys-agent"
	config.QPS, config.Burst = 50, 100
	config.WarningHandler = s
	s.client, err = dynamic.NewForConfig(config)
	if err == nil {
		s.discovery, err = discovery.NewDiscoveryClientForConfig(config)
	}
	if err != nil {
		return fmt.Errorf("set up the API client: %w", err)
	}
	return nil
}

// HandleWarningHeader implements rest.WarningHandler.
func (s *session) HandleWarningHeader(_ int, _, text string) { s.logf("warning: %s", text) }

func (s *session) logf(format string, args ...any) {
	s.logMu.Lock()
	defer s.logMu.Unlock()
	_, _ = fmt.Fprintf(s.Log, format+"\n", args...) // A lost line is no reason to stop halfway.
}

// subresources returns the last argument of the dynamic client's methods.
func (s *session) subresources() []string {
	if s.flags.Subresource == "" {
		return nil
	}
	return []string{s.flags.Subresource}
}
