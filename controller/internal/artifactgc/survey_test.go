package artifactgc

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestWhichFilesCountAsAnArtifacts(t *testing.T) {
	end := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	wf := &workflow.Workflow{ObjectMeta: metav1.ObjectMeta{Name: "reports", UID: "the-uid"}}
	wf.Status.FinishedAt = metav1.NewTime(end)
	during, after := end.Add(-time.Minute), end.Add(time.Minute)
	for name, c := range map[string]struct {
		key             string
		cutShort, below bool
		writer          string
		written         time.Time
		want            bool
	}{
		"ours, in a shared folder":               {key: "reports", below: true, writer: "the-uid", written: after, want: true},
		"another workflow's":                     {key: "reports", writer: "another", written: during},
		"unmarked, in a shared folder":           {key: "reports", below: true, written: during},
		"unmarked, at a key that was reported":   {key: "reports", written: during, want: true},
		"unmarked, replaced since":               {key: "reports", written: after},
		"unmarked, at a key that was not saved":  {key: "reports", cutShort: true, written: during},
		"unmarked, in the pod's folder":          {key: "p/reports/reports/dir", below: true, cutShort: true, written: after, want: true},
		"unmarked, in a folder named by the UID": {key: "the-uid/dir", below: true, written: during, want: true},
		"unmarked, where the key leads out":      {key: "the-uid/../shared/", below: true, written: during},
		"unmarked, where it leads to the top":    {key: "reports/reports/..", below: true, written: during},
		"unmarked, in a folder with dots":        {key: "the-uid/a..b", below: true, written: during, want: true},
	} {
		node := &workflow.Node{ID: "reports", Name: "reports", Phase: workflow.Failed, Outputs: &workflow.Outputs{}}
		if !c.cutShort {
			node.Outputs.ExitCode = new("1")
		}
		a := &workflow.Artifact{ArtifactLocation: workflow.ArtifactLocation{S3: &workflow.S3Artifact{Key: c.key}}}
		var mark string
		if c.writer != "" {
			mark = storeapi.Mark(c.writer, c.key)
		}
		if got := deletionOf(wf, node, a).Covers(c.below, mark, c.written); got != c.want {
			t.Errorf("%s: deleted is %t", name, got)
		}
	}
}
