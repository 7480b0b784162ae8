package engine_test

import (
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

func TestBucketThatTheRepositoryReplacesIsNamed(t *testing.T) {
	for bucket, named := range map[string]bool{"b": false, "another": true} {
		in := newWorld(t, parse(t, "templates: [{name: main, container: {image: i, command: [c]}, "+
			"inputs: {artifacts: [{name: a, path: /a, s3: {bucket: "+bucket+", key: k}}]}}]")).in
		repository := &workflow.Repository{S3: &workflow.S3Repository{S3Artifact: workflow.S3Artifact{Endpoint: "e", Bucket: "b"}}}
		in.Facts.Repository = &facts.Repository{Status: &workflow.RepositoryStatus{Repository: repository}}
		result := engine.Step(in)
		if condition := result.Workflow.Status.FindCondition("ArtifactBucketIgnored"); (condition != nil) != named || len(result.After.Create) != 1 {
			t.Errorf("with the bucket %s there are %d pods, and the condition is %v", bucket, len(result.After.Create), condition)
		}
	}
}

func TestWorkflowWithArtifactGCHasAStatusForIt(t *testing.T) {
	for spec, want := range map[string]bool{"{entrypoint: ok}": false, "{entrypoint: ok, artifactGC: {strategy: Never}}": true} {
		if got := engine.Step(newWorld(t, parse(t, spec)).in).Workflow.Status.ArtifactGCStatus; (got != nil) != want {
			t.Errorf("%s: the status is %v", spec, got)
		}
	}
}
