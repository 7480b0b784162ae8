package standin

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/registry"
	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// Agents returns a runner that sits between the controller and each agent pod, where HTTP and plugin steps run.
// It answers the orders to start a step that has a stand-in, and passes on all else.
func (in *Interceptor) Agents(runner registry.CommandRunner) registry.CommandRunner {
	return agentFilter{runner, in}
}

type agentFilter struct {
	registry.CommandRunner
	interceptor *Interceptor
}

func (f agentFilter) Exec(
	ctx context.Context, pod *corev1.Pod, opts *corev1.PodExecOptions, stdin io.Reader, stdout, stderr io.Writer,
) (int, error) {
	if !slices.Equal(opts.Command, agentapi.AttachCommand()) || stdin == nil || stdout == nil {
		return f.CommandRunner.Exec(ctx, pod, opts, stdin, stdout, stderr)
	}
	orders, toAgent := io.Pipe()
	defer func() { _ = orders.Close() }()
	reports := &reportWriter{out: stdout}
	go func() {
		toAgent.CloseWithError(agentapi.ReadOrders(stdin, func(order *agentapi.Order) error {
			if answer := f.interceptor.answer(ctx, pod, order.Start); answer != nil {
				return reports.insert(answer)
			} else if ctx.Err() != nil { // The decider may have given up before it could decide.
				return ctx.Err()
			}
			return agentapi.Write(toAgent, []agentapi.Order{*order})
		}))
	}()
	code, err := f.CommandRunner.Exec(ctx, pod, opts, orders, reports, stderr)
	if ctx.Err() != nil { // The controller has hung up, and the API server would log that as an error.
		err = nil
	}
	return code, err
}

// answer returns nil unless there is a step, and it has a stand-in.
func (in *Interceptor) answer(ctx context.Context, agent *corev1.Pod, step *agentapi.Step) *agentapi.Answer {
	if step == nil {
		return nil
	}
	outcome := in.Decider(ctx, &Step{WorkflowUID: workflow.OwnerUID(agent), NodeID: step.ID, Digest: in.digestAgentStep(ctx, agent, step)})
	if outcome == nil {
		return nil
	}
	answer := &agentapi.Answer{ID: step.ID, Phase: outcome.Phase, Message: outcome.Message, Outputs: &outcome.Outputs}
	if answer.Phase == workflow.Failed && answer.Message == "" {
		answer.Message = fmt.Sprint("exit code ", outcome.ExitCode)
	}
	return answer
}

// A reportWriter passes on the agent's output in whole lines, so that others can be put between them.
type reportWriter struct {
	mu      sync.Mutex
	out     io.Writer
	partial []byte
}

func (w *reportWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	end := bytes.LastIndexByte(p, '\n') + 1
	if end > 0 {
		if _, err := w.out.Write(append(w.partial, p[:end]...)); err != nil {
			return 0, err
		}
		w.partial = nil
	}
	w.partial = append(w.partial, p[end:]...)
	return len(p), nil
}

func (w *reportWriter) insert(answer *agentapi.Answer) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return agentapi.Write(w.out, []agentapi.Report{{Answer: answer}})
}
