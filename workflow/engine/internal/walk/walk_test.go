package walk_test

import (
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/statetest"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/walk"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

func TestHandlersReturnWhatTheyWaitFor(t *testing.T) {
	const pod = "container: {image: i, command: [c]}"
	inAMinute := statetest.Now.Add(time.Minute)
	for body, want := range map[string]wait.For{
		pod:                       wait.On(wait.Pod),
		pod + ", timeout: 1m":     wait.On(wait.Pod).And(wait.Deadline(inAMinute)),
		"suspend: {}":             wait.On(wait.Person),
		"suspend: {duration: 1m}": wait.Until(inAMinute),
		pod + ", synchronization: {mutexes: [{name: m}]}":                                                wait.On(wait.Lock),
		pod + ", memoize: {key: k, cache: {configMap: {name: c}}}":                                       wait.On(wait.Lookup),
		"container: {image: '{{workflow.outputs.parameters.g}}'}":                                        wait.On(wait.GlobalOutput),
		"steps: [[{name: a, inline: {" + pod + "}}, {name: b, inline: {suspend: {}}}]]":                  wait.On(wait.Pod | wait.Person),
		"dag: {tasks: [{name: a, inline: {suspend: {}}}, {name: b, depends: a, inline: {" + pod + "}}]}": wait.On(wait.Person),
		"suspend: {duration: '0'}": {},
		"inputs: {parameters: [{name: d, value: ''}]}, suspend: {duration: '{{inputs.parameters.d}}'}": wait.On(wait.Person),
		"inputs: {parameters: [{name: d, value: 1m}]}, suspend: {duration: '{{inputs.parameters.d}}'}": wait.Until(inAMinute),
	} {
		s := statetest.New(t, "spec: {entrypoint: main, templates: [{name: main, "+body+"}]}\nstatus: {phase: Running}")
		s.Facts.Grants = map[string]facts.Grant{"wf": {Lock: "ns/Mutex/m"}}
		if got := walk.New(s, nil).Entrypoint(nil, ""); got != want {
			t.Errorf("%s: waits for %+v, want %+v", body, got, want)
		}
	}
}
