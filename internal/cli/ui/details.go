package ui

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/tiphys-io/tiphys/internal/cli/steplog"
	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxValue bounds, in bytes, a parameter or a result as the page shows it.
const maxValue = 64 << 10

type field struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Download is set for an artifact that the page can download.
	Download bool `json:"download,omitempty"`
}

// An overview is what the panel shows when no step is chosen.
type overview struct {
	Parameters []field `json:"parameters"`
	Outputs    []field `json:"outputs"`
	Conditions []field `json:"conditions"`
	Labels     []field `json:"labels"`
}

func overviewOf(wf *workflow.Workflow) *overview {
	arguments := &wf.EffectiveSpec().Arguments
	o := &overview{Parameters: values(arguments.Parameters, arguments.Artifacts), Outputs: outputs(wf.Status.Outputs)}
	// The diagram has no box for the entrypoint, whose outputs would then be nowhere.
	if root := wf.Status.Nodes[wf.Name]; root != nil {
		o.Outputs = append(o.Outputs, outputs(root.Outputs)...)
	}
	for _, condition := range wf.Status.Conditions {
		if condition.Message != "" {
			o.Conditions = append(o.Conditions, field{Name: string(condition.Type), Value: shorten(condition.Message, maxValue)})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wf.Labels)) {
		if key != workflow.LabelPhase && key != workflow.LabelCompleted { // which repeat the status
			o.Labels = append(o.Labels, field{Name: key, Value: wf.Labels[key]})
		}
	}
	return o
}

// details are what the panel shows of a step, beyond what the diagram has.
type details struct {
	Message  string  `json:"message,omitempty"`
	Pod      string  `json:"pod,omitempty"`
	Host     string  `json:"host,omitempty"`
	ExitCode *string `json:"exitCode,omitempty"`
	CacheHit bool    `json:"cacheHit,omitempty"`
	Inputs   []field `json:"inputs,omitempty"`
	Outputs  []field `json:"outputs,omitempty"`
}

func (s *Server) step(ctx context.Context, query url.Values, out *stream) error {
	wf, node, err := s.readNode(ctx, query)
	if err != nil {
		return err
	}
	var d details
	if node != nil {
		d = details{Message: shorten(messageOf(wf, node), maxValue), Host: node.HostNodeName, Outputs: outputs(node.Outputs)}
		d.CacheHit = node.IsCacheHit()
		if steplog.RunsPod(node) {
			d.Pod = workflow.PodName(&wf.ObjectMeta, node)
		}
		if node.Inputs != nil {
			d.Inputs = values(node.Inputs.Parameters, node.Inputs.Artifacts)
		}
		if node.Outputs != nil {
			d.ExitCode = node.Outputs.ExitCode
		}
	}
	out.send(d)
	return nil
}

// readNode returns no node for a step that has not begun, or for a loop that the status has none for.
func (s *Server) readNode(ctx context.Context, query url.Values) (*workflow.Workflow, *workflow.Node, error) {
	stored, err := s.readWorkflow(ctx, query)
	if err != nil {
		return nil, nil, err
	}
	wf, err := stored.Decode(ctx)
	if err != nil {
		return nil, nil, err
	}
	return wf, wf.Status.Nodes[query.Get("step")], nil
}

func outputs(o *workflow.Outputs) []field {
	if o == nil {
		return nil
	}
	fields := values(o.Parameters, o.Artifacts)
	if o.Result != nil {
		fields = append(fields, field{Name: "result", Value: shorten(*o.Result, maxValue)})
	}
	return fields
}

func values(parameters []workflow.Parameter, artifacts []workflow.Artifact) []field {
	var fields []field
	for _, parameter := range parameters {
		value := cmp.Or(parameter.Value, parameter.Default, new(workflow.Text))
		fields = append(fields, field{Name: parameter.Name, Value: shorten(string(*value), maxValue)})
	}
	for _, a := range artifacts {
		fields = append(fields, field{Name: a.Name, Value: shorten(locate(&a), maxValue), Download: isDownloadable(&a)})
	}
	return fields
}

// locate says where an artifact is, without the password that an address may hold.
func locate(artifact *workflow.Artifact) string {
	place := artifact.Address()
	if address, err := url.Parse(place); err == nil && address.User != nil {
		place = address.Redacted()
	}
	if loop, ok := gathered.LoopAt(&artifact.ArtifactLocation); ok {
		place = "gathered from " + loop.Name
	}
	text := "artifact"
	if place != "" {
		text += " " + place
	}
	if artifact.Deleted {
		text += " (deleted)"
	}
	return text
}
