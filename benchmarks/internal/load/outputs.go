package load

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math/rand/v2"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	smallOutput = 1 << 10
	// largeOutput does not fit a termination message, so Tiphys reads it from a log.
	largeOutput = 250 << 10
)

func (t *trial) smallOutputs(ctx context.Context, size int) error {
	return single(shape{outputs: true, outputSize: smallOutput, exitHandler: true})(t, ctx, size)
}

func (t *trial) largeOutputs(ctx context.Context, size int) error {
	if err := t.kubelet.serveLogs(ctx, t.spec.Cluster); err != nil {
		return err
	}
	return single(shape{outputs: true, outputSize: largeOutput, exitHandler: true})(t, ctx, size)
}

// outputOf returns the output of a node: random bytes in base64, which the check can compute again.
func outputOf(node string, size int) string {
	data := make([]byte, base64.RawStdEncoding.DecodedLen(size))
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(node))).Read(data) // It never fails.
	return base64.RawStdEncoding.EncodeToString(data)
}

// verifyOutputs checks that the stored nodes hold what the simulated kubelet reported.
func (j *job) verifyOutputs(nodes workflow.Nodes) error {
	steps := 0
	for _, node := range nodes {
		if node.Type != workflow.NodePod || node.TemplateName != stepName {
			continue
		}
		steps++
		var output *workflow.Parameter
		if node.Outputs != nil {
			output = workflow.FindParameter(node.Outputs.Parameters, outputName)
		}
		switch {
		case node.Phase != workflow.Succeeded:
			return fmt.Errorf("node %s is %q, though its pod succeeded", node.Name, node.Phase)
		case output == nil || output.Value == nil:
			return fmt.Errorf("node %s has lost its output", node.Name)
		case string(*output.Value) != outputOf(node.Name, j.outputSize):
			return fmt.Errorf("node %s has another output than its pod reported", node.Name)
		}
	}
	if steps != j.steps {
		return fmt.Errorf("workflow %s has nodes for %d of its %d steps", j.name, steps, j.steps)
	}
	return nil
}
