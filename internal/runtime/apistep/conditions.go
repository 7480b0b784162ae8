package apistep

import (
	"context"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tiphys-io/tiphys/workflow"
)

// conditions decide a step's outcome: it fails if any failure term matches, and else succeeds if all success terms do.
type conditions struct{ success, failure labels.Requirements }

func parseConditions(step *workflow.ResourceAction) (c conditions, err error) {
	if c.success, err = labels.ParseToRequirements(step.SuccessCondition); err != nil {
		return c, fmt.Errorf("successCondition '%s': %w", step.SuccessCondition, err)
	}
	if c.failure, err = labels.ParseToRequirements(step.FailureCondition); err != nil {
		return c, fmt.Errorf("failureCondition '%s': %w", step.FailureCondition, err)
	}
	return c, nil
}

func (c conditions) isSet() bool { return len(c.success)+len(c.failure) > 0 }

// evaluate is a waitCondition.
func (c conditions) evaluate(obj *object) (done bool, _ error) {
	if obj == nil {
		return true, errors.New("it was deleted before it met a condition")
	}
	data, err := obj.MarshalJSON()
	if err != nil {
		return true, err
	}
	for _, term := range c.failure {
		if term.Matches(jsonFields(data)) {
			return true, fmt.Errorf("failure condition '%s' evaluated true", term.String())
		}
	}
	return labels.NewSelector().Add(c.success...).Matches(jsonFields(data)), nil
}

// awaitConditions returns when every object has succeeded, or as soon as one has failed.
func (s *session) awaitConditions(ctx context.Context, targets []*target) error {
	if !s.conditions.isSet() {
		return nil
	}
	if len(targets) == 0 {
		return errors.New("no object was found, so none can meet the step's conditions")
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, t := range targets {
		group.Go(func() error {
			if err := s.await(ctx, t); err != nil {
				return fmt.Errorf("%s: %w", t, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *session) await(ctx context.Context, t *target) error {
	if done, err := s.conditions.evaluate(t.live); done {
		return err
	}
	s.logf("waiting for %s: %s", t, s.Step.SuccessCondition)
	return s.follow(ctx, t, func(obj *object) (bool, error) {
		t.live = obj
		return s.conditions.evaluate(obj)
	})
}

// jsonFields exposes an object's fields, by their dotted paths, as labels.
type jsonFields []byte

func (j jsonFields) Has(path string) bool   { return gjson.GetBytes(j, path).Exists() }
func (j jsonFields) Get(path string) string { return gjson.GetBytes(j, path).String() }

func (j jsonFields) Lookup(path string) (string, bool) {
	value := gjson.GetBytes(j, path)
	return value.String(), value.Exists()
}
