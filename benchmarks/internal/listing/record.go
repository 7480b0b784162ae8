package listing

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// Runs start in groups, as those of CronWorkflows do, so that pages end among records of the same second.
	groupSize, groupInterval = 4, 31 * time.Second
	runTime                  = 90 * time.Second
	// One record in so many has largeNodes. It is too large for its row, and PostgreSQL compresses it.
	largeOneIn, largeNodes = 50, 50

	labelTemplate = "workflows.argoproj.io/workflow-template"
	// retired is the template of one run in ten, until the archive's last half begins.
	retired = "migrate"
)

// archive describes the records. Each follows from its number, so the right page is known without the database.
type archive struct {
	size int
	end  time.Time
}

// record is a run. The first has the number 0.
type record struct {
	uid, namespace, name, template, team, creator string
	phase                                         workflow.Phase
	started                                       time.Time
	nodes                                         int
	// release is the value of a label that few runs have, or "".
	release string
}

func (a archive) startOf(number int) time.Time {
	return a.end.Add(-time.Duration((a.size-number)/groupSize) * groupInterval)
}

func (a archive) record(number int) *record {
	random := rand.New(rand.NewPCG(uint64(number), 0))
	id := fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
	r := &record{
		uid:       id[:8] + "-" + id[8:12] + "-" + id[12:16] + "-" + id[16:20] + "-" + id[20:],
		namespace: "production", phase: workflow.Succeeded, started: a.startOf(number), nodes: 1,
		template: fmt.Sprintf("etl-%02d", random.IntN(50)),
		team:     fmt.Sprintf("team-%d", random.IntN(8)),
		creator:  fmt.Sprintf("user-%d", random.IntN(300)),
	}
	switch n := random.IntN(1000); {
	case n == 0:
		r.namespace = "sandbox"
	case n < 500:
		r.namespace = r.team
	}
	switch n := random.IntN(200); {
	case n == 0:
		r.phase = workflow.Error
	case n < 20:
		r.phase = workflow.Failed
	}
	if random.IntN(10) == 0 && number < a.size/2 {
		r.template = retired
	}
	if random.IntN(20000) == 0 {
		r.template, r.release = "hotfix", "candidate"
	}
	if random.IntN(largeOneIn) == 0 {
		r.nodes = largeNodes
	}
	r.name = r.template + "-" + id[24:]
	return r
}

func (r *record) finished() time.Time { return r.started.Add(runTime) }

// compare is negative if r is listed before other.
func (r *record) compare(other *record) int {
	return cmp.Or(other.started.Compare(r.started), strings.Compare(r.uid, other.uid))
}

func (r *record) labels() map[string]string {
	labels := map[string]string{
		workflow.LabelPhase: string(r.phase), workflow.LabelCompleted: "true", workflow.LabelArchiving: workflow.ArchivingPersisted,
		labelTemplate: r.template, "workflows.argoproj.io/creator": r.creator, "team": r.team,
	}
	if r.release != "" {
		labels["release"] = r.release
	}
	return labels
}

const (
	documentFormat = `{"apiVersion":"argoproj.io/v1alpha1","kind":"Workflow","metadata":{"name":"%[1]s","generateName":"%[2]s-",
"namespace":"%[3]s","uid":"%[4]s","resourceVersion":"123456789","generation":4,"creationTimestamp":"%[5]s","labels":%[8]s,
"annotations":{"workflows.argoproj.io/pod-name-format":"v2"}},"spec":{"entrypoint":"main","serviceAccountName":"workflow",
"arguments":{"parameters":[{"name":"date","value":"%[5]s"}]},"ttlStrategy":{"secondsAfterCompletion":86400},"templates":[{"name":"main",
"container":{"image":"registry.example.com/data/%[2]s:1.42.0","command":["python","-m","job"],"args":["{{workflow.parameters.date}}"]}}]},
"status":{"phase":"%[7]s","startedAt":"%[5]s","finishedAt":"%[6]s","progress":"%[9]d/%[9]d","nodes":{%[10]s}}}`
	nodeFormat = `"%[1]s-%[2]d":{"id":"%[1]s-%[2]d","name":"%[1]s[%[2]d]","displayName":"main","type":"Pod","templateName":"main",
"phase":"%[5]s","startedAt":"%[3]s","finishedAt":"%[4]s","progress":"1/1","hostNodeName":"node-%[2]d","outputs":{"exitCode":"0"}}`
)

// document is written from a format, which is several times as fast as encoding a Workflow.
func (r *record) document() (string, error) {
	labels, err := json.Marshal(r.labels())
	started, finished := r.started.Format(time.RFC3339), r.finished().Format(time.RFC3339)
	nodes := make([]string, r.nodes)
	for i := range nodes {
		nodes[i] = fmt.Sprintf(nodeFormat, r.name, i, started, finished, r.phase)
	}
	return fmt.Sprintf(documentFormat, r.name, r.template, r.namespace, r.uid, started, finished, r.phase, labels,
		r.nodes, strings.Join(nodes, ",")), err
}
